"""The deterministic sampler, Eq. 69. The basis drops out of it, so it serves every task."""

from collections.abc import Callable, Sequence
from itertools import count, cycle, pairwise
from typing import Literal

import torch
from torch import Tensor

from eda_cli.diffusion.process import Denoiser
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
