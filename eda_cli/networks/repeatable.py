"""Operations whose last bits would otherwise depend on the number of threads, which bfloat16 then amplifies."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

GRAIN = 32768  # the most elements that torch leaves to one thread


@contextmanager
def using_threads(count: int | None) -> Iterator[None]:
    """For the calling thread. One suits BLAS, LAPACK, FFTs and interpolation, whose kernels follow the count."""
    before = torch.get_num_threads()
    torch.set_num_threads(count or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def volume_sum(x: Tensor) -> Tensor:
    """Over the last three axes, which are kept. Row by row, because torch splits one long sum among its threads."""
    return x.sum(-1, keepdim=True).sum(-2, keepdim=True).sum(-3, keepdim=True)


def silu(x: Tensor) -> Tensor:
    """In pieces that split evenly, because torch ends each thread's share with scalar code that rounds differently."""
    if not _is_cpu_inference(x):
        return F.silu(x)
    channels_last = x.movedim(1, -1).contiguous()
    result = torch.empty_like(channels_last)
    shared = x.numel() - x.numel() % (GRAIN * torch.get_num_threads())
    cuts = list(range(shared, x.numel(), GRAIN))
    for piece, out in zip(*(each.view(-1).tensor_split(cuts) for each in (channels_last, result)), strict=True):
        torch.ops.aten.silu.out(piece, out=out)
    return result.movedim(-1, 1)


def convolve(layer: Any, x: Tensor) -> Tensor:
    """In float32, torch would choose between oneDNN and BLAS by the size and the number of threads."""
    if _is_cpu_inference(x) and not torch.is_autocast_enabled("cpu") and torch.backends.mkldnn.is_available():
        return torch.mkldnn_convolution(x, layer.weight, layer.bias, layer.padding, layer.stride, layer.dilation, 1)
    return layer(x)


def _is_cpu_inference(x: Tensor) -> bool:
    return x.is_cpu and not torch.is_grad_enabled() and not torch.compiler.is_compiling()
