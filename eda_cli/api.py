"""The public functions: an array in memory, a file, or a batch."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, closing
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from eda_cli.errors import EdaError
from eda_cli.geometry import is_invertible
from eda_cli.image import MASK_CUTOFF, Image, Photo, check_mask_aspect, volume_at
from eda_cli.jobs.executors import run_plan
from eda_cli.jobs.job import AnyPath, Outcome, Request
from eda_cli.jobs.pipeline import Runner, compute
from eda_cli.jobs.plan import job_for_one, plan_paths
from eda_cli.settings import DEFAULTS, Settings, as_path
from eda_cli.tasks import TASKS, task_named
from eda_cli.tasks.bfc import FIELD
from eda_cli.tasks.task import AUTO, MASK, UNCERTAINTY, Inputs, Restored

if TYPE_CHECKING:
    from eda_cli.runtime.model import Model
    from eda_cli.tasks.bfc.restore import BiasCorrection
    from eda_cli.tasks.mar.restore import MetalReduction
    from eda_cli.tasks.shadow.restore import ShadowRemoval


def bfc(
    voxels: ArrayLike,
    affine: ArrayLike | None = None,
    *,
    mask: ArrayLike | None = None,
    field_from: ArrayLike | None = None,
    apply_field: ArrayLike | None = None,
    uncertainty: bool = False,
    settings: Settings = DEFAULTS,
) -> "BiasCorrection":
    """Correct the bias field of a 2-D slice, a 3-D volume, or a 4-D series with its volumes last.

    `field_from` is another scan to fit the field to, and `apply_field` a field to divide by. Both lie on this grid.
    """
    from eda_cli.tasks.bfc import sharing
    from eda_cli.tasks.bfc.framing import affine_from_content

    image, shape = _as_image(voxels, affine), np.shape(voxels)
    inside, given = _as_mask(mask, shape), apply_field if field_from is None else field_from
    other = image if given is None else _as_image(given, affine)
    if other.voxels.shape[:3] != image.voxels.shape[:3]:
        raise EdaError(f"the array that gives the field must have the shape {shape[:3]}, got {other.voxels.shape}")
    running = _running(
        "bfc", settings, mask=mask, field_from=field_from, apply_field=apply_field, uncertainty=uncertainty or None
    )
    TASKS["bfc"].check_values(image, settings)
    if field_from is not None:
        sharing.check_guide(other, "field_from", settings)
    index = sharing.volume_to_fit(other)
    if affine is None:
        guessed = affine_from_content(volume_at(other.voxels, index) if inside is None else inside)
        image = Image(image.voxels, guessed)
        other = image if given is None else Image(other.voxels, guessed)
    with running as model:
        if apply_field is None:
            result = sharing.correct(image, model, inside, other, "field_from", index)
        else:
            result = sharing.apply_field(image, other, "apply_field")
        fit = Restored(result.voxels, {FIELD: result.field, MASK: result.foreground}, disagreement=result.disagreement)
        error = _expected_error("bfc", Inputs(other, inside), fit, model, settings, shape[:3]) if uncertainty else None
    field, foreground = result.field.reshape(shape[:3]), result.foreground.reshape(shape[:3])
    return replace(result, voxels=result.voxels.reshape(shape), field=field, foreground=foreground, uncertainty=error)


def mar(
    hu: ArrayLike,
    affine: ArrayLike | None = None,
    *,
    metal_mask: ArrayLike | None = None,
    uncertainty: bool = False,
    settings: Settings = DEFAULTS,
) -> "MetalReduction":
    """Reduce the metal artifacts of a CT slice or volume in HU. The affine says which axis is the table's."""
    from eda_cli.tasks.mar.restore import reduce_metal
    from eda_cli.tasks.mar.slices import check_shape_shows_slices

    image, shape = _as_image(hu, affine), np.shape(hu)
    if isinstance(metal_mask, str) and metal_mask == AUTO:
        metal_mask = None
    running = _running("mar", settings, mask=metal_mask)
    TASKS["mar"].check_values(image, settings)
    if affine is None:
        check_shape_shows_slices(image.voxels)
    with running as model:
        inputs = Inputs(image, _as_mask(metal_mask, shape))
        result = reduce_metal(image, model, inputs.mask, settings.threshold)
        error = (
            _expected_error("mar", inputs, Restored(result.voxels), model, settings, shape[:3]) if uncertainty else None
        )
    return replace(result, voxels=result.voxels.reshape(shape), metal=result.metal.reshape(shape), uncertainty=error)


