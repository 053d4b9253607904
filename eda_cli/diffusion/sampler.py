"""The deterministic sampler, Eq. 69. The basis drops out of it, so it serves every task."""

from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor

from eda_cli.diffusion.denoiser import Denoiser
from eda_cli.diffusion.schedule import Schedule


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
