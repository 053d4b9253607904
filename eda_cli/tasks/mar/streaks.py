"""Streaks as evidence, from the direction of the edges in soft tissue. Planes are (slice, 1, row, column), in HU."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from eda_cli.runtime.threads import using_threads
from eda_cli.tasks.mar.nmar import projected
from eda_cli.tasks.mar.planes import blur, grown

SOFT_HU, STREAK_HU = 300, 600
CELL_MM = 2.0
RING_MM = (8, 70)  # nearer than this, a vein full of iodine has streaks too
FAINT_SLOPE = 1.5  # HU a mm
SCANT_TISSUE = 0.15  # a share of the ring that says little

DARK_HU, GAS_HU = -170, -750
BAND_CELL_MM, MOST_BAND_CELLS = 3.0, 96
BAND_MM = (6, 24)  # half of the thinnest tissue beside a band, which a table is not, and half of the widest band
SHORT_LINE_MM = 30


@using_threads(1)
def radiance(hu: Tensor, pixel_mm: float) -> Tensor:
    """How far the edges around each pixel point at it, from −1 to 1. Anatomy gives about 0, and metal 0.1 or more."""
    factor = max(round(CELL_MM / pixel_mm), 1)
    edges = F.avg_pool2d(_edges(hu, pixel_mm), factor, ceil_mode=True)
    (rows, columns), cell_mm = edges.shape[-2:], factor * pixel_mm
    size = [32 * math.ceil((side + RING_MM[1] / cell_mm) / 32) for side in (rows, columns)]
    y, x = torch.meshgrid(*(torch.fft.fftfreq(n, device=hu.device) * n * cell_mm for n in size), indexing="ij")
    squared = (x * x + y * y).clamp(min=1)
    ring = ((squared > RING_MM[0] ** 2) & (squared < RING_MM[1] ** 2)) / squared.sqrt()
    kernels = torch.stack([squared, x * x - y * y, 2 * x * y]) / squared * ring / ring.sum()
    sums = torch.fft.irfft2(torch.fft.rfft2(edges, size) * torch.fft.rfft2(kernels).real, size)[..., :rows, :columns]
    pointing = -(sums[:, 1:2] + sums[:, 2:]) / (sums[:, :1] + SCANT_TISSUE)
    return F.interpolate(pointing, scale_factor=factor, mode="bilinear")[..., : hu.shape[2], : hu.shape[3]]


@using_threads(1)
def dark_band(hu: Tensor, outside: Tensor, pixel_mm: float) -> Tensor:
    """For each slice, the most of any line across the view that is darker than fat, but no air, within soft tissue."""
    factor = max(round(BAND_CELL_MM / pixel_mm), math.ceil(max(hu.shape[2:]) / MOST_BAND_CELLS))
    hu, in_view = F.avg_pool2d(torch.cat([hu, ~outside], 1), factor, ceil_mode=True).split(1, 1)
    thin, wide = (math.ceil(mm / (factor * pixel_mm)) for mm in BAND_MM)
    is_dark = hu < DARK_HU
    tissue = F.pad(grown(~grown(is_dark, thin), thin), [wide] * 4)
    is_between = ~grown(~grown(tissue, wide), wide)[..., wide:-wide, wide:-wide]
    band = (is_between & is_dark & (hu > GAS_HU)).float()
    dark, length = (factor * pixel_mm * projected(planes) for planes in (band, in_view))
    return (dark / (length + SHORT_LINE_MM)).amax((1, 2, 3))


def _edges(hu: Tensor, pixel_mm: float) -> Tensor:
    """Three planes: the soft tissue, and within it the cosine and sine of twice the gradient's angle."""
    hu = hu.clamp(-STREAK_HU, STREAK_HU)  # so that even the worst streaks average to soft tissue
    is_soft = ~grown(blur(hu, 3 / pixel_mm).abs() > SOFT_HU, math.ceil(1 / pixel_mm))
    smooth = blur(hu, 0.7 / min(pixel_mm, 1))
    smooth = F.pad(smooth, (1, 1, 1, 1), mode="replicate") / (2 * pixel_mm)
    y, x = smooth[..., 2:, 1:-1] - smooth[..., :-2, 1:-1], smooth[..., 1:-1, 2:] - smooth[..., 1:-1, :-2]
    weight = is_soft / (x * x + y * y + FAINT_SLOPE**2)
    return torch.cat([is_soft, (x * x - y * y) * weight, 2 * x * y * weight], 1)
