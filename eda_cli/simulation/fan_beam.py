"""Fan beams over 360°. Sinograms are (view, detector), and lengths are in pixels at the centre of rotation."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from eda_cli.simulation.tomography import ParallelBeam


class FanBeam:
    """An equiangular fan, rebinned to parallel rays as most scanners do."""

    def __init__(self, parallel: ParallelBeam, source_distance: float) -> None:
        self.parallel, self.source_distance = parallel, source_distance
        self.detector = torch.arange(parallel.length) - float(parallel.size)
        self.fan_angle = self.detector / source_distance

    def project(self, image: Tensor) -> Tensor:
        sinogram = self.parallel.project(image)
        full_turn = torch.cat([sinogram, _reverse_rays(sinogram)])
        return self._resample(full_turn, self.fan_angle, self.source_distance * self.fan_angle.sin())

    def reconstruct(self, sinogram: Tensor, softness: float = 0) -> Tensor:
        return self.parallel.reconstruct(self.to_parallel(sinogram), softness)

    def to_parallel(self, sinogram: Tensor) -> Tensor:
        fan_angle = (self.detector / self.source_distance).clamp(-1, 1).asin()
        first, second = self._resample(sinogram, -fan_angle, self.source_distance * fan_angle).chunk(2)
        return (first + _reverse_rays(second)) / 2

    def _resample(self, full_turn: Tensor, angle_shift: Tensor, position: Tensor) -> Tensor:
        views = len(full_turn)
        view = (torch.arange(views)[:, None] + angle_shift * views / (2 * math.pi)) % views
        column = 2 * (position + self.parallel.size) / (self.parallel.length - 1) - 1
        grid = torch.stack([column.expand_as(view), 2 * view / views - 1], -1)
        wrapped = torch.cat([full_turn, full_turn[:1]])
        return F.grid_sample(wrapped[None, None], grid[None], align_corners=True)[0, 0]


class FlatFanBeam(FanBeam):
    """A flat panel, back-projected view by view. It is slower, and keeps the fine streaks that rebinning smooths."""

    def __init__(self, parallel: ParallelBeam, source_distance: float) -> None:
        super().__init__(parallel, source_distance)
        self.fan_angle = self.fan_angle.atan()
        self.angles = torch.arange(2 * parallel.views) * math.pi / parallel.views

    def project_sharply(self, image: Tensor) -> Tensor:
        """Of a small object. Each quarter pixel falls on two detectors, so the object's edge is not band-limited."""
        fine = image.repeat_interleave(2, 0).repeat_interleave(2, 1)
        rows, columns = (fine.nonzero().T - 0.5) / 2 - self.parallel.size // 2
        position, zoom = self._on_detector(rows, columns, self.angles[:, None])
        left, mass = position.long(), fine[fine != 0] * zoom / 4
        sinogram = torch.zeros(len(self.angles), self.parallel.length)
        sinogram.scatter_add_(1, left, mass * (left + 1 - position)).scatter_add_(1, left + 1, mass * (position - left))
        return sinogram / self.fan_angle.cos()

    def reconstruct(self, sinogram: Tensor, softness: float = 0) -> Tensor:
        size = self.parallel.size
        filtered = torch.fft.irfft(torch.fft.rfft(sinogram * self.fan_angle.cos()) * self.parallel.filter(softness))
        line, image = torch.arange(size) - float(size // 2), torch.zeros(size, size)
        for angle, view in zip(self.angles, filtered, strict=True):
            position, zoom = self._on_detector(line[:, None], line, angle)
            left = position.flatten().int()
            values = view.index_select(0, left).lerp_(view[1:].index_select(0, left), position.flatten().frac_())
            image.addcmul_(values.view(size, size), zoom.square_())
        return image * math.pi / len(self.angles)

    def _on_detector(self, rows: Tensor, columns: Tensor, angle: Tensor) -> tuple[Tensor, Tensor]:
        """Where points fall, and how much they are magnified."""
        cos, sin, distance = angle.cos(), angle.sin(), self.source_distance
        zoom = (1 + rows * cos / distance + columns * sin / distance).reciprocal_()
        position = (columns * cos - rows * sin).mul_(zoom).add_(self.parallel.size)
        return position.clamp_(0, self.parallel.length - 1.01), zoom


def _reverse_rays(sinogram: Tensor) -> Tensor:
    """The views from the opposite side."""
    return sinogram.flip(1).roll(1, 1)
