"""The Python API for one image: an array in memory, or a file."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from eda_cli.errors import EdaError
from eda_cli.geometry import is_invertible
from eda_cli.image import MASK_CUTOFF, Image
from eda_cli.jobs.computing import compute
from eda_cli.jobs.job import AnyPath, Outcome
from eda_cli.jobs.loading import check_mask_aspect
from eda_cli.jobs.naming import job_for_one
from eda_cli.jobs.running import Runner
from eda_cli.settings import DEFAULTS, Settings, Task, check_task
from eda_cli.tasks.bfc import BiasCorrection, correct_bias
from eda_cli.tasks.ct_slices import check_shape_shows_slices
from eda_cli.tasks.engine import running
from eda_cli.tasks.mar import MetalReduction, reduce_metal
from eda_cli.tasks.orientation import affine_from_content

if TYPE_CHECKING:
    from eda_cli.tasks.shadow import ShadowRemoval


def bfc(
    voxels: ArrayLike, affine: ArrayLike | None = None, *, mask: ArrayLike | None = None, settings: Settings = DEFAULTS
) -> BiasCorrection:
    """Correct the bias field of a 2-D slice, a 3-D volume, or a 4-D series with its volumes last."""
    image, shape = _as_image(voxels, affine), np.shape(voxels)
    inside = _as_mask(mask, shape)
    if affine is None:
        image = Image(image.voxels, affine_from_content(image.voxels if inside is None else inside))
    with running("bfc", settings) as model:
        result = correct_bias(image, model, inside)
    return BiasCorrection(result.voxels.reshape(shape), result.field.reshape(shape[:3]))


def mar(
    hu: ArrayLike,
    affine: ArrayLike | None = None,
    *,
    metal_mask: ArrayLike | None = None,
    settings: Settings = DEFAULTS,
) -> MetalReduction:
    """Reduce the metal artifacts of a CT slice or volume in HU. The affine says which axis is the table's."""
    image, shape = _as_image(hu, affine), np.shape(hu)
    if affine is None:
        check_shape_shows_slices(image.voxels)
    with running("mar", settings) as model:
        result = reduce_metal(image, model, _as_mask(metal_mask, shape), settings.threshold)
    return MetalReduction(result.voxels.reshape(shape), result.metal.reshape(shape), result.restored_slices)


def shadow(pixels: ArrayLike, *, mask: ArrayLike | None = None, settings: Settings = DEFAULTS) -> "ShadowRemoval":
    """Remove cast shadows from a grey, RGB or RGBA photo of uint8 or uint16. The mask may have another size."""
    from eda_cli.tasks.shadow import ShadowRemoval, remove_shadow

    photo = np.atleast_3d(pixels)
    if photo.dtype not in (np.uint8, np.uint16) or photo.ndim != 3 or photo.shape[2] > 4 or not photo.size:
        raise EdaError(f"a photo is (row, column[, channel]) of uint8 or uint16, got {photo.shape} of {photo.dtype}")
    inside = None if mask is None else np.asarray(mask) > MASK_CUTOFF
    if inside is not None:
        if inside.ndim != 2 or not inside.size:
            raise EdaError(f"a photo's mask is (row, column), got {inside.shape}")
        check_mask_aspect(inside, photo)
    colours, alpha = np.split(photo, [3 if photo.shape[2] > 2 else 1], axis=2)
    with running("shadow", settings) as model:
        result = remove_shadow(np.ascontiguousarray(colours), model, inside, settings.strength)
    restored = np.concatenate([result.pixels, alpha], 2) if alpha.size else result.pixels
    return ShadowRemoval(restored.reshape(np.shape(pixels)), result.shadow)


def restore_file(
    task: Task,
    input: AnyPath,
    output: AnyPath,
    *,
    mask: AnyPath | None = None,
    side_output: AnyPath | None = None,
    series: str | int | None = None,
    overwrite: bool = False,
    settings: Settings = DEFAULTS,
) -> Outcome:
    """What `eda TASK INPUT -o OUTPUT` does for one image. `side_output` is `--field` or `--save-mask`."""
    check_task(task)
    mask_path, side_path = (None if path is None else Path(path) for path in (mask, side_output))
    job = job_for_one(
        task, Path(input), Path(output), mask_path, side_path, None if series is None else str(series), settings
    )
    return Runner(settings, overwrite).run(job, lambda job, inputs: compute(task, inputs, settings))


def _as_image(voxels: ArrayLike, affine: ArrayLike | None) -> Image:
    array, matrix = np.asarray(voxels), np.eye(4) if affine is None else np.asarray(affine, dtype=float)
    if array.dtype.kind not in "iuf" or array.ndim not in (2, 3, 4) or not array.size:
        raise EdaError(f"a scan is a real array with 2, 3 or 4 axes, got {array.shape} of {array.dtype}")
    if matrix.shape != (4, 4) or not is_invertible(matrix):
        raise EdaError(f"an affine is an invertible 4x4 matrix, got {matrix.tolist()}")
    return Image(np.atleast_3d(array), matrix)


def _as_mask(mask: ArrayLike | None, shape: tuple[int, ...]) -> np.ndarray | None:
    if mask is None:
        return None
    if np.shape(mask) != shape[:3]:
        raise EdaError(f"the mask must have the scan's shape {shape[:3]}, got {np.shape(mask)}")
    return np.atleast_3d(np.asarray(mask) > MASK_CUTOFF)
