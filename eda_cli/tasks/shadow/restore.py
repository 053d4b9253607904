"""Shadow removal: estimate a gain on a small copy, and apply it to the photo's own pixels."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from eda_cli.image import Photo
from eda_cli.runtime.model import Model
from eda_cli.tasks.shadow.estimate import MORE_VIEWS, disagreement_of, log_gains, small_shape
from eda_cli.tasks.shadow.evidence import DEEP, FAINT, LEAST_AREA, judge_patches
from eda_cli.tasks.shadow.gain_map import apply_gain, in_logs, resized
from eda_cli.tasks.shadow.masks import fitted_outline
from eda_cli.tasks.shadow.matching import matched
from eda_cli.tasks.shadow.network import ShadowNetwork
from eda_cli.tasks.shadow.outline import blur, entering_parts, fading, outline_of, parts_under
from eda_cli.tasks.shadow.pages import Page, as_page, evened
from eda_cli.tasks.task import MASK, Inputs, Restored

PENUMBRA = (8, 13)
"""The gain fades out between these distances from a shadow's outline, in pixels of the small copy."""

NOTHING_FOUND = "No shadow was found, so nothing changed."
LEFT_ALONE = (
    "A dark patch was left alone: it may be a mark on skin, or an object. If it is a shadow, a mask would remove it."
)
NO_EDGE = "The mask follows no shadow's edge. Draw it closer to the shadow."


@dataclass(frozen=True)
class ShadowRemoval:
    """A photo without its shadow, and where that lay."""

    pixels: np.ndarray
    """With the input's shape and type."""
    shadow: np.ndarray
    """A boolean (row, column) mask of the shadow that was removed."""
    notes: tuple[str, ...] = ()
    """What the user should know, such as that a dark patch was left alone."""
    uncertainty: np.ndarray | None = None
    """The expected error, where the API was asked for it."""
    disagreement: float = 0
    """How far apart the results of mirrored views lay, in levels of 255."""


class _Gain(NamedTuple):
    logs: np.ndarray
    notes: tuple[str, ...]
    disagreement: float


def restore(inputs: Inputs[Photo], model: Model[ShadowNetwork], strength: float) -> Restored:
    """One job."""
    result = remove_shadow(inputs.before.pixels, model, inputs.mask, strength)
    return Restored(result.pixels, {MASK: result.shadow}, result.notes, disagreement=result.disagreement)


def remove_shadow(
    pixels: np.ndarray, model: Model[ShadowNetwork], mask: np.ndarray | None = None, strength: float = 1
) -> ShadowRemoval:
    """`pixels` is (row, column, 1 or 3), uint8 or uint16. The mask may have any size."""
    shape = small_shape(pixels.shape, model.network.size, model.network.stride)
    small = resized(pixels, shape).astype(np.float32) / np.iinfo(pixels.dtype).max
    page = as_page(pixels, in_logs(small))
    if mask is None:
        log_gain, notes, disagreement = _found_gain(small, page, model)
    else:
        log_gain, notes, disagreement = _masked_gain(small, page, _small_mask(mask, shape), model)
    log_gain = log_gain.clip(min=0)
    if not log_gain.any():
        return ShadowRemoval(
            pixels.copy(), np.zeros(pixels.shape[:2], bool), (NOTHING_FOUND, *notes), None, disagreement
        )
    shadow = resized(outline_of(log_gain) * np.uint8(255), pixels.shape)[..., 0] > 127
    return ShadowRemoval(apply_gain(pixels, small, log_gain, strength), shadow, notes, None, disagreement)


def _small_mask(mask: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    coverage = resized(mask.astype(np.uint8) * np.uint8(255), shape)[..., 0]
    return coverage > coverage.max() // 2


def _found_gain(small: np.ndarray, page: Page | None, model: Model[ShadowNetwork]) -> _Gain:
    """The log gain of the sure shadows."""
    gains = log_gains(small, None, model)
    if np.mean(gains.mean(3).min(0) > DEEP) > LEAST_AREA:  # more views could only rule a patch out
        gains = np.concatenate([gains, log_gains(small, None, model, MORE_VIEWS)])
    sure, doubtful = judge_patches(small, gains)
    weight = (fading(sure, 1, 4) * ~doubtful)[..., None]
    gain = gains.mean(0).clip(min=0) * weight
    if page is not None:  # on a sheet of paper, what reaches in from outside is no lesion and no figure
        likely = gains.mean(0) * fading(sure | entering_parts(doubtful), 1, 4)[..., None]
        even, sheet = evened(page, likely, np.zeros_like(sure))
        if np.mean((even * sheet).mean(2) > DEEP) > LEAST_AREA:
            return _Gain(gain + (even - gain) * sheet, (), disagreement_of(small, gains))
    if sure.any():  # the network judges a shadow's depth better once it is told the outline
        gain = (gain + log_gains(small, outline_of(gain), model).mean(0).clip(min=0) * weight) / 2
        gain = matched(in_logs(small), gain, outline_of(gain)) * weight
    return _Gain(gain, (LEFT_ALONE,) * bool(doubtful.any()), disagreement_of(small, gains))


def _masked_gain(small: np.ndarray, page: Page | None, mask: np.ndarray, model: Model[ShadowNetwork]) -> _Gain:
    """The log gain of the shadow under the mask."""

    def find_shadow(hint: np.ndarray | None) -> np.ndarray:
        return outline_of(log_gains(small, hint, model, MORE_VIEWS[:1])[0])

    outline = fitted_outline(in_logs(small) if page is None else page.blank, mask, find_shadow)
    if page is not None:
        outline = outline | mask
    if not outline.any():
        return _Gain(np.zeros_like(small), (NO_EDGE,) * bool(mask.any()), 0)
    gains = log_gains(small, outline, model)
    gain = gains.mean(0).clip(min=0)
    gain = gain * fading(parts_under(blur(gain.mean(2), 1) > FAINT, outline), 1, 4)[..., None]
    reach = fading(outline, *PENUMBRA)
    if page is None:
        return _Gain(matched(in_logs(small), gain, outline) * reach[..., None], (), disagreement_of(small, gains))
    even, sheet = evened(page, gain, reach == 0)
    return _Gain((gain + (even - gain) * sheet) * reach[..., None], (), disagreement_of(small, gains))
