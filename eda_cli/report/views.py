"""What to show of each task's result: tiles, a few figures, and reasons to look closer."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from eda_cli.geometry import directions_of
from eda_cli.image import Image, first_volume
from eda_cli.report.drawing import Tile, diverging, grey
from eda_cli.tasks.orientation import Orientation, slice_orientation

CT_WINDOW = (-360, 440)
CT_CHANGE = 200
PHOTO_SIDE = 800


@dataclass
class View:
    tiles: list[Tile]
    figures: dict[str, float]
    """The first says how much was changed."""
    doubts: list[str] = field(default_factory=list)
    pixel_aspect: float = 1


def bfc_view(image: Image, after: np.ndarray, mask: np.ndarray | None) -> View:
    before, after, plane = first_volume(image.voxels), first_volume(after), _plane_of(image)
    sparse = tuple(slice(None, None, 1 + side // 64) for side in before.shape)
    values = np.nan_to_num(after[sparse].astype(np.float32)).clip(min=0)
    white = float(np.quantile(values[values > 0], 0.99)) if values.any() else 1
    level = 0.15 * white
    gains = _log_ratio(before[sparse], after[sparse])[values > level]
    low, high = np.exp(np.nanquantile(gains, [0.02, 0.98])) if gains.size else (1, 1)
    spread = 100 * float(np.nanstd(gains)) if gains.size else 0
    areas = np.moveaxis(values > level, plane.order[0], 0).sum((1, 2)) + 1e-9
    index = round(np.average(np.arange(len(areas)), weights=areas) * (1 + before.shape[plane.order[0]] // 64))
    first, second = _cut(plane, before, index), _cut(plane, after, index)
    limit = max(abs(np.log(low)), abs(np.log(high)), 0.05)
    tiles = [
        ("before", grey(first, 0, 1.1 * white)),
        ("after", grey(second, 0, 1.1 * white)),
        (f"field, {np.exp(-limit):.2f} to {np.exp(limit):.2f}", diverging(_log_ratio(first, second), limit)),
        ("foreground", grey(second > level, 0, 1)) if mask is None else ("mask", grey(_cut(plane, mask, index), 0, 1)),
    ]
    figures = {"field spread (%)": spread, "lowest gain": float(low), "highest gain": float(high)}
    return View(tiles, figures, ["The field is very strong."] * (spread > 50), _aspect(plane, image))


def mar_view(image: Image, after: np.ndarray, metal: np.ndarray | None) -> View:
    plane = _plane_of(image)
    count = image.voxels.shape[plane.order[0]]
    changes = np.array([np.abs(_difference(plane, image.voxels, after, k)).mean() for k in range(count)])
    index = int(changes.argmax()) if changes.any() else count // 2
    first, change = _cut(plane, image.voxels, index), _difference(plane, image.voxels, after, index)
    # A finished job that is skipped has no mask at hand, but its metal is what stayed the same.
    shown = (first > 1500) & (change == 0) & change.any() if metal is None else _cut(plane, metal, index)
    tiles = [
        (f"before, slice {index + 1} of {count}", grey(first, *CT_WINDOW)),
        ("after, level 40 width 800", grey(_cut(plane, after, index), *CT_WINDOW)),
        (f"change, ±{CT_CHANGE} HU", diverging(change, CT_CHANGE)),
        ("metal", grey(shown, 0, 1)),
    ]
    figures: dict[str, Any] = {
        "mean change in this slice (HU)": float(changes[index]),
        "slices changed": np.count_nonzero(changes),
    }
    figures["metal in this slice (pixels)"] = np.count_nonzero(shown)
    doubts = ["Nothing was changed."] * (not changes.any()) + ["The change is very large."] * int(changes[index] > 100)
    return View(tiles, figures, doubts, _aspect(plane, image))


def shadow_view(before: np.ndarray, after: np.ndarray, mask: np.ndarray | None) -> View:
    step = -(-max(before.shape[:2]) // PHOTO_SIDE)
    first, second = (grey(pixels[::step, ::step], 0, np.iinfo(pixels.dtype).max) for pixels in (before, after))
    gain = np.log((second.mean(2) + 5) / (first.mean(2) + 5))
    shown = gain > 0.1 if mask is None or mask.shape != before.shape[:2] else mask[::step, ::step]
    tiles = [
        ("before", first.repeat(3 // first.shape[2], 2)),
        ("after", second.repeat(3 // second.shape[2], 2)),
        ("gain, up to 4", diverging(gain, np.log(4))),
        ("shadow", grey(shown, 0, 1)),
    ]
    share, peak = 100 * float((gain > 0.1).mean()), float(np.exp(np.quantile(gain, 0.999)))
    doubts = ["Nothing was changed."] * (share == 0) + ["Most of the photo was brightened."] * (share > 70)
    return View(tiles, {"area brightened (%)": share, "highest gain": peak}, doubts)


def _plane_of(image: Image) -> Orientation:
    """The acquired plane of thick slices, and otherwise the axial one."""
    directions, shape, spacing = directions_of(image.affine), image.voxels.shape[:3], image.spacing
    across = int(np.abs(directions[2]).argmax())
    if min(shape) == 1:
        across = shape.index(1)
    elif max(spacing) > 1.5 * sorted(spacing)[1]:
        across = spacing.index(max(spacing))
    return slice_orientation(image.affine, across)


def _cut(plane: Orientation, voxels: np.ndarray, index: int) -> np.ndarray:
    return plane.view(first_volume(voxels))[index]


def _aspect(plane: Orientation, image: Image) -> float:
    return image.spacing[plane.order[1]] / image.spacing[plane.order[2]]


def _difference(plane: Orientation, before: np.ndarray, after: np.ndarray, index: int) -> np.ndarray:
    return np.nan_to_num(np.subtract(_cut(plane, after, index), _cut(plane, before, index), dtype=np.float32))


def _log_ratio(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        return np.where(after != 0, np.log(before / after), np.nan)
