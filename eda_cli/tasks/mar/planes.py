"""Filters for batches of slices, on any device."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

REACH = 3.5  # of a Gaussian, in standard deviations


def blur(planes: Tensor, sigma: float) -> Tensor:
    """With a Gaussian of `sigma` pixels. Sums of shifts are quicker than a convolution of one channel."""
    reach = math.ceil(REACH * sigma)
    weights = [math.exp(-0.5 * (shift / sigma) ** 2) for shift in range(-reach, reach + 1)]
    wide, total = F.pad(planes, [reach] * 4, mode="replicate"), sum(weights)
    for axis in (-2, -1):
        summed = torch.zeros_like(wide.narrow(axis, 0, planes.shape[axis]))
        for shift, weight in enumerate(weights):
            summed.add_(wide.narrow(axis, shift, planes.shape[axis]), alpha=weight / total)
        wide = summed
    return wide


def grown(mask: Tensor, reach: int, axes: Sequence[int] = (-2, -1)) -> Tensor:
    """By `reach` pixels along each axis. Shifts are far quicker than pooling."""
    for axis in [*axes] * reach:
        before, mask, inner = mask, mask.clone(), mask.shape[axis] - 1
        mask.narrow(axis, 0, inner).logical_or_(before.narrow(axis, 1, inner))
        mask.narrow(axis, 1, inner).logical_or_(before.narrow(axis, 0, inner))
    return mask


def gradient(planes: Tensor) -> Tensor:
    """From (slice, 1, row, column) to (slice, 2, row, column): the step to the next row, and to the next column."""
    return torch.cat([F.pad(planes.diff(dim=2), (0, 0, 0, 1)), F.pad(planes.diff(dim=3), (0, 1))], 1)


def divergence(steps: Tensor) -> Tensor:
    """The negative adjoint of `gradient`."""
    return F.pad(steps[:, :1], (0, 0, 1, 0)).diff(dim=2) + F.pad(steps[:, 1:], (1, 0)).diff(dim=3)


def ramp(values: Tensor, start: float, end: float) -> Tensor:
    """0 at `start` and 1 at `end`, and level beyond them."""
    return ((values - start) / (end - start)).clamp(0, 1)
