"""Finding the metal in CT slices."""

import numpy as np
from torch import Tensor

from eda_cli.tasks.ct_slices import AIR_HU, outside_view
from eda_cli.tasks.model import Model
from eda_cli.tasks.slice_batches import in_batches, padded

METAL_HU = 2500
"""Metal reaches at least this somewhere. Enamel, contrast agent and streaks can too."""
EDGE_HU = 1500
"""A slice that only grazes the metal is this bright beside the slices that cut it."""
BENEFIT_OF_DOUBT = 1.5
"""Added to a bright pixel's logit, because erasing metal is worse than keeping some glare."""
SURE_HU, SURE_LOGIT = 2950, 5.7
"""What one pixel must reach for a slice to have metal. Metal saturates a 12-bit scale, and enamel seldom does."""


def find_metal(slices: np.ndarray, model: Model, padding: tuple[float, float] | None) -> np.ndarray:
    """A boolean mask for (slice, row, column) in HU."""

    def logits(_: np.ndarray, hu: Tensor) -> Tensor:
        hu = hu.masked_fill(outside_view(hu, padding), AIR_HU)
        with model.computing():
            found = padded(model.network.detector, model.network.detector.unet.stride, hu)
        return found + BENEFIT_OF_DOUBT * (hu >= METAL_HU)

    metal, peaks = np.zeros_like(slices, dtype=bool), np.fmax.reduce(slices, axis=(1, 2))
    for indices, found in in_batches(slices, np.flatnonzero(peaks >= SURE_HU), model.device, logits):
        is_sure = ((found > SURE_LOGIT) & (slices[indices] >= SURE_HU)).any((1, 2), keepdims=True)
        metal[indices] = (found > 0) & is_sure
    cut = metal.max((1, 2))
    for index in np.flatnonzero(~cut & (peaks >= EDGE_HU)):
        beside = [other for other in (index - 1, index + 1) if 0 <= other < len(cut) and cut[other]]
        if beside and (metal[beside].any(0) & (slices[index] >= EDGE_HU)).any():
            ((_, found),) = in_batches(slices, np.array([index]), model.device, logits)
            metal[index] = found[0] > 0
    return metal
