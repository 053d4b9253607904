"""Holding the network's gain to the photo: a surface looks the same on both sides of a removed shadow's edge.

Photos and gains are logs, as (row, column, channel) of the small copy. Lengths are in its pixels.
"""

import math

import cv2
import numpy as np

from eda_cli.tasks.shadow.evidence import may_be_skin
from eda_cli.tasks.shadow.network import BLACK_LEVEL
from eda_cli.tasks.shadow.outline import blur, local_mean, outline_of, signed_distance, slopes

STRIP = 5
"""The width of the strips beside the penumbra, in which the two sides are compared."""
SAME_SURFACE = 0.07
"""Colours that differ by much more than this belong to different surfaces."""
CELL, CONTOURS = 4, 8
"""A line is looked for in cells of this side, on this many contours in each half of the penumbra."""
CRUSHED, CRUSHED_SKIN = 30 / 255, 8 / 255
"""Below this level a shadow's colour is unsure. A lesion's is kept as long as any is left."""
SLACK = 4
"""How far the gain's own edge is followed away from the given outline."""


def matched(log_photo: np.ndarray, gain: np.ndarray, outline: np.ndarray) -> np.ndarray:
    """The gain, mended so that the shadow in the boolean `outline` leaves no tint and no line, and keeps its marks."""
    given = signed_distance(outline)
    outline = (given > SLACK) | (given > -SLACK) & outline_of(gain)
    distance = blur(signed_distance(outline), 1)
    edge = np.abs(distance) < 1
    if not edge.any():
        return gain
    width = _penumbra(gain, edge)
    across = distance / width  # the penumbra runs from -1 to 1
    inner = (distance > np.minimum(width, distance.max() / 2)) & (distance < width + STRIP)
    outer = (across < -1) & (distance > -width - STRIP)
    shadows = cv2.distanceTransformWithLabels((~outline).astype(np.uint8), cv2.DIST_L2, 3)[1]

    is_skin = may_be_skin(log_photo + gain, across > -1)
    if is_skin and inner.any():  # the network takes part of a lesion for more shadow, so only its edge is believed
        gain = gain + (_consensus(gain, inner, shadows, is_skin) - gain) * _ramp(across, 0.5, 1)
        gain = gain * _ramp(across, -2, -1)

    reach = max(0.7 * float(np.median(width[edge])), 3)
    has_sides = np.minimum(*(blur(side.astype(np.float32), reach) for side in (inner, outer))) > 0.01
    if not (edge & has_sides).any():
        return gain
    lit, shaded = (local_mean(log_photo + gain, side, reach) for side in (outer, inner))
    depth = gain.mean(2, keepdims=True).clip(min=0)
    full_depth = local_mean(depth, inner, 8).clip(min=0.05)
    tint = _tint(lit - shaded, edge & has_sides, shadows, is_skin, full_depth)
    gain, shaded = gain + tint * (depth / full_depth).clip(max=1), shaded + tint

    if not is_skin:  # there it would fade a faint lesion
        gain = gain + _drift(log_photo + gain, outer, across > 1) * _ramp(distance - width, 0, 2 * STRIP)

    expected = lit + (shaded - lit) * _ramp(across, -1, 1)
    gain = gain + _line(expected - log_photo - gain, has_sides * _likeness(lit - shaded), across)
    return gain + _borrowed_hue(log_photo, gain, inner, outer, is_skin) * _ramp(across, -1, 0)


def _penumbra(gain: np.ndarray, edge: np.ndarray) -> np.ndarray:
    """How far it reaches on either side of the nearest edge, where the gain has half its depth."""
    depth = gain.mean(2)
    means = local_mean(np.dstack([depth, np.hypot(*slopes(depth))]), edge, 8)
    return (2 * means[..., 0] / (means[..., 1] + 1e-3)).clip(2.5, 20)


def _tint(steps: np.ndarray, edge: np.ndarray, shadows: np.ndarray, is_skin: bool, depth: np.ndarray) -> np.ndarray:
    """The gain that is still missing. Its brightness and its hue each count as far as the edge agrees on them."""
    noise = 1 if is_skin else max(2 * float(np.median(depth[edge])), 1)  # it grows with a deep shadow's gain
    tint = noise * _consensus(steps / noise, edge, shadows, is_skin)
    brightness, spread = tint.mean(2, keepdims=True), (steps[edge] - tint[edge]) / noise
    hue_spread = spread - spread.mean(1, keepdims=True)
    trust, hue_trust = (min(float(_likeness(each).mean()) / 0.6, 1) ** 2 for each in (spread, hue_spread))
    # Much more than the network found is no error of its own, but an object under the mask.
    return (trust * brightness).clip(-depth / 2, depth / 2) + (hue_trust * (tint - brightness)).clip(-depth, depth)


