"""Finding the metal in CT slices. A network outlines what is bright, and its streaks decide whether it is metal."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor

from eda_cli.errors import EdaError
from eda_cli.runtime.arrays import to_array
from eda_cli.runtime.model import Model
from eda_cli.runtime.threads import using_threads
from eda_cli.tasks.mar.network import MetalDetector, StreakNetwork
from eda_cli.tasks.mar.planes import grown, ramp
from eda_cli.tasks.mar.slices import AIR_HU, SATURATED_HU, in_batches, outside_view, padded
from eda_cli.tasks.mar.streaks import RING_MM, dark_band, radiance

METAL_HU = 2500
"""Metal reaches at least this somewhere. Enamel, contrast agent and streaks can too."""
EDGE_HU = 1500
"""A device's dim parts, and a slice that only grazes it, are this bright."""
BRIGHT_HU = 2950
"""Tissue seldom reaches this, so the user is told when it does."""
LOWEST_CAP_HU, CAPPED_PIXELS = 2000, 4
FAINT_LOGIT = -2.7
"""Far below zero, because erasing metal is worse than keeping some glare."""
RIM_LOGIT, RIM_DROP = 1, 1.5
CLEAR_LOGIT = 4  # all pixels above this weigh alike
STREAK_WEIGHT, LEAST_RADIANCE = 3.5, 0.007  # noise can hide the streaks of what is plainly metal
SURE, LIKELY = 13.4, 4.5
"""The evidence that a run of slices needs in one of them, and in all."""
FINEST_PIXEL_MM = 0.35  # few training slices are finer
CONTEXT, BOX_STEP = 48, 32  # pixels
BAND_SHARE, BAND_SLICES = 0.68, 32


def check_window_shows_metal(window: tuple[float, float], threshold: float | None) -> None:
    top, needed = window[0] + window[1] / 2, threshold or LOWEST_CAP_HU
    if top < needed:
        raise EdaError(
            f"the window ends at {top:g} HU, so nothing can reach the {needed:g} HU that metal is found by; "
            "give --metal-mask, or export a wider window"
        )


def find_metal(
    slices: np.ndarray,
    metal: np.ndarray,
    model: Model[StreakNetwork],
    padding: tuple[float, float] | None,
    pixel_mm: float,
) -> tuple[str, ...]:
    """Fill the empty mask `metal`, for (slice, row, column) in HU. Returns what the user should know."""
    peaks = np.fmax.reduce(slices, axis=(1, 2)).astype(np.float32)
    cap, evidence = _cap(slices, peaks), np.full(len(slices), np.nan)

    def look(indices: np.ndarray, hu: Tensor) -> Tensor:
        whole = _uncapped(hu.masked_fill(outside_view(hu, padding), AIR_HU), cap)
        outlines = whole >= EDGE_HU
        box = _around(outlines, max(CONTEXT, RING_MM[1] / pixel_mm))
        hu = whole[box]
        logits = _logits(model.network.detector, hu, pixel_mm, model)
        verdicts = _logits(model.network.judge, hu, pixel_mm, model) if model.network.judge else logits
        evidence[indices] = to_array(_evidence(verdicts, hu, pixel_mm))
        outlines[box] = _outline(logits, hu)
        return outlines

    peaks = _uncapped(torch.from_numpy(peaks), cap).numpy()
    pending = seen = peaks >= METAL_HU
    has_metal = np.zeros_like(seen)
    while pending.any():
        for indices, outlines in in_batches(slices, np.flatnonzero(pending), model.device, look):
            metal[indices] = outlines
        has_metal = ndimage.binary_propagation(evidence > SURE, mask=evidence > LIKELY)
        pending = ndimage.binary_dilation(has_metal) & ~seen & (peaks >= EDGE_HU)
        seen = seen | pending
    doubted = ~has_metal & np.isfinite(evidence)  # bright padding gives none
    metal[doubted] = False
    fill_implants(slices, metal)

    notes = []
    if count := np.count_nonzero(doubted & (peaks >= BRIGHT_HU)):
        notes.append(
            f"In {count} of {len(slices)} slices, pixels of {min(cap, BRIGHT_HU):g} HU or more cast too few streaks "
            "for metal, and were taken for bone, enamel or contrast agent. To overrule that, give --threshold."
        )
    if cap < LOWEST_CAP_HU:
        notes.append(f"The scale ends at {cap:g} HU, which is too low to tell metal from bone. Give a mask.")
    if _has_dark_band(slices, np.flatnonzero(~has_metal), model.device, padding, pixel_mm):
        notes.append("A dark band crosses slices without metal. Streaks from outside the field of view are left alone.")
    return tuple(notes)


