"""What a reviewer gets of a restored CT without a truth: figures, flags and slices."""

from dataclasses import replace

import numpy as np

from eda_cli.geometry import slice_orientation
from eda_cli.image import Image, first_volume
from eda_cli.tasks.mar.slices import axial_axis
from eda_cli.tasks.scores import Cut, View, aspect, cut, diverging, error_tile, grey, most_changed
from eda_cli.tasks.task import UNFAMILIAR, Assessment

SOFT_TISSUE = (40, 400)  # level and width
SHOWN_CHANGE_HU = 200
LARGE_CHANGE_HU = 100
PATCH_MM, FAR_MM = 5, 20
TRAINED_PIXELS_MM = (0.3, 4)


def assess(image: Image, after: np.ndarray, metal: np.ndarray, has_doubts: bool = False) -> Assessment:
    """Over the slices with metal. The far change is the largest of a 5 mm patch that lies 20 mm or more from it."""
    plane = slice_orientation(image.affine, axial_axis(image))
    indices = np.flatnonzero(plane.view(metal).any((1, 2))).tolist()
    pixel_mm = [image.spacing[axis] for axis in plane.order[1:]]
    patch = [max(round(PATCH_MM / size), 1) for size in pixel_mm]
    mean = far = voxels = 0.0
    for index in indices:
        from scipy import ndimage

        change, mask = _change(cut(plane, image.voxels, index), cut(plane, after, index)), cut(plane, metal, index)
        distance = ndimage.distance_transform_edt(_patch_sums(mask, patch) == 0, np.multiply(patch, pixel_mm))
        shifts = np.abs(_patch_sums(change, patch))[distance >= FAR_MM + PATCH_MM] / np.prod(patch)
        mean, far, voxels = max(mean, np.abs(change).mean()), shifts.max(initial=far), voxels + np.count_nonzero(mask)
    figures = {
        "largest_slice_change_hu": mean,
        "largest_far_change_hu": far,
        "slices_restored": len(indices),
        "metal_volume_ml": voxels * abs(np.linalg.det(image.affine[:3, :3])) / 1000,
    }
    is_familiar = not indices or TRAINED_PIXELS_MM[0] <= np.mean(pixel_mm) <= TRAINED_PIXELS_MM[1]
    flags = ("possible_metal",) * has_doubts + ("large_change",) * bool(mean > LARGE_CHANGE_HU)
    return Assessment(figures, flags + (UNFAMILIAR,) * (not is_familiar))


def with_stated_axes(scan: Image) -> Image:
    """A scan without geometry gets an affine whose z runs across its slices."""
    if scan.has_geometry:
        return scan
    return replace(scan, affine=np.eye(4)[[*np.roll(range(3), 2 - axial_axis(scan)), 3]])


def view(image: Image, after: np.ndarray, metal: np.ndarray | None, error: np.ndarray | None = None) -> View:
    """Before and after in a soft-tissue window, the change, and the metal."""
    plane = slice_orientation(image.affine, axial_axis(image))
    before, after = (plane.view(first_volume(voxels)) for voxels in (image.voxels, after))
    level, width = SOFT_TISSUE

    def shown(index: int) -> Cut:
        change = _change(before[index], after[index])
        # A finished job that is skipped has no mask at hand, but its metal is what stayed the same.
        mask = (before[index] > 1500) & (change == 0) & change.any() if metal is None else cut(plane, metal, index)
        tiles = [
            (f"{name}, level {level} width {width}", grey(hu[index], level - width / 2, level + width / 2))
            for name, hu in (("before", before), ("after", after))
        ]
        tiles += [(f"change, ±{SHOWN_CHANGE_HU} HU", diverging(change, SHOWN_CHANGE_HU)), ("metal", grey(mask, 0, 1))]
        tiles += [] if error is None else [error_tile(cut(plane, error, index), 100, "HU")]
        return Cut(f"slice {index + 1} of {len(before)}", tiles)

    changes = np.array([np.abs(_change(*pair)).mean() for pair in zip(before, after, strict=True)])
    if not changes.any():  # any metal that was missed is in the densest slices
        changes = np.array([np.nan_to_num(hu).max().clip(min=0) for hu in before], float)
    return View(list(map(shown, most_changed(changes))), aspect(plane, image))


def _change(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return np.nan_to_num(np.subtract(after, before, dtype=np.float32))


def _patch_sums(plane: np.ndarray, patch: list[int]) -> np.ndarray:
    for axis, side in enumerate(patch):
        plane = np.add.reduceat(plane, np.arange(0, plane.shape[axis], side), axis, np.float32)
    return plane
