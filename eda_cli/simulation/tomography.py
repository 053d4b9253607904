"""Projection and filtered back-projection through the Fourier slice theorem.

Both are one FFT and one sparse product with a Kaiser–Bessel gridding kernel, where summing along rays costs a pass
over the image for every view. Lengths are in pixels.
"""

import functools
import math

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

KERNEL_WIDTH = 4
KERNEL_SHAPE = 9.0  # the Kaiser–Bessel β that aliases least at this width on a twice oversampled grid


class ParallelBeam:
    """Sinograms are (view, detector) over 180°. The detector is 2 × size long, centred on pixel size // 2."""

    def __init__(self, size: int, views: int) -> None:
        self.size, self.views, self.length = size, views, 2 * size
        self.gridding = _gridding_matrix(size, views)
        self.pixels = (torch.arange(size) - size // 2) % self.length
        taper = _kernel_transform((torch.arange(size) - size // 2) / self.length)
        self.taper = taper[:, None] * taper
        lag = torch.fft.fftfreq(self.length, 1 / self.length).round()
        ramp = torch.where(lag % 2 == 1, -1 / (math.pi * lag) ** 2, 0.25 * (lag == 0))
        self.ramp = torch.fft.rfft(ramp).real

    def project(self, image: Tensor) -> Tensor:
        padded = torch.zeros(self.length, self.length)
        padded[self.pixels[:, None], self.pixels] = image / self.taper
        spokes = _multiply(self.gridding, torch.fft.fft2(padded)).view(self.views, -1)
        return torch.fft.irfft(spokes).roll(self.size, 1)

    def filter(self, softness: float) -> Tensor:
        """`softness` rolls the ramp off, as a soft-tissue kernel does."""
        return self.ramp * (-softness * torch.linspace(0, 1, self.size + 1) ** 2).exp()

    def reconstruct(self, sinogram: Tensor, softness: float = 0) -> Tensor:
        weights = 2 * self.filter(softness)
        weights[[0, -1]] /= 2  # the other frequencies also stand for their mirror images
        spokes = torch.fft.rfft(sinogram.roll(-self.size, 1)) * weights
        spectrum = _multiply(self.gridding.T, spokes).view(self.length, self.length)
        image = torch.fft.ifft2(spectrum).real[self.pixels[:, None], self.pixels]
        return image / self.taper * self.length * math.pi / self.views


@functools.lru_cache(maxsize=6)
def parallel_beam(size: int, views: int) -> ParallelBeam:
    return ParallelBeam(size, views)


def _multiply(matrix: scipy.sparse.sparray, values: Tensor) -> Tensor:
    parts = torch.view_as_real(values.contiguous()).reshape(-1, 2).numpy()
    return torch.view_as_complex(torch.from_numpy(np.ascontiguousarray(matrix @ parts)))


def _gridding_matrix(size: int, views: int) -> scipy.sparse.csr_array:
    """Interpolates the image's 2-D spectrum at each frequency of each view."""
    angle = torch.arange(views)[:, None] * math.pi / views
    frequency = torch.arange(size + 1)
    rows, row_weights = _neighbours((-angle.sin() * frequency).flatten(), 2 * size)
    columns, column_weights = _neighbours((angle.cos() * frequency).flatten(), 2 * size)
    indices = (rows[:, :, None] * 2 * size + columns[:, None]).flatten()
    weights = (row_weights[:, :, None] * column_weights[:, None]).flatten()
    starts = np.arange(0, len(weights) + 1, KERNEL_WIDTH**2, dtype=np.int32)
    return scipy.sparse.csr_array((weights.numpy(), indices.numpy(), starts), shape=(len(rows), 4 * size**2))


def _neighbours(position: Tensor, period: int) -> tuple[Tensor, Tensor]:
    index = (position - KERNEL_WIDTH / 2).ceil()[:, None] + torch.arange(KERNEL_WIDTH)
    closeness = (1 - (2 * (index - position[:, None]) / KERNEL_WIDTH) ** 2).clamp(min=0).sqrt()
    return index.int() % period, torch.special.i0(KERNEL_SHAPE * closeness)


def _kernel_transform(position: Tensor) -> Tensor:
    root = (KERNEL_SHAPE**2 - (math.pi * KERNEL_WIDTH * position) ** 2).sqrt()
    return KERNEL_WIDTH * root.sinh() / root
