"""The scale s(t) and the noise level σ(t), for t from 0 to T."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

T = 100
BETA_FIRST, BETA_LAST = 1e-4, 0.02

Curve = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Schedule:
    """σ(t) and s(t)."""

    sigma: Curve
    s: Curve = torch.ones_like


def paper_sigma(t: Tensor) -> Tensor:
    """√(1 − ᾱ_t) of section E.2, continued between whole t. It ends at 0.798."""
    slope = (BETA_LAST - BETA_FIRST) / (T - 1)
    sum_of_steps = t * (t - 1).clamp(min=0) / 2
    sum_of_squared_steps = sum_of_steps * (2 * t - 1) / 3
    betas = BETA_FIRST * t + slope * sum_of_steps
    squared_betas = BETA_FIRST**2 * t + 2 * BETA_FIRST * slope * sum_of_steps + slope**2 * sum_of_squared_steps
    return (-torch.expm1(-betas - squared_betas / 2)).sqrt()  # log(1 − β) ≈ −β − β²/2


def unit_sigma(t: Tensor) -> Tensor:
    """The paper's curve, rescaled so that σ(T) = 1 stands for the input as it was given."""
    return paper_sigma(t) / paper_sigma(torch.full_like(t, T))


def sampling_times(steps: int) -> Tensor:
    """The ends of `steps` equal intervals, from T down to 0."""
    return torch.linspace(T, 0, steps + 1, dtype=torch.float64)
