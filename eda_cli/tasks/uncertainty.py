"""The expected error at each voxel, from how far other restorations of the same image lie from the result."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import ndimage

from eda_cli.image import Image, Photo
from eda_cli.runtime.model import Model
from eda_cli.settings import Settings
from eda_cli.tasks.task import Inputs, Restored, Task

SEED = 0
SIDES = ((True, 1, 1, 1), (False, -1, 1, -1), (True, -1, -1, -1), (True, 1, -1, 1))
"""For each draw: whether the first two axes are swapped, and then each axis' direction."""
PATCH = 5
"""In voxels. Four draws say little about a single one."""


def expected_error(task: Task, inputs: Inputs, restored: Restored, model: Model, settings: Settings) -> np.ndarray:
    """float32 in the task's unit: (x, y, z) for a scan, and (row, column) for a photo."""
    correction = task.correction(inputs, restored)
    spread = spread_of(correction, draws(task, inputs, model, settings), inputs)
    change, weights = local_size(np.square(correction), inputs), task.calibration
    return weights.spread * spread + weights.change * change + np.float32(weights.floor) * (change > 0)


def draws(
    task: Task, inputs: Inputs, model: Model, settings: Settings, mirrors: bool = True, noise: bool = True
) -> Iterator[np.ndarray]:
    """The corrections of further restorations: each sees the image from another side, and takes its own random path."""
    for number, (swaps, *directions) in enumerate(SIDES if mirrors else [(False, 1, 1, 1)] * len(SIDES)):
        drawing = replace(model, seed=SEED + number if noise else None)
        if isinstance(inputs.before, Image):  # a task orients a scan by its affine, so only that needs to change
            seen = _in_world(task, inputs, np.diag([*directions, 1])[[1, 0, 2, 3] if swaps else slice(None)])
            yield task.correction(inputs, task.restore(seen, drawing, settings, lambda done, total: None))
            continue
        pixels, mask = (
            None
            if plane is None
            else np.ascontiguousarray(plane[:: directions[0], :: directions[1]].swapaxes(0, swaps))
            for plane in (inputs.before.pixels, inputs.mask)
        )
        assert pixels is not None
        seen = Inputs(Photo(pixels), mask)
        correction = task.correction(seen, task.restore(seen, drawing, settings, lambda done, total: None))
        yield correction.swapaxes(0, swaps)[:: directions[0], :: directions[1]]


def spread_of(correction: np.ndarray, others: Iterator[np.ndarray], inputs: Inputs) -> np.ndarray:
    """The local root mean square of their differences from `correction`."""
    squares = np.zeros_like(correction)
    for other in others:
        squares += np.square(other - correction)
    return local_size(squares / len(SIDES), inputs)


def local_size(squares: np.ndarray, inputs: Inputs) -> np.ndarray:
    """The root of each patch's mean, over any channels or volumes too. What is exactly zero stays so."""
    if squares.ndim > (2 if isinstance(inputs.before, Photo) else 3):
        squares = squares.mean(-1)
    return np.sqrt(ndimage.uniform_filter(squares, PATCH).clip(min=0)) * (squares > 0)


def _in_world(task: Task, inputs: Inputs, mirror: np.ndarray) -> Inputs:
    def seen(image: Image) -> Image:
        return replace(image, affine=mirror @ task.with_stated_axes(image).affine)

    companion = inputs.companion and (inputs.companion[0], seen(inputs.companion[1]))
    return inputs._replace(before=seen(inputs.before), companion=companion)
