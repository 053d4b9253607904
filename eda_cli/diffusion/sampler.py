"""The samplers. The basis drops out of the deterministic one, Eq. 69, so it serves every task."""

import math
from collections.abc import Callable, MutableSequence, Sequence
from itertools import count, cycle, pairwise
from typing import Literal

import torch
from torch import Tensor

from eda_cli.diffusion.process import Denoiser, Process, combine
from eda_cli.diffusion.schedule import Schedule

Mirror = Callable[[Tensor], Tensor]
"""Its own inverse. A network repeats its mistakes unless each step shows it the image from another side."""
UNMIRRORED: tuple[Mirror, ...] = (lambda x: x,)


def sample(
    denoiser: Denoiser, x: Tensor, schedule: Schedule, times: Tensor, method: Literal["euler", "heun"] = "euler"
) -> Tensor:
    """Carry x from the first of `times` to the last.

    With y = x / s, Eq. 69 is dy/dσ = (y − D) / σ. Stepping in σ is exact while D stays the same, and avoids σ'(t),
    which has no bound at t = 0.
    """

    def slope(y: Tensor, sigma: float) -> Tensor:
        return (y - denoiser(y, torch.full((len(y),), sigma, dtype=y.dtype, device=y.device))) / sigma

    sigmas, scales = schedule.sigma(times).tolist(), schedule.s(times).tolist()
    y = x / scales[0]
    for sigma, next_sigma in pairwise(sigmas):
        direction = slope(y, sigma)
        if method == "heun" and next_sigma > 0:
            direction = (direction + slope(y.add(direction, alpha=next_sigma - sigma), next_sigma)) / 2
        y = y.add(direction, alpha=next_sigma - sigma)
    return y * scales[-1]


def sample_stochastically(
    denoiser: Denoiser, x: Tensor, process: Process, times: Tensor, generator: torch.Generator
) -> Tensor:
    """Carry x from the first of `times` to the last, on one path of Eq. 23 run backwards.

    Given x_0, that path is the mean of Eq. 21 plus a Brownian bridge along the basis. Each step takes the estimate for
    x_0, and what that leaves of the first x for the basis.
    """
    sigmas, scales = process.schedule.sigma(times).tolist(), process.schedule.s(times).tolist()
    y = degraded = x / scales[0]
    for sigma, next_sigma in pairwise(sigmas):
        clean = denoiser(y, torch.full((len(y),), sigma, dtype=y.dtype, device=y.device))
        basis = process.difference_basis(clean, degraded) / (process.eta + 1)
        drift, kept = process.eta * basis.sum(1), (next_sigma / sigma) ** 2
        fresh = combine(basis, torch.randn(basis.shape[:2], generator=generator).to(basis))
        y = clean + next_sigma * (drift + math.sqrt(1 - kept) * fresh) + kept * (y - clean - sigma * drift)
    return y * scales[-1]


def mirrored(conditioned: Callable[[Tensor], Denoiser], condition: Tensor, mirrors: Sequence[Mirror]) -> Denoiser:
    """For one run of the sampler: each call looks through the next mirror, at x and the condition alike."""
    turns = cycle(mirrors)

    def denoise(x: Tensor, sigma: Tensor) -> Tensor:
        mirror = next(turns)
        return mirror(conditioned(mirror(condition))(mirror(x), sigma))

    return denoise


def pooled(denoiser: Denoiser, steps: int) -> Denoiser:
    """For one run of the sampler: the later half of its `steps` pool their estimates, whose errors partly cancel."""
    calls, estimates = count(), []

    def denoise(x: Tensor, sigma: Tensor) -> Tensor:
        estimate = denoiser(x, sigma)
        if next(calls) < steps // 2:
            return estimate
        estimates.append(estimate)
        return sum(estimates[1:], estimates[0]) / len(estimates)

    return denoise


def watched(denoiser: Denoiser, estimates: MutableSequence[Tensor]) -> Denoiser:
    """The same, with each estimate also added to `estimates`."""

    def denoise(x: Tensor, sigma: Tensor) -> Tensor:
        estimates.append(denoiser(x, sigma))
        return estimates[-1]

    return denoise
