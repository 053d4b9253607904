"""Projection and filtered back-projection, for parallel and fan beams. Lengths are in pixels.

Through the Fourier slice theorem, each is one FFT and one sparse product with a Kaiser–Bessel gridding kernel, where
summing along rays costs a pass over the image for every view.
"""

import functools
import math

import numpy as np
import scipy.sparse
import torch
import torch.nn.functional as F
from torch import Tensor

from eda_cli.runtime.device import CPU

KERNEL_WIDTH = 4
KERNEL_SHAPE = 9.0  # the Kaiser–Bessel β that aliases least at this width on a twice oversampled grid


class ParallelBeam:
    """Images are (..., size, size), and sinograms (..., view, detector) over 180°.

    The detector is 2 × size long, centred on pixel size // 2.
    """

    def __init__(self, size: int, views: int, device: torch.device = CPU) -> None:
        self.size, self.views, self.length = size, views, 2 * size
        gridding = _gridding_matrix(size, views)
        self.to_spokes, self.to_grid = _SparseProduct(gridding, device), _SparseProduct(gridding.T.tocsr(), device)
        self.band = _band(size).to(device) % self.length
        taper = _kernel_transform((torch.arange(size) - size // 2) / self.length)
        self.taper = (taper[:, None] * taper).to(device)
        lag = torch.fft.fftfreq(self.length, 1 / self.length).round()
        ramp = torch.where(lag % 2 == 1, -1 / (math.pi * lag) ** 2, 0.25 * (lag == 0))
        self.ramp = torch.fft.rfft(ramp).real.to(device)

    def project(self, image: Tensor) -> Tensor:
        """The sum along each ray."""
        half = self._spectra((image / self.taper).mT).mT.index_select(-2, self.band)
        spokes = self.to_spokes(self._spectra(half)).unflatten(-1, (self.views, -1))
        return torch.fft.irfft(spokes).roll(self.size, -1)

    def filter(self, softness: float) -> Tensor:
        """`softness` rolls the ramp off, as a soft-tissue kernel does."""
        return self.ramp * (-softness * torch.linspace(0, 1, self.size + 1, device=self.ramp.device) ** 2).exp()

    def reconstruct(self, sinogram: Tensor, softness: float = 0) -> Tensor:
        """The inverse of `project`."""
        return self._back_project(sinogram, self.filter(softness))

    def mean_of_views(self, sinogram: Tensor) -> Tensor:
        """For each pixel, over the rays that cross it."""
        return self._back_project(sinogram, self.filter(4) / self.ramp / math.pi)

    def _back_project(self, sinogram: Tensor, response: Tensor) -> Tensor:
        weights = 2 * response
        weights[:: self.size] /= 2  # the other frequencies also stand for their mirror images
        spokes = torch.fft.rfft(sinogram.roll(-self.size, -1)) * weights
        half = self._lines(self.to_grid(spokes).unflatten(-1, (-1, self.length)))
        whole = half.new_zeros(*half.shape[:-2], self.length, self.size)
        whole[..., self.band, :] = half
        return self._lines(whole.mT).real.mT / self.taper * (self.length * math.pi / self.views)

    def _spectra(self, lines: Tensor) -> Tensor:
        """Along the last axis, padded to the detector's length with the middle pixel first."""
        middle = self.size // 2
        return torch.fft.fft(torch.cat([lines[..., middle:], torch.zeros_like(lines), lines[..., :middle]], -1))

    def _lines(self, spectra: Tensor) -> Tensor:
        lines, middle = torch.fft.ifft(spectra), self.size // 2
        return torch.cat([lines[..., self.length - middle :], lines[..., : self.size - middle]], -1)


@functools.lru_cache(maxsize=6)
def parallel_beam(size: int, views: int, device: torch.device = CPU) -> ParallelBeam:
    """Kept, since building one takes as long as ten projections."""
    return ParallelBeam(size, views, device)


class _SparseProduct:
    """A real matrix times complex planes. Torch's weighted lookup is quicker than its sparse tensors."""

    def __init__(self, matrix: scipy.sparse.csr_array, device: torch.device) -> None:
        self.columns, self.starts, self.weights = (
            torch.from_numpy(part).to(device) for part in (matrix.indices, matrix.indptr[:-1], matrix.data)
        )

    def __call__(self, planes: Tensor) -> Tensor:
        table = torch.view_as_real(planes.flatten(-2).movedim(-1, 0).contiguous())
        sums = F.embedding_bag(self.columns, table.flatten(1), self.starts, mode="sum", per_sample_weights=self.weights)
        return torch.view_as_complex(sums.view(-1, *table.shape[1:])).movedim(0, -1)


def _band(size: int) -> Tensor:
    """The rows of the 2-D spectrum that the views of half a turn touch."""
    return torch.arange(-size - KERNEL_WIDTH // 2, KERNEL_WIDTH // 2)


def _gridding_matrix(size: int, views: int) -> scipy.sparse.csr_array:
    """Interpolates that band of the image's spectrum at each frequency of each view."""
    angle = torch.arange(views)[:, None] * math.pi / views
    frequency, band = torch.arange(size + 1), _band(size)
    rows, row_weights = _neighbours((-angle.sin() * frequency).flatten())
    columns, column_weights = _neighbours((angle.cos() * frequency).flatten())
    indices = ((rows - int(band[0]))[:, :, None] * 2 * size + (columns % (2 * size))[:, None]).flatten()
    weights = (row_weights[:, :, None] * column_weights[:, None]).flatten()
    starts = np.arange(0, len(weights) + 1, KERNEL_WIDTH**2, dtype=np.int32)
    return scipy.sparse.csr_array((weights.numpy(), indices.numpy(), starts), shape=(len(rows), len(band) * 2 * size))


def _neighbours(position: Tensor) -> tuple[Tensor, Tensor]:
    index = (position - KERNEL_WIDTH / 2).ceil()[:, None] + torch.arange(KERNEL_WIDTH)
    closeness = (1 - (2 * (index - position[:, None]) / KERNEL_WIDTH) ** 2).clamp(min=0).sqrt()
    return index.int(), torch.special.i0(KERNEL_SHAPE * closeness)


def _kernel_transform(position: Tensor) -> Tensor:
    root = (KERNEL_SHAPE**2 - (math.pi * KERNEL_WIDTH * position) ** 2).sqrt()
    return KERNEL_WIDTH * root.sinh() / root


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
        assert parallel.views % 2 == 0
        self.fan_angle = self.fan_angle.atan()
        self.angles = torch.arange(2 * parallel.views) * math.pi / parallel.views

    def project_sharply(self, image: Tensor) -> Tensor:
        """Of a small object. Each quarter pixel falls on two detectors, so the object's edge is not band-limited."""
        fine = image.repeat_interleave(2, 0).repeat_interleave(2, 1)
        rows, columns = (fine.nonzero().T - 0.5) / 2 - self.parallel.size // 2
        masses, sinogram = fine[fine != 0] / 4, torch.zeros(len(self.angles), self.parallel.length)
        for angles, views in zip(self.angles.split(16), sinogram.split(16), strict=True):
            position, zoom = self._on_detector(rows, columns, angles[:, None])
            left, mass = position.long(), zoom.mul_(masses)
            right_share = position.frac_().mul_(mass)
            views.scatter_add_(1, left, mass.sub_(right_share))[:, 1:].scatter_add_(1, left, right_share)
        return sinogram / self.fan_angle.cos()

    def reconstruct(self, sinogram: Tensor, softness: float = 0) -> Tensor:
        """The eight views that a square's symmetries relate share their geometry, so they are summed side by side."""
        size, views = self.parallel.size, len(self.angles)
        filtered = torch.fft.irfft(torch.fft.rfft(sinogram * self.fan_angle.cos()) * self.parallel.filter(softness))
        first = torch.arange(views // 8 + 1)
        related = (first[:, None] + torch.arange(4) * (views // 4)) % views
        table = torch.cat([filtered[related], _reverse_rays(filtered)[-related]], 1).mT
        table = (table / (1 + (8 * first % views == 0))[:, None, None]).flatten(0, 1)  # those occur twice
        slopes, line = table.roll(-1, 0) - table, torch.arange(-(size // 2), size // 2 + 1.0)
        starts, angles, parts = (first * self.parallel.length).int(), self.angles[first], []
        for rows in line.split(4):  # few enough to stay in the cache
            position, zoom = (
                each.flatten(0, 1) for each in self._on_detector(rows[:, None, None], line[:, None], angles)
            )
            left, weight = position.int().add_(starts), zoom.square_()
            sums = F.embedding_bag(left, table, mode="sum", per_sample_weights=weight)
            parts.append(sums + F.embedding_bag(left, slopes, mode="sum", per_sample_weights=weight * position.frac_()))
        planes = torch.cat(parts).T.reshape(2, 4, len(line), len(line))
        plain, mirrored = sum((planes[:, turns].rot90(turns, (1, 2)) for turns in range(1, 4)), planes[:, 0])
        return (plain + mirrored.flip(1))[:size, :size] * math.pi / views

    def _on_detector(self, rows: Tensor, columns: Tensor, angle: Tensor) -> tuple[Tensor, Tensor]:
        """Where points fall, and how much they are magnified."""
        cos, sin, distance = angle.cos(), angle.sin(), self.source_distance
        zoom = (1 + rows * cos / distance + columns * sin / distance).reciprocal_()
        position = (columns * cos - rows * sin).mul_(zoom).add_(self.parallel.size)
        return position.clamp_(0, self.parallel.length - 1.01), zoom


def _reverse_rays(sinogram: Tensor) -> Tensor:
    """The views from the opposite side."""
    return sinogram.flip(1).roll(1, 1)
