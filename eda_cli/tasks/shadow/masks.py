"""From a drawn mask to the outline of the shadow that was meant. Lengths are in the small copy's pixels."""

from collections.abc import Callable

import cv2
import numpy as np

from eda_cli.tasks.shadow.evidence import LEAST_AREA, brownness, may_be_skin, touches_frame
from eda_cli.tasks.shadow.outline import blur, labelled, parts_under, signed_distance, slopes, steps_across

REACH = 14
"""How far from a mask's edge the shadow's is looked for."""
LEAST_STEP = 0.1
"""Where log brightness rises less than this on the way out of a mask, the mask follows no edge."""


def fitted_outline(
    log_photo: np.ndarray, mask: np.ndarray, find_shadow: Callable[[np.ndarray | None], np.ndarray]
) -> np.ndarray:
    """The mask itself if it follows the shadow's edge. `find_shadow` asks the network, with or without a hint."""
    if not mask.any():
        return mask
    brightness, distance = blur(log_photo.mean(2), 1.5), blur(signed_distance(mask), 1)
    rise = -(slopes(brightness) * slopes(distance)).sum(0)
    offset = _edge_offset(rise, distance)
    if offset is not None and _is_tight(rise, np.abs(distance) < 1):
        return mask
    is_skin = may_be_skin(log_photo, distance > -REACH)
    if offset is not None and is_skin and _is_pigment(log_photo, distance - offset):
        offset = None  # the edge of a lesion that the mask takes in
    hint = None if offset is None else distance > min(offset, 0) - 4
    found = parts_under(find_shadow(hint) & (distance > -REACH), mask)
    if is_skin:
        found = _without_marks(log_photo, found, mask)
        if offset is None:
            return found
    moved = distance > offset if offset is not None and abs(offset) > 2 else mask
    curvature = cv2.Laplacian(brightness, -1)  # over a region, it sums to the rise across the region's edge
    return found if curvature[found].sum() > 1.15 * curvature[moved].sum() else moved


def _edge_offset(rise: np.ndarray, distance: np.ndarray) -> float | None:
    """How far inside the mask the photo typically brightens most steeply, if it does."""
    near = np.abs(distance) < REACH
    rise, contours = rise[near], np.round(distance[near])
    rises = {float(offset): np.median(rise[contours == offset]) for offset in np.unique(contours)}
    return max(rises, key=rises.__getitem__) if sum(rises.values()) > LEAST_STEP else None


def _is_tight(rise: np.ndarray, edge: np.ndarray) -> bool:
    """Whether nearly all of the edge lies where the photo brightens about as steeply as anywhere near."""
    here, nearby = (cv2.dilate(rise, np.ones((side, side), np.uint8))[edge] for side in (3, 21))
    return bool(edge.any() and np.quantile(here, 0.25) > np.median(nearby) / 2)


def _without_marks(log_photo: np.ndarray, found: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Under each piece of the mask, the parts that enter from outside the picture, or else the largest one."""
    parts, pieces, kept = labelled(found)[1], labelled(mask)[1], np.zeros_like(found)
    large = np.flatnonzero(np.bincount(parts[found]) > LEAST_AREA * found.size)
    for part in sorted((parts == label for label in large), key=lambda p: (touches_frame(p), p.sum()), reverse=True):
        is_first = not kept[pieces == pieces[part].max()].any()
        if (is_first or touches_frame(part)) and not _is_pigment(log_photo, signed_distance(part)):
            kept |= part
    return kept


def _is_pigment(log_photo: np.ndarray, distance: np.ndarray) -> bool:
    """Under a mask, a warm shadow has the benefit of the doubt."""
    steps = steps_across(log_photo, distance)
    return bool(steps.size) and brownness(np.median(steps, 0)) > 0.5
