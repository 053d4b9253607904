"""Reading a CT volume as axial slices of HU."""

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor

from eda_cli.errors import EdaError, UnsuitableError
from eda_cli.geometry import directions_of
from eda_cli.image import MASK_CUTOFF, Image, first_volume
from eda_cli.settings import LOWEST_METAL_HU
from eda_cli.tasks.orientation import slice_orientation
from eda_cli.tasks.transfer import memory_order
from eda_cli.tasks.values import could_be_hu, describe_range, lattice, value_sample

AIR_HU = -1000
WIDEST_PIXEL = 1.5  # the ratio of a pixel's sides beyond which the slices are a reformat


def check_is_hu(voxels: np.ndarray) -> None:
    if not could_be_hu(value_sample(voxels)):
        raise UnsuitableError(
            f"this is not a CT scan in HU ({describe_range(voxels)}; air is near -1000 and water 0); "
            "rescale it to HU, or for a PNG give --window LEVEL WIDTH"
        )


def check_is_metal_mask(mask: np.ndarray, voxels: np.ndarray) -> None:
    """Read as a mask, a CT scan marks all that is denser than water."""
    hu = lattice(first_volume(voxels))
    marked = lattice(mask)[(hu > MASK_CUTOFF) & (hu < LOWEST_METAL_HU)]
    if marked.size and marked.mean() > 0.5:
        raise EdaError(
            f"the metal mask marks {marked.mean():.0%} of the soft tissue, as a CT scan or a body mask would; "
            "give a mask of the metal alone, or leave it out"
        )


def check_shape_shows_slices(voxels: np.ndarray) -> None:
    """For a bare array. SimpleITK and pydicom put the slices first, and nibabel puts them last."""
    sides = voxels.shape[:3]
    if len(set(sides)) == 3 and 1 < sides[0] == min(sides):
        check_is_hu(voxels)  # which would be the likelier cause
        raise EdaError(f"the slices of {voxels.shape} could be its first axis or its third; pass the scan's affine")


def axial_axis(image: Image) -> int:
    """The axis across the slices that the scanner acquired, which are the planes that streaks lie in."""
    shape = image.voxels.shape[:3]
    if 1 in shape:
        return shape.index(1)
    if np.array_equal(image.affine, np.eye(4)) and len(set(shape)) == 2:  # no geometry: the square sides are in plane
        return next(axis for axis in range(3) if shape.count(shape[axis]) == 1)
    axis = int(np.abs(directions_of(image.affine)[2]).argmax())
    narrow, wide = sorted(np.delete(image.spacing, axis))
    if wide > WIDEST_PIXEL * narrow:
        raise UnsuitableError(
            f"its axial pixels are {narrow:.3g} x {wide:.3g} mm, so it is a coronal or sagittal reformat; "
            "give mar the axial series"
        )
    return axis


def as_slices(voxels: np.ndarray, image: Image) -> np.ndarray:
    """A view of an array on the image's grid, as (volume, slice, row, column), the same for any storage order."""
    turn = slice_orientation(image.affine, axial_axis(image))
    return np.moveaxis(turn.view(voxels if voxels.ndim == 4 else voxels[..., None]), 3, 0)


def slicewise_zeros(image: Image, dtype: DTypeLike) -> np.ndarray:
    """Shaped like the image, with each slice in one piece of memory."""
    across = axial_axis(image)
    order = sorted(memory_order(image.voxels), key=lambda axis: (axis != 3, axis != across))
    return np.zeros([image.voxels.shape[axis] for axis in order], dtype).transpose(np.argsort(order))


def outside_view(hu: Tensor, declared: tuple[float, float] | None) -> Tensor:
    """Where slices hold no measurement: around the field of view, and wherever the file says so.

    The field of view is convex, so padding lies beyond the outermost pixel denser than air in both its row and its
    column. That does not depend on the padding's value, and never follows a black streak into the body.
    """
    missing = ~hu.isfinite()
    if declared:
        missing |= (hu >= min(declared)) & (hu <= max(declared))
    corners = hu[..., [0, 0, -1, -1], [0, -1, 0, -1]][..., None]
    filler = corners[..., :1, :].masked_fill((corners != corners[..., :1, :]).any(-2, keepdim=True), AIR_HU)
    dense = (hu > AIR_HU) & (hu != filler) & ~missing  # resampling tools pad with 0, which is water
    return missing | _beyond_ends(dense, -1) & _beyond_ends(dense, -2)


def _beyond_ends(dense: Tensor, axis: int) -> Tensor:
    seen = dense.cumsum(axis, dtype=torch.int32)
    return ~dense & ((seen == 0) | (seen == seen.narrow(axis, -1, 1)))
