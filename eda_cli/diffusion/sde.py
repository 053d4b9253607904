"""The coefficients of dx = [f x + φ] dt + g Σ_m h_m dw_m (Eq. 23), whose solution is the forward process."""

import torch
from torch import Tensor

from eda_cli.diffusion.schedule import Curve, Schedule


def f(schedule: Schedule, t: Tensor) -> Tensor:
    return derivative(schedule.s, t) / schedule.s(t)  # Eq. 24


def phi(schedule: Schedule, t: Tensor, basis: Tensor, eta: float) -> Tensor:
    return eta * schedule.s(t) * derivative(schedule.sigma, t) / (eta + 1) * basis.sum(1)  # Eq. 25


def g(schedule: Schedule, t: Tensor, eta: float) -> Tensor:
    return schedule.s(t) / (eta + 1) * (2 * schedule.sigma(t) * derivative(schedule.sigma, t)).sqrt()  # Eq. 26


def derivative(curve: Curve, t: Tensor) -> Tensor:
    return torch.autograd.functional.jvp(curve, t, torch.ones_like(t))[1]
