"""Operations whose last bits would otherwise depend on the number of threads, which bfloat16 then amplifies."""

import torch
from torch import Tensor


def volume_sum(x: Tensor) -> Tensor:
    """Over the last three axes, which are kept. Row by row, because torch splits one long sum among its threads."""
    return x.sum(-1, keepdim=True).sum(-2, keepdim=True).sum(-3, keepdim=True)


def cholesky(matrix: Tensor) -> Tensor:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        return torch.linalg.cholesky_ex(matrix).L
    finally:
        torch.set_num_threads(threads)
