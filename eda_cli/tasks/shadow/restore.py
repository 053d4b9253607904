"""Shadow removal: estimate a gain on a small copy, and apply it to the photo's own pixels."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
import torch

from eda_cli.image import Photo
from eda_cli.runtime.model import Model
from eda_cli.tasks.shadow.evidence import FAINT, judge_patches
from eda_cli.tasks.shadow.gain_map import apply_gain, follow_edges, resized
from eda_cli.tasks.shadow.network import GainNetwork, shadow_condition, to_log
from eda_cli.tasks.shadow.outline import blur, fading, outline_of
from eda_cli.tasks.task import MASK, Inputs, Restored

WIDEST_ASPECT = 4
VIEWS = ((), (-1,), (-2,), (-2, -1))  # mirrored views make different mistakes, which their mean hides
PENUMBRA = 12
"""How far beyond a mask its shadow may reach, in pixels of the small copy."""

NOTHING_FOUND = "No shadow was found, so nothing changed."
LEFT_ALONE = (
    "A dark patch was left alone: it may be a mark on skin, or an object. If it is a shadow, a mask would remove it."
)


@dataclass(frozen=True)
class ShadowRemoval:
    """A photo without its shadow, and where that lay."""

    pixels: np.ndarray
    """With the input's shape and type."""
    shadow: np.ndarray
    """A boolean (row, column) mask of the shadow that was removed."""
    notes: tuple[str, ...] = ()
    """What the user should know, such as that a dark patch was left alone."""


def restore(inputs: Inputs[Photo], model: Model[GainNetwork], strength: float) -> Restored:
    """One job."""
    result = remove_shadow(inputs.before.pixels, model, inputs.mask, strength)
    return Restored(result.pixels, {MASK: result.shadow}, result.notes)


def remove_shadow(
    pixels: np.ndarray, model: Model[GainNetwork], mask: np.ndarray | None = None, strength: float = 1
) -> ShadowRemoval:
    """`pixels` is (row, column, 1 or 3), uint8 or uint16. The mask may have any size."""
    shape = _small_shape(pixels.shape, model.network.size, model.network.unet.stride)
    small = resized(pixels, shape).astype(np.float32) / np.iinfo(pixels.dtype).max
    if mask is None:
        log_gain, notes = _found_gain(small, model)
    else:
        log_gain, notes = _masked_gain(small, _small_mask(mask, shape), model), ()
    if not log_gain.any():
        return ShadowRemoval(pixels.copy(), np.zeros(pixels.shape[:2], bool), (NOTHING_FOUND, *notes))
    log_gain = follow_edges(log_gain, small, pixels)
    shadow = resized(outline_of(log_gain).astype(np.uint8), pixels.shape)[..., 0] > 0
    return ShadowRemoval(apply_gain(pixels, np.exp(strength * log_gain)), shadow, notes)


def _small_shape(shape: tuple[int, ...], size: int, stride: int) -> tuple[int, int]:
    """About size² pixels, in about the photo's proportions."""
    stretch = math.sqrt(np.clip(shape[0] / shape[1], 1 / WIDEST_ASPECT, WIDEST_ASPECT))
    return max(round(size * stretch / stride), 1) * stride, max(round(size / stretch / stride), 1) * stride


def _small_mask(mask: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    coverage = resized(mask.astype(np.uint8) * np.uint8(255), shape)[..., 0]
    return coverage > coverage.max() // 2


def _found_gain(small: np.ndarray, model: Model[GainNetwork]) -> tuple[np.ndarray, tuple[str, ...]]:
    gains = _log_gains(small, None, model)
    sure, doubtful = judge_patches(small, gains)
    weight = (fading(sure, 1, 4) * ~doubtful)[..., None]
    if sure.any():  # the network judges a shadow's depth better once it is told the outline
        gains = (gains + _log_gains(small, outline_of(gains.mean(0) * weight), model)) / 2
    return gains.mean(0).clip(min=0) * weight, (LEFT_ALONE,) * bool(doubtful.any())


def _masked_gain(small: np.ndarray, mask: np.ndarray, model: Model[GainNetwork]) -> np.ndarray:
    gain = _log_gains(small, mask, model).mean(0)
    patches = cv2.connectedComponents((blur(gain.mean(2), 1) > FAINT).astype(np.uint8))[1]
    chosen = np.isin(patches, patches[mask]) & (patches > 0)
    return gain.clip(min=0) * (fading(chosen, 1, 4) * fading(mask, PENUMBRA / 2, PENUMBRA))[..., None]


@torch.inference_mode()
def _log_gains(small: np.ndarray, mask: np.ndarray | None, model: Model[GainNetwork]) -> np.ndarray:
    """(view, row, column, channel)."""
    rgb = torch.from_numpy(small).to(model.device).permute(2, 0, 1).expand(3, -1, -1)
    condition = shadow_condition(rgb, None if mask is None else torch.from_numpy(mask)[None])
    images, conditions = (torch.stack([plane.flip(view) for view in VIEWS]) for plane in (rgb, condition))
    restored = model.restore(images, conditions)
    gains = torch.stack([to_log(image.flip(view)) - to_log(rgb) for image, view in zip(restored, VIEWS, strict=True)])
    gains = gains if small.shape[2] == 3 else gains.mean(1, keepdim=True)
    return gains.permute(0, 2, 3, 1).contiguous().cpu().numpy()
