"""What the tasks' scores and views share: PSNR and SSIM, colour scales, and cuts through a scan."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from eda_cli.geometry import Orientation, directions_of, slice_orientation
from eda_cli.image import Image, first_volume

SSIM_WINDOW = 7
MOST_CUTS = 4

Scores = dict[str, float]
BLUE, RED = np.array([33, 102, 172]), np.array([178, 24, 43])

Tile = tuple[str, np.ndarray]
"""A caption, and (row, column) or (row, column, 3) uint8."""


def methods_of(before: np.ndarray | None, result: np.ndarray) -> dict[str, np.ndarray]:
    """The values to score, by the name of their row."""
    return ({} if before is None else {"input": before}) | {"result": result}


def psnr(result: np.ndarray, truth: np.ndarray, data_range: float) -> float:
    """In dB."""
    error = float(np.mean(np.square(result - truth), dtype=np.float64))
    return float(10 * np.log10(data_range**2 / error)) if error else float("inf")


def ssim_map(result: np.ndarray, truth: np.ndarray, data_range: float, axes: tuple[int, ...]) -> np.ndarray:
    """Wang et al. 2004 at each voxel, in a uniform window along those of `axes` that are long enough."""
    from scipy import ndimage

    axes = tuple(axis for axis in axes if truth.shape[axis] >= SSIM_WINDOW)
    count = SSIM_WINDOW ** len(axes)

    def mean(values: np.ndarray) -> np.ndarray:
        return ndimage.uniform_filter(values, SSIM_WINDOW, axes=axes)

    x, y, unbiased = result / data_range, truth / data_range, count / max(count - 1, 1)
    mean_x, mean_y = mean(x), mean(y)
    squares, product = mean_x**2 + mean_y**2, mean_x * mean_y
    variances, covariance = unbiased * (mean(x * x + y * y) - squares), unbiased * (mean(x * y) - product)
    return (2 * product + 0.01**2) * (2 * covariance + 0.03**2) / ((squares + 0.01**2) * (variances + 0.03**2))


def grey(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """As uint8: black at `low`, white at `high`."""
    share = np.nan_to_num((values.astype(np.float32) - low) / (high - low or 1))
    return (255 * share.clip(0, 1)).round().astype(np.uint8)


def diverging(values: np.ndarray, limit: float) -> np.ndarray:
    """Blue at −limit, white at 0, red at +limit."""
    share = np.nan_to_num(values / limit).clip(-1, 1)[..., None]
    return (255 + np.abs(share) * (np.where(share < 0, BLUE, RED) - 255)).astype(np.uint8)


class Cut(NamedTuple):
    """One slice as a report shows it. The first two tiles are before and after, in one window."""

    title: str
    tiles: list[Tile]


@dataclass(frozen=True)
class View:
    """What a report shows of one result."""

    cuts: list[Cut]
    """The most changed comes first."""
    pixel_aspect: float = 1


@dataclass(frozen=True)
class Shown:
    """One measure of a phantom before and after, for the demo."""

    measure: str
    before: float
    after: float
    view: View


def plane_of(image: Image) -> Orientation:
    """The acquired plane of thick slices, and otherwise the axial one."""
    directions, shape, spacing = directions_of(image.affine), image.voxels.shape[:3], image.spacing
    across = int(np.abs(directions[2]).argmax())
    if min(shape) == 1:
        across = shape.index(1)
    elif max(spacing) > 1.5 * sorted(spacing)[1]:
        across = spacing.index(max(spacing))
    return slice_orientation(image.affine, across)


def cut(plane: Orientation, voxels: np.ndarray, index: int) -> np.ndarray:
    """One slice of the first volume, as (row, column)."""
    return plane.view(first_volume(voxels))[index]


def aspect(plane: Orientation, image: Image) -> float:
    """A pixel's height over its width."""
    return image.spacing[plane.order[1]] / image.spacing[plane.order[2]]


def most_changed(changes: np.ndarray) -> list[int]:
    """A few slices in falling order of their change, spread over those that changed. Without any, the middle one."""
    left, chosen = changes.astype(float), list[int]()
    gap = np.count_nonzero(left) // (2 * MOST_CUTS)
    while left.any() and len(chosen) < MOST_CUTS:
        chosen.append(int(left.argmax()))
        left[max(chosen[-1] - gap, 0) : chosen[-1] + gap + 1] = 0
    return chosen or [len(changes) // 2]


def error_tile(error: np.ndarray, limit: float, unit: str) -> Tile:
    """A slice of an uncertainty map: white at 0, and red from `limit` up."""
    return f"expected error, up to {limit:g} {unit}", diverging(error, limit)
