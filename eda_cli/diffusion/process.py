"""The forward process (Eq. 21), its SDE dx = [f x + φ] dt + g Σ_m h_m dw_m (Eq. 23), and the denoiser.

A basis is (sample, element, *image). One that is fixed for all samples has a first axis of length 1.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from eda_cli.diffusion.schedule import Curve, Schedule, paper_sigma, unit_sigma

Prediction = Literal["clean", "noise"]
Denoiser = Callable[[Tensor, Tensor], Tensor]
"""(x / s, σ for each sample) → x_0. As in EDM, the scale s is divided out before the call."""


def as_denoiser(network: Callable[[Tensor, Tensor], Tensor], prediction: Prediction) -> Denoiser:
    """D(x; σ), from a network that predicts x_0 or the noise N."""
    if prediction == "clean":
        return network
    return lambda x, sigma: x - per_sample(sigma, x) * network(x, sigma)  # Eq. 21, solved for x_0


@dataclass(frozen=True)
class Process:
    """The choices that fix a model's diffusion process."""

    eta: float
    prediction: Prediction = "clean"
    calibrated: bool = True
    """Whether x_T holds all of the degradation, as an input does. In the paper it holds 73% at η = 10."""

    def __post_init__(self) -> None:
        if self.eta < 0 or self.prediction not in ("clean", "noise"):
            raise ValueError(f"eta must be 0 or more and prediction 'clean' or 'noise', got {self}")

    @property
    def schedule(self) -> Schedule:
        return Schedule(unit_sigma if self.calibrated else paper_sigma)

    def difference_basis(self, clean: Tensor, degraded: Tensor) -> Tensor:
        """The sample-dependent basis of sections E.3 and E.4: one element, the degradation itself."""
        gain = (self.eta + 1) / self.eta if self.calibrated and self.eta > 0 else 1
        return gain * (degraded - clean)[:, None]


def per_sample(values: Tensor, images: Tensor) -> Tensor:
    """One number, or one a sample, shaped to broadcast over a batch of images."""
    return values.to(images).reshape(-1, *[1] * (images.ndim - 1))


def combine(basis: Tensor, weights: Tensor) -> Tensor:
    """Σ_m weights[:, m] · h_m."""
    return torch.einsum("nm,nm...->n...", weights, basis)


def draw_noise(basis: Tensor, eta: float, samples: int, generator: torch.Generator | None = None) -> Tensor:
    """N = Σ_m (η + ε_m) / (η + 1) · h_m."""
    epsilon = torch.randn(samples, basis.shape[1], generator=generator).to(basis)
    return combine(basis, (eta + epsilon) / (eta + 1))


def diffuse(clean: Tensor, noise: Tensor, sigma: Tensor, s: Tensor | None = None) -> Tensor:
    """x_t = s x_0 + s σ N."""
    unscaled = clean + per_sample(sigma, clean) * noise
    return unscaled if s is None else per_sample(s, clean) * unscaled


def f(schedule: Schedule, t: Tensor) -> Tensor:
    """The drift's factor on x."""
    return derivative(schedule.s, t) / schedule.s(t)  # Eq. 24


def phi(schedule: Schedule, t: Tensor, basis: Tensor, eta: float) -> Tensor:
    """The drift's offset, shaped like a batch of images."""
    return eta * schedule.s(t) * derivative(schedule.sigma, t) / (eta + 1) * basis.sum(1)  # Eq. 25


def g(schedule: Schedule, t: Tensor, eta: float) -> Tensor:
    """The diffusion coefficient."""
    return schedule.s(t) / (eta + 1) * (2 * schedule.sigma(t) * derivative(schedule.sigma, t)).sqrt()  # Eq. 26


def derivative(curve: Curve, t: Tensor) -> Tensor:
    """d curve / dt at each t."""
    return torch.autograd.functional.jvp(curve, t, torch.ones_like(t))[1]
