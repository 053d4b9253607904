"""Sharing the CPU among pieces of work, and operations whose last bits do not depend on the number of threads."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

GRAIN = 32768  # the most elements that torch leaves to one thread

MOST_WORKERS = 8  # each takes memory, and all share one interpreter
TURNS = 2  # the fewest pieces for each worker, so that cores do not wait long for the last one

Piece = TypeVar("Piece")
Result = TypeVar("Result")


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


def convolve(layer: nn.Module, x: Tensor) -> Tensor:
    """In float32, torch would choose between oneDNN and BLAS by the size and the number of threads."""
    assert isinstance(layer, nn.Conv2d | nn.Conv3d) and not isinstance(layer.padding, str)
    if _is_cpu_inference(x) and not torch.is_autocast_enabled("cpu") and torch.backends.mkldnn.is_available():
        return torch.mkldnn_convolution(x, layer.weight, layer.bias, layer.padding, layer.stride, layer.dilation, 1)
    return layer(x)


def _is_cpu_inference(x: Tensor) -> bool:
    return x.is_cpu and not torch.is_grad_enabled() and not torch.compiler.is_compiling()


def workers_for(pieces: int, threads: int, most: int = MOST_WORKERS) -> int:
    """How many workers get an equal share of the threads."""
    wanted = max(min(pieces // TURNS, most, MOST_WORKERS), 1)
    return threads // math.ceil(threads / wanted)


def side_by_side(work: Callable[[Piece], Result], pieces: Sequence[Piece]) -> Iterator[Result]:
    """`map`, with the caller's threads shared among the pieces."""
    threads = torch.get_num_threads()
    workers = workers_for(len(pieces), threads)
    if workers == 1:
        yield from map(work, pieces)
        return

    def work_on_share(piece: Piece) -> Result:
        with using_threads(threads // workers):
            return work(piece)

    with using_threads(threads), ThreadPoolExecutor(workers) as pool:  # a worker's count is also torch's default
        yield from pool.map(work_on_share, pieces)
