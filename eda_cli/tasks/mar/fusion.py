"""Joining the network's estimates, under what the rays allow. Planes are (slice, 1, row, column), in HU.

The network keeps the anatomy, but leaves streaks that are unlike its simulator's. NMAR removes any streak, and with it
whatever only the rays through metal show. So NMAR counts where streaks are left, and where few rays are lost.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from eda_cli.runtime.threads import using_threads
from eda_cli.tasks.mar.nmar import Trace, projected
from eda_cli.tasks.mar.planes import blur, divergence, gradient, grown, ramp
from eda_cli.tasks.mar.slices import SATURATED_HU

CELL_MM, MOST_CELLS = 1.6, 320  # the network removes finer streaks, so a coarse grid will do
SOFT_HU = 200
LOST_SHARES = (0.45, 0.25)  # of a pixel's rays: NMAR is trusted not at all, and fully
STREAK_RATIOS = (0.9, 1.3)  # the same for the contrast along those rays, over that along the others
STREAK_MM = 40  # a blur wide enough that one lesion hardly changes that ratio
NMAR_WEIGHT = 1 / 3
DENSE_HU = (2000, 1000)  # NMAR dims what is dense in both estimates, so it counts not at all, and fully

GLARE_MM = 3.0  # a blur of the metal, whose reach the clean rays say little about
LESION_MM = 8.0  # a blur that keeps shading, and leaves out a lesion
CLIPPING_HU = 100  # what clean rays miss beyond this is no lesion, but a streak that the scale cut off
LEAST_CLEAN_SHARE = 0.4

DETAIL_MM = (1.5, 6.0)  # blurs whose difference is detail of a lesion's size
HARD_HU = (150, 300)  # from soft tissue to bone or air
FADED_SHARE = 0.6  # of such detail in the trace, which is removed with the streaks

SOLID_HU = (300, 600)  # from soft tissue to what may be a device, cement or bone
DARKNESS_HU = (60, 30)  # RMS of the dark streaks nearby: solids are kept not at all, and fully
DARKNESS_MM = 24
DARKENED_HU = (-500, 100)  # soft tissue: the least after the restoration, and the most before it
FAINT_GLARE_HU = 100  # what such faint streaks may have added

PASSES, SMOOTHING_STEPS, OVERSHOOT = 8, 8, 1.5  # overshooting saves a third of the passes
SMOOTHING_HU, EDGE_HU = 20, 150


class Coarse:
    """A grid of whole pixels, with the metal's trace on it."""

    def __init__(self, metal: Tensor, pixel_mm: float) -> None:
        self.shape = metal.shape[-2:]
        self.factor = max(round(CELL_MM / pixel_mm), math.ceil(max(self.shape) / MOST_CELLS))
        self.mm = self.factor * pixel_mm
        self.trace = Trace(self.down(metal.float()), margin=0)
        self.lost = self.trace.share()
        is_far = self.blur(self.trace.metal.float(), GLARE_MM) < 1e-3
        self.beyond_glare = self.blur(is_far.float(), GLARE_MM)

    def down(self, planes: Tensor) -> Tensor:
        return F.avg_pool2d(planes, self.factor, ceil_mode=True)

    def up(self, planes: Tensor) -> Tensor:
        return F.interpolate(planes, scale_factor=self.factor, mode="bicubic")[..., : self.shape[0], : self.shape[1]]

    def blur(self, planes: Tensor, mm: float) -> Tensor:
        return blur(planes, mm / self.mm)


@using_threads(1)
def fuse(hu: Tensor, trace: Trace, direct: Tensor, after_nmar: Tensor, pixel_mm: float) -> Tensor:
    """The restored slices, from the network's estimates on `hu` itself and on NMAR's result."""
    grid = Coarse(trace.metal, pixel_mm)
    trust = ramp(grid.lost, *LOST_SHARES) * ramp(_streak_ratio(grid.down(direct), grid), *STREAK_RATIOS)
    mixed = direct.lerp(after_nmar, NMAR_WEIGHT * ramp(direct.minimum(after_nmar), *DENSE_HU))
    erased = _erased_anatomy((hu.clamp(max=SATURATED_HU) - mixed).masked_fill(trace.metal, 0), trace, grid)
    coarse = grid.down(mixed)
    change = erased - trust * _remaining_streaks(coarse + erased, grid)
    restored = mixed + grid.up(change + _faded_contrast(coarse + change, grid))
    return restored + _erased_solids(hu.clamp(max=SATURATED_HU), restored, trace.metal, grid)


