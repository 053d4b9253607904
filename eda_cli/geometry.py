"""Voxel grids: comparing and describing them, and standard orders for their axes."""

from dataclasses import dataclass
from itertools import permutations, product
from typing import TYPE_CHECKING

import numpy as np

from eda_cli.errors import EdaError
from eda_cli.image import Image

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
"""DICOM and ITK count towards left and posterior, NIfTI towards right and anterior. It is its own inverse."""

GRID_TOLERANCE = 0.25
"""In voxels: above what rounding a header does, below the half-voxel shift of a resampled image."""

if TYPE_CHECKING:
    from torch import Tensor


def aligned(image: Image, name: str, like: Image, like_name: str, *, pad: bool = False) -> np.ndarray:
    """The voxels of the 3-D `image`, in the axis order and directions of `like`. Another grid is refused.

    With `pad`, the image may be a box within that grid, and the rest is zero.
    """
    shape = like.voxels.shape[:3]
    voxels = onto_grid(image.voxels, image.affine, shape, like.affine, pad=pad)
    if voxels is None:
        raise EdaError(
            f"{name} is on another grid: it has {describe_grid(image.voxels.shape, image.affine)}, "
            f"and {like_name} has {describe_grid(shape, like.affine)}; resample it onto {like_name}"
        )
    return voxels


def onto_grid(
    values: np.ndarray, affine: np.ndarray, shape: tuple[int, ...], target: np.ndarray, *, pad: bool = False
) -> np.ndarray | None:
    """3-D `values`, transposed, flipped and perhaps padded onto the grid (`shape`, `target`); else None."""
    to_target = np.linalg.inv(target) @ affine
    for order, flips in product(permutations(range(3)), product((False, True), repeat=3)):
        sides = np.array(values.shape)[list(order)]
        if (sides > shape).any() or not (pad or (sides == shape).all()):
            continue
        corners = np.array(list(product((0, 1), repeat=3))) * (sides - 1)
        own_corners = np.where(flips, sides - 1 - corners, corners)[:, np.argsort(order)]
        landed = own_corners @ to_target[:3, :3].T + to_target[:3, 3]
        before = np.rint(landed[0]).astype(int)
        after = np.array(shape) - sides - before
        if np.abs(landed - before - corners).max() > GRID_TOLERANCE or min(*before, *after) < 0:
            continue
        turned = np.flip(values.transpose(order), tuple(np.flatnonzero(flips)))
        if (sides == shape).all():
            return turned
        # An array that was resized or cropped, and then saved with the scan's header, starts in the scan's corner.
        is_misplaced = np.count_nonzero(after) > 1 and not np.rint(to_target[:3, 3]).any()
        return None if is_misplaced else np.pad(turned, list(zip(before, after, strict=True)))
    return None


def is_invertible(affine: np.ndarray) -> bool:
    """Whether a 4x4 affine is finite and spans three dimensions."""
    return bool(np.isfinite(affine).all() and np.linalg.matrix_rank(affine[:3, :3]) == 3)


def spacing_of(affine: np.ndarray) -> np.ndarray:
    """In mm, along each of the three voxel axes."""
    return np.linalg.norm(affine[:3, :3], axis=0)


def directions_of(affine: np.ndarray) -> np.ndarray:
    """The unit vector of each voxel axis, as columns."""
    return affine[:3, :3] / spacing_of(affine)


def is_sheared(affine: np.ndarray) -> bool:
    """Whether the voxel axes are not at right angles."""
    directions = directions_of(affine)
    return not np.allclose(directions.T @ directions, np.eye(3), atol=1e-3)


def axis_codes(affine: np.ndarray) -> str:
    """Where each voxel axis mostly points, such as "LPS"."""
    codes = ""
    for direction in directions_of(affine).T:
        axis = int(np.abs(direction).argmax())
        codes += ("RAS" if direction[axis] > 0 else "LPI")[axis]
    return codes


def describe_grid(shape: tuple[int, ...], affine: np.ndarray) -> str:
    """Size, spacing and place, for a message."""
    size = "x".join(map(str, shape))
    spacing = "x".join(f"{step:.4g}" for step in spacing_of(affine))
    origin = ", ".join(f"{value + 0:.2f}" for value in affine[:3, 3])
    tilt = np.degrees(np.arccos(np.abs(directions_of(affine)).max(axis=0).min().clip(max=1)))
    oblique = f" ({tilt:.1f} degrees oblique)" if tilt >= 0.05 else ""
    return f"{size} voxels of {spacing} mm, {axis_codes(affine)}{oblique}, origin ({origin})"


@dataclass(frozen=True)
class Orientation:
    order: tuple[int, ...]
    flips: tuple[int, ...]

    def view(self, voxels: np.ndarray) -> np.ndarray:
        """A fourth axis stays last."""
        return np.flip(voxels, self.flips).transpose(*self.order, *range(3, voxels.ndim))

    def inverse(self) -> "Orientation":
        return Orientation(tuple(np.argsort(self.order).tolist()), tuple(map(self.order.index, self.flips)))

    def apply(self, volume: "Tensor") -> "Tensor":
        return self._turned(volume).contiguous()

    def undo(self, volume: "Tensor") -> "Tensor":
        return self.inverse()._turned(volume)

    def _turned(self, volume: "Tensor") -> "Tensor":
        return (volume.flip(self.flips) if self.flips else volume).permute(self.order)


def standard_orientation(shape: tuple[int, ...], affine: np.ndarray) -> Orientation:
    """The shortest axis first, as in training; then from superior to right; each pointing the way that RAS does."""
    directions = directions_of(affine).T
    order = sorted(range(3), key=lambda axis: (shape[axis], *np.abs(directions[axis]).round(3)))
    return Orientation(tuple(order), tuple(axis for axis, code in enumerate(axis_codes(affine)) if code in "LPI"))


def slice_orientation(affine: np.ndarray, across: int) -> Orientation:
    """As (slice, row, column), turned the way that radiologists look at it."""
    codes, sideways = axis_codes(affine), np.abs(directions_of(affine)[0])
    column, row = sorted({0, 1, 2} - {across}, key=lambda axis: ("RLAPSI".index(codes[axis]) // 2, -sideways[axis]))
    return Orientation((across, row, column), tuple(axis for axis in (row, column) if codes[axis] in "RAS"))
