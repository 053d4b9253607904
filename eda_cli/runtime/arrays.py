"""Moving voxels between arrays and devices: in their own memory order, and for CUDA through page-locked memory."""

import numpy as np
import torch
from torch import Tensor


def memory_order(array: np.ndarray) -> list[int]:
    """The axes, from the one that varies slowest in memory."""
    return sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))


def copy_values(target: np.ndarray, source: np.ndarray) -> None:
    """The target is dense. The source may be read-only, flipped, big-endian, or in another memory order."""
    target, source = (array.transpose(memory_order(target)).squeeze() for array in (target, source))
    is_viewable = source.flags.carray and min(source.strides, default=0) >= 0
    if is_viewable and source.dtype in (np.int16, np.float32):
        torch.from_numpy(target).copy_(torch.from_numpy(source))  # on every core
    elif source.ndim > 2 and memory_order(source)[-1] == 0:
        for index in range(source.shape[1]):  # a plane at a time stays in the cache, and is ten times quicker
            np.copyto(target[:, index], source[:, index].copy("K"), casting="unsafe")
    else:
        np.copyto(target, source, casting="unsafe")


def to_tensor(parts: list[np.ndarray], device: torch.device, dtype: torch.dtype) -> Tensor:
    """A contiguous stack of the parts."""
    tensor = torch.empty(len(parts), *parts[0].shape, dtype=dtype, pin_memory=device.type == "cuda")
    for target, part in zip(tensor.numpy(), parts, strict=True):
        copy_values(target, part)
    return tensor.to(device, non_blocking=device.type == "cuda")


def to_array(tensor: Tensor) -> np.ndarray:
    """In the tensor's own memory order. A CPU tensor's memory is shared."""
    if not tensor.is_cuda:
        return tensor.cpu().numpy()
    return torch.empty_like(tensor, device="cpu", pin_memory=True).copy_(tensor).numpy()