def fill_implants(slices: np.ndarray, metal: np.ndarray) -> None:
    """Add the bright pixels that the metal encloses. Hardening of the beam dims the middle of a thick implant."""
    for index in np.flatnonzero(metal.any((1, 2))):
        rows, columns = (np.flatnonzero(metal[index].any(axis)) for axis in (1, 0))
        box = np.s_[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        gaps, _ = ndimage.label(np.pad(~metal[index][box], 1, constant_values=True))  # the first is the outside
        metal[index][box] |= (gaps[1:-1, 1:-1] > 1) & (slices[index][box] >= EDGE_HU)


def _cap(slices: np.ndarray, peaks: np.ndarray) -> float:
    """Where the scale was cut off, if that is below the end of 12 bits."""
    top = float(np.fmax.reduce(peaks))
    if not 0 < top < SATURATED_HU:
        return SATURATED_HU
    count = max(np.count_nonzero(slices[index].astype(np.float32) == top) for index in np.flatnonzero(peaks == top))
    return top if count >= CAPPED_PIXELS else SATURATED_HU


def _uncapped(hu: Tensor, cap: float) -> Tensor:
    """The networks know metal on a scale of 12 bits or more, so the top of a shorter one is stretched to that."""
    return hu + (SATURATED_HU - cap) * ramp(hu, cap / 2, cap) if LOWEST_CAP_HU <= cap < SATURATED_HU else hu


def _around(bright: Tensor, margin: float) -> tuple[slice, ...]:
    """The part of a batch that is worth a network's time. It is cut on a grid, so that few sizes occur."""
    box = [slice(None)] * 2
    for others in ((0, 1, 3), (0, 1, 2)):
        lines = bright.any(others).nonzero().flatten().tolist() or [0]
        first, last = max(int(lines[0] - margin), 0), int(lines[-1] + margin)
        box.append(slice(first - first % BOX_STEP, last - last % BOX_STEP + BOX_STEP))
    return tuple(box)


def _logits(detector: MetalDetector, hu: Tensor, pixel_mm: float, model: Model[StreakNetwork]) -> Tensor:
    """Fine pixels are joined first, since metal in them looks softer than any that the networks know."""
    factor = math.ceil(FINEST_PIXEL_MM / pixel_mm)
    with model.computing():
        logits = padded(detector, detector.unet.stride, F.avg_pool2d(hu, factor, ceil_mode=True))
    with using_threads(1):
        return F.interpolate(logits, scale_factor=factor, mode="bilinear")[..., : hu.shape[2], : hu.shape[3]]


def _outline(logits: Tensor, hu: Tensor) -> Tensor:
    """All that may be metal, less the rim of glare where the detector's belief falls away."""
    possible = (hu >= EDGE_HU) & (logits > FAINT_LOGIT)
    is_rim = grown(~possible, 1, axes=(-1,)) | grown(~possible, 1, axes=(-2,))
    is_rim &= hu <= (F.max_pool2d(hu, 3, 1, 1) / 2).clamp(min=SATURATED_HU)  # an extended scale shows the true edge
    return possible & ~(is_rim & (logits < (F.max_pool2d(logits, 3, 1, 1) - RIM_DROP).clamp(max=RIM_LOGIT)))


@using_threads(1)
def _evidence(verdicts: Tensor, hu: Tensor, pixel_mm: float) -> Tensor:
    """For each slice, in log odds: how much looks like metal, in mm², and how far streaks point at that."""
    verdicts = verdicts.masked_fill(hu < EDGE_HU, -math.inf).flatten(1)
    streaks = (verdicts.clamp(max=CLEAR_LOGIT).softmax(1) * radiance(hu, pixel_mm).flatten(1)).sum(1)
    return (
        verdicts.logsumexp(1)
        + 2 * math.log(pixel_mm)
        + STREAK_WEIGHT * (streaks.clamp(min=LEAST_RADIANCE) / 0.01).log()
    )


def _has_dark_band(
    slices: np.ndarray, chosen: np.ndarray, device: torch.device, padding: tuple[float, float] | None, pixel_mm: float
) -> bool:
    def look(_: np.ndarray, hu: Tensor) -> Tensor:
        outside = outside_view(hu, padding)
        return dark_band(hu.masked_fill(outside, AIR_HU), outside, pixel_mm).view(-1, 1, 1, 1)

    sample = chosen[:: math.ceil(len(chosen) / BAND_SLICES) or 1]
    return any((shares > BAND_SHARE).any() for _, shares in in_batches(slices, sample, device, look))