def shadow(
    pixels: ArrayLike, *, mask: ArrayLike | None = None, uncertainty: bool = False, settings: Settings = DEFAULTS
) -> "ShadowRemoval":
    """Remove cast shadows from a grey, RGB or RGBA photo of uint8 or uint16. The mask may have another size."""
    from eda_cli.tasks.shadow.restore import remove_shadow

    photo = np.atleast_3d(pixels)
    if photo.dtype not in (np.uint8, np.uint16) or photo.ndim != 3 or photo.shape[2] > 4 or not photo.size:
        raise EdaError(f"a photo is (row, column[, channel]) of uint8 or uint16, got {photo.shape} of {photo.dtype}")
    inside = None if mask is None else np.asarray(mask) > MASK_CUTOFF
    if inside is not None:
        if inside.ndim != 2 or not inside.size:
            raise EdaError(f"a photo's mask is (row, column), got {inside.shape}")
        check_mask_aspect(inside, photo)
    colours, alpha = np.split(photo, [3 if photo.shape[2] > 2 else 1], axis=2)
    with _running("shadow", settings, mask=mask) as model:
        inputs = Inputs(Photo(np.ascontiguousarray(colours)), inside)
        result = remove_shadow(inputs.before.pixels, model, inside, settings.strength)
        error = (
            _expected_error("shadow", inputs, Restored(result.pixels), model, settings, photo.shape[:2])
            if uncertainty
            else None
        )
    restored = np.concatenate([result.pixels, alpha], 2) if alpha.size else result.pixels
    return replace(result, pixels=restored.reshape(np.shape(pixels)), uncertainty=error)


def restore_file(
    task: str,
    input: AnyPath,
    output: AnyPath,
    *,
    mask: AnyPath | None = None,
    field_from: AnyPath | None = None,
    apply_field: AnyPath | None = None,
    side_output: AnyPath | None = None,
    save_mask: AnyPath | None = None,
    uncertainty: AnyPath | None = None,
    series: str | int | None = None,
    overwrite: bool = False,
    settings: Settings = DEFAULTS,
) -> Outcome:
    """What `eda TASK INPUT -o OUTPUT` does for one image. `side_output` is `--field` or `--save-mask`."""
    request = _request(
        task,
        settings,
        series,
        side_output,
        {MASK: save_mask, UNCERTAINTY: uncertainty},
        mask=mask,
        field_from=field_from,
        apply_field=apply_field,
    )
    job = job_for_one(request, as_path(input), as_path(output))
    return Runner(settings, overwrite).run(job, partial(compute, settings=settings))


def restore_many(
    task: str,
    inputs: Iterable[AnyPath],
    output: AnyPath,
    *,
    mask: AnyPath | None = None,
    field_from: AnyPath | None = None,
    apply_field: AnyPath | None = None,
    side_output: AnyPath | None = None,
    save_mask: AnyPath | None = None,
    uncertainty: AnyPath | None = None,
    series: str | int | None = None,
    overwrite: bool = False,
    scheduler: str | None = None,
    on_outcome: Callable[[Outcome], object] = lambda outcome: None,
    settings: Settings = DEFAULTS,
) -> list[Outcome]:
    """What `eda TASK INPUTS... -o OUTPUT` does. `on_outcome` is called as each job ends."""
    paths = [] if isinstance(inputs, str | PathLike) else [as_path(path).absolute() for path in inputs]
    if not paths:
        raise EdaError(f"inputs must be a list of one path or more, got {inputs!r}")
    request = _request(
        task,
        settings,
        series,
        side_output,
        {MASK: save_mask, UNCERTAINTY: uncertainty},
        mask=mask,
        field_from=field_from,
        apply_field=apply_field,
    ).from_any_folder()
    plan, outcomes = plan_paths(request, paths, as_path(output).absolute()), []
    with closing(run_plan(plan, Runner(request.settings, overwrite), scheduler)) as running:
        for outcome in running:
            outcomes.append(outcome)
            on_outcome(outcome)
    return outcomes


def _request(
    name: str,
    settings: Settings,
    series: str | int | None,
    side_output: AnyPath | None,
    by_role: dict[str, AnyPath | None],
    **side_inputs: AnyPath | None,
) -> Request:
    task = task_named(name)
    found = [option.role for option in task.side_inputs if option.is_auto(side_inputs.get(option.role))]
    reads = {role: as_path(path) for role, path in side_inputs.items() if path is not None and role not in found}
    writes = {role: as_path(path) for role, path in by_role.items() if path is not None}
    if side_output is not None:
        if task.side_outputs[0].role in writes:
            raise EdaError(f"for {name}, side_output and save_mask are the same file; give one of them")
        writes[task.side_outputs[0].role] = as_path(side_output)
    return Request(task, settings, reads, writes, None if series is None else str(series))


def _running(name: str, settings: Settings, **side_inputs: object) -> AbstractContextManager["Model"]:
    TASKS[name].check(settings, [role for role, value in side_inputs.items() if value is not None])
    if settings.roi is not None:
        raise EdaError(
            "roi picks a structure from a file, and this mask is an array; use restore_file, or leave it out"
        )
    return TASKS[name].running(settings)


def _expected_error(
    name: str, inputs: Inputs, restored: Restored, model: "Model", settings: Settings, shape: tuple[int, ...]
) -> np.ndarray:
    from eda_cli.tasks.uncertainty import expected_error

    return expected_error(TASKS[name], inputs, restored, model, settings).reshape(shape)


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
