"""Shadow removal: estimate a gain on a small copy, and apply it to the photo's own pixels."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
import torch

from eda_cli.image import Photo
from eda_cli.runtime.model import Model
from eda_cli.tasks.shadow.gain_map import apply_gain, follow_edges, resized
from eda_cli.tasks.shadow.network import GainNetwork, shadow_condition, to_log
from eda_cli.tasks.task import MASK, Inputs, Restored

WIDEST_ASPECT = 4
VIEWS = ((), (-1,), (-2,), (-2, -1))  # mirrored views make different mistakes, which their mean hides
NOTICEABLE = 0.5  # of the deepest gain nearby

FAINT = 0.04
"""A log gain below this is the network's noise."""
DEEP, LEAST_AREA = 0.16, 0.003
"""Without a mask, a shadow is this deep in every view, over this share of the picture."""
PENUMBRA = 12
"""How far beyond a mask its shadow may reach, in pixels of the small copy."""


@dataclass(frozen=True)
class ShadowRemoval:
    """A photo without its shadow, and where that lay."""

    pixels: np.ndarray
    """With the input's shape and type."""
    shadow: np.ndarray
    """A boolean (row, column) mask of the shadow that was removed."""


def restore(inputs: Inputs[Photo], model: Model[GainNetwork], strength: float) -> Restored:
    """One job."""
    result = remove_shadow(inputs.before.pixels, model, inputs.mask, strength)
    notes = () if result.shadow.any() else ("No shadow was found, so nothing changed.",)
    return Restored(result.pixels, {MASK: result.shadow}, notes)


def remove_shadow(
    pixels: np.ndarray, model: Model[GainNetwork], mask: np.ndarray | None = None, strength: float = 1
) -> ShadowRemoval:
    """`pixels` is (row, column, 1 or 3), uint8 or uint16. The mask may have any size."""
    shape = _small_shape(pixels.shape, model.network.size, model.network.unet.stride)
    small = resized(pixels, shape).astype(np.float32) / np.iinfo(pixels.dtype).max
    small_mask = None if mask is None else _small_mask(mask, shape)
    log_gain = _small_log_gain(small, small_mask, model)
    if not log_gain.any():
        return ShadowRemoval(pixels.copy(), np.zeros(pixels.shape[:2], bool))
    log_gain = follow_edges(log_gain, small, pixels)
    return ShadowRemoval(apply_gain(pixels, np.exp(strength * log_gain)), _shadow_mask(log_gain, pixels.shape))


def _small_shape(shape: tuple[int, ...], size: int, stride: int) -> tuple[int, int]:
    """About size² pixels, in about the photo's proportions."""
    stretch = math.sqrt(np.clip(shape[0] / shape[1], 1 / WIDEST_ASPECT, WIDEST_ASPECT))
    return max(round(size * stretch / stride), 1) * stride, max(round(size / stretch / stride), 1) * stride


def _small_mask(mask: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    coverage = resized(mask.astype(np.uint8) * np.uint8(255), shape)[..., 0]
    return coverage > coverage.max() // 2


def _small_log_gain(small: np.ndarray, mask: np.ndarray | None, model: Model[GainNetwork]) -> np.ndarray:
    gains = _log_gains(small, mask, model)
    weight = shadow_weight(gains.mean(3), mask)[..., None]
    if mask is None and weight.any():  # the network judges a shadow's depth better once it is told the outline
        outline = _shadow_mask(gains.mean(0) * weight, small.shape)
        gains = (gains + _log_gains(small, outline, model)) / 2
    return gains.mean(0).clip(min=0) * weight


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


def _shadow_mask(log_gain: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    depth = log_gain[..., log_gain.shape[2] // 2]
    deepest = cv2.dilate(resized(depth, (64, 64)), np.ones((7, 7), np.uint8))
    inside = depth > NOTICEABLE * resized(deepest, depth.shape)[..., 0].clip(min=0.1)
    return resized(inside.astype(np.uint8), shape)[..., 0] > 0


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