def _consensus(gains: np.ndarray, where: np.ndarray, shadows: np.ndarray, is_skin: bool) -> np.ndarray:
    """A smooth field through the chosen gains that agree with most others of their shadow, given by its label."""

    def typical(chosen: np.ndarray) -> np.ndarray:
        low, middle = np.quantile(chosen, [0.2, 0.5], 0).astype(np.float32)
        return np.minimum(middle, low + SAME_SURFACE) if is_skin else middle  # a lesion may line most of the edge

    chosen, labels = gains[where], shadows[where]
    levels = np.tile(typical(chosen), (shadows.max() + 1, 1))
    for label in np.flatnonzero(np.bincount(labels) > 100):
        levels[label] = typical(chosen[labels == label])
    level = levels[shadows]
    weights = (where * _likeness(gains - level))[..., None]
    return level + blur((gains - level) * weights, 24) / (blur(weights, 24) + 0.003)


def _drift(restored: np.ndarray, lit: np.ndarray, umbra: np.ndarray) -> np.ndarray:
    """The network guesses how a shadow deepens inwards. Where one surface runs on through it, that shows the error."""
    error = local_mean(restored, lit, 24) - restored
    weights = (umbra * _likeness(error))[..., None]
    return blur(error * weights, 12) / (blur(weights, 12) + 0.2)


def _line(error: np.ndarray, trust: np.ndarray, across: np.ndarray) -> np.ndarray:
    """The part of the error in the penumbra that runs along the edge. Texture and marks do not, and average out."""
    line, (rows, columns) = np.zeros_like(error), np.nonzero(np.abs(across) < 1.5)
    error, across = error[rows, columns], across[rows, columns]
    trust = trust[rows, columns] * _likeness(error / 3)
    # Cells of a coarse grid over place and contour. Blurring it over place alone averages along the edge.
    shape = (len(line) // CELL + 1, line.shape[1] // CELL + 1, 3 * CONTOURS + 1)
    cells = np.ravel_multi_index((rows // CELL, columns // CELL, (CONTOURS * (across + 1.5)).astype(int)), shape)

    def total(values: np.ndarray) -> np.ndarray:
        grid = np.bincount(cells, values, math.prod(shape)).astype(np.float32).reshape(shape)
        return blur(grid, 2.4).ravel()[cells]

    share = (3 - 2 * np.abs(across)).clip(0, 1) / (total(0.95 * trust + 0.05) + 1e-6)
    line[rows, columns] = np.stack([total(trust * channel) * share for channel in error.T], 1)
    return line


def _borrowed_hue(
    log_photo: np.ndarray, gain: np.ndarray, inner: np.ndarray, lit: np.ndarray, is_skin: bool
) -> np.ndarray:
    """A deep shadow leaves only noise of a channel near black. There the lit surface nearby gives the hue."""
    near = np.ones((5, 5), np.uint8)
    darkest = blur(cv2.erode(np.exp(log_photo.min(2)) - np.float32(BLACK_LEVEL), near), 2)
    crushed = CRUSHED_SKIN if is_skin else CRUSHED
    if np.median(darkest[inner]) > crushed:  # then what is near black is a mark, not the shadow
        return np.zeros_like(gain)
    weight = _ramp(darkest, crushed, crushed / 2) * _ramp(blur(cv2.dilate(gain.max(2), near), 2), 1, 1.5)
    difference = local_mean(log_photo, lit, 12) - log_photo - gain
    return weight * (difference - difference.mean(2, keepdims=True))


def _likeness(difference: np.ndarray) -> np.ndarray:
    """From 1 for equal colours towards 0."""
    return 1 / (1 + np.einsum("...c,...c", difference, difference) / (difference.shape[-1] * SAME_SURFACE**2)) ** 2


def _ramp(values: np.ndarray, start: float, end: float) -> np.ndarray:
    return ((values - start) / (end - start)).clip(0, 1)[..., None]
