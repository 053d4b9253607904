"""Operations whose last bits would otherwise depend on the number of threads, which bfloat16 then amplifies."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor


def volume_sum(x: Tensor) -> Tensor:
    """Over the last three axes, which are kept. Row by row, because torch splits one long sum among its threads."""
    return x.sum(-1, keepdim=True).sum(-2, keepdim=True).sum(-3, keepdim=True)


@contextmanager
def one_thread() -> Iterator[None]:
    """For BLAS and LAPACK, which pick their kernels by the number of threads."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
