"""Running a 2-D network over slices, a few at a time, so that memory does not grow with the scan."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from eda_cli.tasks.cores import side_by_side
from eda_cli.tasks.device import is_out_of_memory
from eda_cli.tasks.orientation import Orientation
from eda_cli.tasks.transfer import memory_order, to_array, to_tensor

GPU_PIXELS = 32 * 512 * 512
MARGIN = 8

Batch = tuple[np.ndarray, np.ndarray]
"""The indices of some slices, and a result for each."""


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