def _streak_ratio(hu: Tensor, grid: Coarse) -> Tensor:
    """Around each cell, the soft tissue's contrast in the trace over the trace's share. Anatomy alone gives 1."""
    is_soft = ~grown((hu.abs() > SOFT_HU) | grid.trace.metal, 2)
    tissue = hu.clamp(-150, 150)
    detail = (grid.blur(tissue, 1.2) - grid.blur(tissue, 6)).clamp(-25, 25) * is_soft
    in_trace = grid.trace.reconstruct(projected(detail) * grid.trace.rays)
    seen, expected = grid.blur(torch.cat([in_trace, grid.lost * detail], 1) * detail, STREAK_MM).split(1, 1)
    return seen / (expected + 1e-3)


def _erased_anatomy(removed: Tensor, trace: Trace, grid: Coarse) -> Tensor:
    """What rays that miss the metal see of the `removed` HU. They were measured well, so it was no artifact."""
    seen = grid.down(trace.reconstruct(trace.bridged(projected(removed)), softness=6))
    whole = (seen - grid.blur(seen, LESION_MM)) / (1 - grid.lost).clamp(min=LEAST_CLEAN_SHARE)
    whole = whole * grid.beyond_glare
    return whole / (1 + grid.blur(whole.square(), LESION_MM) / CLIPPING_HU**2)


def _erased_solids(hu: Tensor, restored: Tensor, metal: Tensor, grid: Coarse) -> Tensor:
    """The HU that dense things lost beside metal whose dark streaks are too faint for so much glare.

    Both estimates take the parts of a device that its outline misses for glare, and no clean ray shows them.
    """
    is_soft = (restored > DARKENED_HU[0]) & (hu < DARKENED_HU[1]) & ~grown(metal, 2)
    squares = (restored - hu).clamp(min=0).square() * is_soft
    total, weight = grid.blur(grid.down(torch.cat([squares, is_soft.float()], 1)), DARKNESS_MM).split(1, 1)
    is_faint = ramp((total / (weight + 1e-6)).sqrt(), *DARKNESS_HU)
    return grid.up(is_faint).clamp(0, 1) * ramp(hu, *SOLID_HU) * (hu - restored - FAINT_GLARE_HU).clamp(min=0)


def _faded_contrast(hu: Tensor, grid: Coarse) -> Tensor:
    """The HU that give small things in soft tissue their contrast back, as far as they are round.

    What only the trace showed of them is gone, so the other rays stand in for it. Streaks are not in those rays.
    """
    soft = (1 - ramp(hu.abs(), *HARD_HU)) * ~grid.trace.metal
    sums = (grid.blur(torch.cat([hu * soft, soft], 1), mm).split(1, 1) for mm in DETAIL_MM)
    fine, broad = (total / (weight + 1e-3) for total, weight in sums)
    detail, lost = (fine - broad) * soft, grid.lost.clamp(max=0.5)
    seen = (detail - grid.trace.through_metal(detail)) * soft * grid.beyond_glare
    return FADED_SHARE * lost / (1 - lost) * seen


def _remaining_streaks(hu: Tensor, grid: Coarse) -> Tensor:
    """NMAR again and again, each time with the last result as its prior, flattened between its edges.

    The flattening is Chambolle's for total variation. Only the trace takes it on, so the other rays stay as sharp.
    """
    limit = SMOOTHING_HU / (1 + gradient(blur(hu, 0.7)).square().sum(1, keepdim=True) / EDGE_HU**2)
    result, flow = hu, torch.zeros_like(gradient(hu))
    for _ in range(PASSES):
        for _ in range(SMOOTHING_STEPS):
            flow = flow + 0.24 * gradient(result + divergence(flow))
            flow = flow / (torch.hypot(*flow.split(1, 1)) / limit).clamp(min=1)
        result = result + OVERSHOOT * grid.trace.through_metal(divergence(flow), softness=2)
    return hu - result
