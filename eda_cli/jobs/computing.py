"""The second stage: run the task. This is the only one that needs torch."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch

from eda_cli.jobs.loading import Inputs
from eda_cli.settings import Settings, Task
from eda_cli.tasks.engine import running
from eda_cli.tasks.model import Model

Progress = Callable[[int, int], None]


@dataclass(frozen=True)
class Computed:
    values: np.ndarray
    side: np.ndarray
    """The field, or the mask."""
    notes: tuple[str, ...]
    device: str
    precision: str
    threads: int


def compute(
    task: Task,
    inputs: Inputs,
    settings: Settings,
    progress: Progress = lambda done, total: None,
    check_in: Callable[[], None] = lambda: None,
) -> Computed:
    with running(task, settings) as loaded:
        model = replace(loaded, check_in=check_in)
        values, side, notes = {"bfc": _bfc, "mar": _mar, "shadow": _shadow}[task](inputs, model, settings, progress)
        return Computed(values, side, notes, str(model.device), model.precision, torch.get_num_threads())


Parts = tuple[np.ndarray, np.ndarray, tuple[str, ...]]


def _bfc(inputs: Inputs, model: Model, settings: Settings, progress: Progress) -> Parts:
    from eda_cli.tasks.bfc import correct_bias

    result = correct_bias(inputs.before, model, inputs.mask, inputs.guide)
    return result.voxels, result.field, inputs.guide.notes if inputs.guide else ()


def _mar(inputs: Inputs, model: Model, settings: Settings, progress: Progress) -> Parts:
    from eda_cli.tasks.mar import reduce_metal
    from eda_cli.tasks.metal_mask import check_window_shows_metal

    if settings.window and inputs.mask is None:
        check_window_shows_metal(settings.window, settings.threshold)
    result = reduce_metal(inputs.before, model, inputs.mask, settings.threshold, progress)
    finding = "No metal was found" if inputs.mask is None else "The mask marks no metal"
    metal = result.metal if result.metal.ndim == 3 else result.metal.max(3)
    return result.voxels, metal, () if result.restored_slices else (f"{finding}, so the scan is unchanged.",)


def _shadow(inputs: Inputs, model: Model, settings: Settings, progress: Progress) -> Parts:
    from eda_cli.tasks.shadow import remove_shadow

    result = remove_shadow(inputs.before.pixels, model, inputs.mask, settings.strength)
    return result.pixels, result.shadow, () if result.shadow.any() else ("No shadow was found, so nothing changed.",)
