"""A CT volume as axial slices of HU, and running a network over a few at a time, so that memory stays small."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import DTypeLike
from torch import Tensor

from eda_cli.errors import EdaError, UnsuitableError
from eda_cli.geometry import Orientation, directions_of, slice_orientation
from eda_cli.image import MASK_CUTOFF, Image, first_volume
from eda_cli.runtime.arrays import memory_order, to_array, to_tensor
from eda_cli.runtime.device import is_out_of_memory
from eda_cli.runtime.threads import side_by_side
from eda_cli.settings import LOWEST_METAL_HU
from eda_cli.tasks.values import could_be_hu, describe_range, lattice, value_sample

AIR_HU = -1000
SATURATED_HU = 3071  # the end of a 12-bit scale
WIDEST_PIXEL = 1.5  # the ratio of a pixel's sides beyond which the slices are a reformat
PIXEL_MM = (0.1, 5.0)

GPU_PIXELS = 32 * 512 * 512
MARGIN = 8

Batch = tuple[np.ndarray, np.ndarray]
"""The indices of some slices, and a result for each."""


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
        raise EdaError(f"the slices of {voxels.shape} could be its first axis or its third; pass the scan's affine")


def axial_axis(image: Image) -> int:
    """The axis across the slices that the scanner acquired, which are the planes that streaks lie in."""
    shape = image.voxels.shape[:3]
    if 1 in shape:
        return shape.index(1)
    if not image.has_geometry and len(set(shape)) == 2:  # the square sides are in plane
        return next(axis for axis in range(3) if shape.count(shape[axis]) == 1)
    axis = int(np.abs(directions_of(image.affine)[2]).argmax())
    narrow, wide = sorted(np.delete(image.spacing, axis))
    if wide > WIDEST_PIXEL * narrow:
        raise UnsuitableError(
            f"its axial pixels are {narrow:.3g} x {wide:.3g} mm, so it is a coronal or sagittal reformat; "
            "give mar the axial series"
        )
    return axis


def pixel_size(image: Image) -> float:
    """In the axial plane, in mm. A size that no patient's scan has, as of a mouse or in metres, counts as 1."""
    size = float(np.delete(image.spacing, axial_axis(image)).mean().round(4))
    return size if PIXEL_MM[0] <= size <= PIXEL_MM[1] else 1.0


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


def in_batches(
    slices: np.ndarray, chosen: np.ndarray, device: torch.device, work: Callable[[np.ndarray, Tensor], Tensor]
) -> Iterator[Batch]:
    """What `work` makes of the indices and the values of the chosen slices, laid out in memory as they are."""
    turn = _stored_as(slices)

    @torch.inference_mode()
    def run(indices: np.ndarray) -> Batch:
        result = work(indices, gather(slices, indices, device).float())
        return indices, turn.view(to_array(turn.inverse().apply(result[:, 0])))

    if device.type == "cpu":
        return side_by_side(run, list(chosen[:, None]))
    return _while_they_fit(run, chosen, max(GPU_PIXELS // slices[0].size, 1))


def gather(slices: np.ndarray, indices: np.ndarray, device: torch.device) -> Tensor:
    """As (slice, 1, row, column). They travel as they are stored, because the device turns them faster."""
    turn = _stored_as(slices)
    stored = turn.inverse().view(slices)
    return turn.apply(to_tensor([stored[index] for index in indices], device, travelling_type(slices)))[:, None]


def travelling_type(slices: np.ndarray) -> torch.dtype:
    return {"bool": torch.bool, "int16": torch.int16}.get(slices.dtype.name, torch.float32)


def padded(run: Callable[..., Tensor], stride: int, *planes: Tensor) -> Tensor:
    """`run` on planes continued past their borders to a multiple of `stride`. Zeros there would leave marks."""
    rows, columns = planes[0].shape[-2:]
    bottom, right = (MARGIN + -(side + 2 * MARGIN) % stride for side in (rows, columns))
    result = run(*(F.pad(plane, (MARGIN, right, MARGIN, bottom), mode="replicate") for plane in planes))
    return result[..., MARGIN : MARGIN + rows, MARGIN : MARGIN + columns]


def _stored_as(slices: np.ndarray) -> Orientation:
    """From the slices' layout in memory to their rows and columns."""
    order = (0, *(axis + 1 for axis in memory_order(slices[0])))
    return Orientation(order, tuple(axis for axis in (1, 2) if slices.strides[order[axis]] < 0))


def _while_they_fit(run: Callable[[np.ndarray], Batch], chosen: np.ndarray, size: int) -> Iterator[Batch]:
    while len(chosen):
        try:
            batch = run(chosen[:size])
        except RuntimeError as error:
            size = min(size, len(chosen)) // 2
            if not size or not is_out_of_memory(error):
                raise
            continue
        yield batch
        chosen = chosen[size:]
