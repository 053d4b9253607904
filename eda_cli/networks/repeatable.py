"""Operations whose last bits would otherwise depend on the number of threads, which bfloat16 then amplifies."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.nn.functional as F
from torch import Tensor, nn

GRAIN = 32768  # the most elements that torch leaves to one thread


@contextmanager
def using_threads(count: int | None) -> Iterator[None]:
    """For the calling thread. One suits BLAS, LAPACK and interpolation, which pick their kernels by the count."""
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
    if not x.is_cpu or x.requires_grad or torch.compiler.is_compiling():
        return F.silu(x)
    channels_last = x.movedim(1, -1).contiguous()
    result = torch.empty_like(channels_last)
    shared = x.numel() - x.numel() % (GRAIN * torch.get_num_threads())
    cuts = list(range(shared, x.numel(), GRAIN))
    for piece, out in zip(*(each.view(-1).tensor_split(cuts) for each in (channels_last, result)), strict=True):
        torch.ops.aten.silu.out(piece, out=out)
    return result.movedim(-1, 1)


def pointwise(layer: nn.Module, x: Tensor) -> Tensor:
    """A 1×1 convolution. Dilating it changes nothing, but keeps torch from taking another kernel on one thread."""
    weight, bias = layer.parameters()
    return (F.conv2d if x.ndim == 4 else F.conv3d)(x, weight, bias, dilation=2 if x.is_cpu else 1)
