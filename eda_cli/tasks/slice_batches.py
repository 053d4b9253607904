"""Running a 2-D network over slices, a few at a time, so that memory does not grow with the scan."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from eda_cli.tasks.device import to_array, to_tensor

GPU_PIXELS = 32 * 512 * 512
MARGIN = 8


def in_batches(
    slices: np.ndarray, chosen: np.ndarray, device: torch.device, work: Callable[[np.ndarray, Tensor], Tensor]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each batch of the chosen slices: their indices, and what `work` makes of the indices and the slices."""
    size = 1 if device.type == "cpu" else max(GPU_PIXELS // slices[0].size, 1)
    while len(chosen):
        indices = chosen[:size]
        try:
            result = work(indices, gather(slices, indices, device).float())
        except torch.OutOfMemoryError:
            if size == 1:
                raise
            size //= 2
            continue
        yield indices, to_array(result[:, 0])
        chosen = chosen[size:]


def gather(slices: np.ndarray, indices: np.ndarray, device: torch.device) -> Tensor:
    """As (slice, 1, row, column)."""
    dtype = {"bool": torch.bool, "int16": torch.int16}.get(slices.dtype.name, torch.float32)
    return torch.stack([to_tensor(slices[index], device, dtype) for index in indices])[:, None]


def padded(run: Callable[..., Tensor], stride: int, *planes: Tensor) -> Tensor:
    """`run` on planes continued past their borders to a multiple of `stride`. Zeros there would leave marks."""
    rows, columns = planes[0].shape[-2:]
    bottom, right = (MARGIN + -(side + 2 * MARGIN) % stride for side in (rows, columns))
    result = run(*(F.pad(plane, (MARGIN, right, MARGIN, bottom), mode="replicate") for plane in planes))
    return result[..., MARGIN : MARGIN + rows, MARGIN : MARGIN + columns]
