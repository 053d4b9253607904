"""Linear maps that act on one axis at a time. As matrix products they beat torch's 3-D resampling many times over."""

import functools
import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from eda_cli.runtime.threads import using_threads


@using_threads(1)
def along_axes(x: Tensor, matrices: Sequence[Tensor]) -> Tensor:
    """Apply three (new length, old length) matrices to the last three axes."""
    first, second, third = (matrix.to(x) for matrix in matrices)

    def along_first(x: Tensor) -> Tensor:
        return (first @ x.flatten(-2)).unflatten(-1, x.shape[-2:])

    shrinking = first.shape[0] <= first.shape[1]  # the cheapest order keeps the big array to one product
    return second @ along_first(x) @ third.T if shrinking else along_first(second @ (x @ third.T))


@functools.lru_cache(maxsize=256)
def resampling_matrix(old: int, new: int, device: torch.device | None = None) -> Tensor:
    """Linear interpolation, averaged over each new voxel so that shrinking does not alias."""
    samples = max(2, math.ceil(old / new))
    with torch.inference_mode(False):  # cached, so training may meet it later
        fine = F.interpolate(torch.eye(old)[None], size=new * samples, mode="linear")
        return F.avg_pool1d(fine, samples)[0].T.contiguous().to(device)


def resize(x: Tensor, shape: Sequence[int]) -> Tensor:
    """Resample the last three axes over the same extent."""
    sides = zip(x.shape[-3:], shape, strict=True)
    return along_axes(x, [resampling_matrix(old, new, x.device) for old, new in sides])


def gaussian_blurs(lengths: Tensor, points: int) -> Tensor:
    """(..., point, point) for axes of those lengths, in standard deviations. Nothing is assumed beyond their ends."""
    position = torch.linspace(0, 1, points, device=lengths.device)
    blurs = (-0.5 * (lengths[..., None, None] * (position[:, None] - position)).square()).clamp(min=-20).exp()
    return blurs / blurs.sum(-1, keepdim=True)
