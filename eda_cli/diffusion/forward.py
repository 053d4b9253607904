"""The forward process, Eq. 21.

A basis is (sample, element, *image). One that is fixed for all samples has a first axis of length 1.
"""

import torch
from torch import Tensor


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
