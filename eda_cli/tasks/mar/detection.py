"""Finding the metal in CT slices."""

from functools import partial

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from eda_cli.errors import EdaError
from eda_cli.runtime.model import Model
from eda_cli.tasks.mar.network import MetalDetector, StreakNetwork
from eda_cli.tasks.mar.slices import AIR_HU, in_batches, outside_view, padded

METAL_HU = 2500
"""Metal reaches at least this somewhere. Enamel, contrast agent and streaks can too."""
EDGE_HU = 1500
"""A slice that only grazes the metal is this bright beside the slices that cut it."""
BRIGHT_LOGIT, DIM_LOGIT = -0.75, -3.5
"""Below zero, because erasing metal is worse than keeping some glare."""
SURE_HU, SURE_LOGIT = 2950, 3.8
"""What one pixel must reach for a slice to have metal. Metal saturates a 12-bit scale, and tissue seldom does."""
JUDGE_LOGIT = 3.0
"""The same for a run of slices. Real ports and wires reach 3.7 and more, and brightened bone seldom passes."""
CELL = 8


def check_window_shows_metal(window: tuple[float, float], threshold: float | None) -> None:
    top, needed = window[0] + window[1] / 2, threshold or SURE_HU
    if top < needed:
        raise EdaError(
            f"the window ends at {top:g} HU, so nothing can reach the {needed:g} HU that metal is found by; "
            "give --metal-mask, or export a wider window"
        )


def find_metal(
    slices: np.ndarray, metal: np.ndarray, model: Model[StreakNetwork], padding: tuple[float, float] | None
) -> None:
    """Fill the empty mask `metal`, for (slice, row, column) in HU."""

    def look(detector: MetalDetector, hu: Tensor) -> tuple[Tensor, Tensor]:
        hu = hu.masked_fill(outside_view(hu, padding), AIR_HU)
        with model.computing():
            return padded(detector, detector.unet.stride, hu), hu

    def outline(needs_proof: bool, _: np.ndarray, hu: Tensor) -> Tensor:
        logits, hu = look(model.network.detector, hu)
        found = _with_dim_parts(logits > BRIGHT_LOGIT * (hu >= METAL_HU), logits, hu)
        return found & _is_proven(logits, hu, SURE_LOGIT) if needs_proof else found

    def verdict(judge: MetalDetector, _: np.ndarray, hu: Tensor) -> Tensor:
        return _is_proven(*look(judge, hu), JUDGE_LOGIT)

    def mark(chosen: np.ndarray, needs_proof: bool) -> None:
        for indices, found in in_batches(slices, chosen, model.device, partial(outline, needs_proof)):
            for index, plane in zip(indices, found, strict=True):
                metal[index] = plane

    peaks = np.fmax.reduce(slices, axis=(1, 2))
    mark(np.flatnonzero(peaks >= SURE_HU), needs_proof=True)
    cut, grazing = metal.max((1, 2)), []
    if judge := model.network.judge:
        for run in _runs(cut):  # one sure slice speaks for an implant's faint ends
            if not any(is_sure.any() for _, is_sure in in_batches(slices, run, model.device, partial(verdict, judge))):
                metal[run] = cut[run] = False
    for index in np.flatnonzero(~cut & (peaks >= EDGE_HU)):
        beside = [other for other in (index - 1, index + 1) if 0 <= other < len(cut) and cut[other]]
        if beside and (metal[beside].any(0) & (slices[index] >= EDGE_HU)).any():
            grazing.append(index)
    mark(np.array(grazing, int), needs_proof=False)


def _is_proven(logits: Tensor, hu: Tensor, needed: float) -> Tensor:
    return ((logits > needed) & (hu >= SURE_HU)).any((2, 3), keepdim=True)


def _runs(chosen: np.ndarray) -> list[np.ndarray]:
    """The indices of each unbroken stretch."""
    indices = np.flatnonzero(chosen)
    return np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1)


def _with_dim_parts(metal: Tensor, logits: Tensor, hu: Tensor) -> Tensor:
    """Thin walls of a device stay below METAL_HU. Unlike glare, they need not touch a saturated pixel."""
    cells = F.max_pool2d(F.max_pool2d(metal.float(), CELL, ceil_mode=True), 3, 1, 1)
    near = F.interpolate(cells, scale_factor=float(CELL))[..., : hu.shape[2], : hu.shape[3]] > 0
    glare = F.pad(hu >= SURE_HU, (1, 1, 1, 1))  # grown by shifts, which is far quicker than pooling
    glare = glare[..., :-2, :] | glare[..., 1:-1, :] | glare[..., 2:, :]
    glare = glare[..., :-2] | glare[..., 1:-1] | glare[..., 2:]
    return metal | near & ~glare & (logits > DIM_LOGIT) & (hu >= EDGE_HU)
