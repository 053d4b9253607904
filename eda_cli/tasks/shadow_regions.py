"""Which parts of an estimated gain are a shadow. Everywhere else the photo keeps its exact values."""

import cv2
import numpy as np

FAINT = 0.04
"""A log gain below this is the network's noise."""
DEEP, LEAST_AREA = 0.16, 0.003
"""Without a mask, a shadow is this deep in every view, over this share of the picture."""
PENUMBRA = 12
"""How far beyond a mask its shadow may reach, in pixels of the small copy."""


def shadow_weight(depths: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
    """From 0 to 1 for each pixel, given the log gain that each view found, as (view, row, column)."""
    depth = cv2.GaussianBlur(depths.mean(0), (0, 0), 1)
    count, regions = cv2.connectedComponents((depth > FAINT).astype(np.uint8))
    evidence = depths.min(0) > DEEP if mask is None else mask
    area = np.bincount(regions[evidence], minlength=count)
    is_shadow = area > (LEAST_AREA * depth.size if mask is None else 0)
    is_shadow[0] = False
    weight = _fading(is_shadow[regions], 1, 4)
    return weight if mask is None else weight * _fading(mask, PENUMBRA / 2, PENUMBRA)


def _fading(region: np.ndarray, start: float, end: float) -> np.ndarray:
    """1 up to `start` pixels from the region, and 0 from `end` on."""
    distance = cv2.distanceTransform((~region).astype(np.uint8), cv2.DIST_L2, 5)
    return ((end - distance) / (end - start)).clip(0, 1)
