"""Log bias fields: the paper's basis, and the coils of real scanners."""

import functools

import torch
import torch.nn.functional as F
from torch import Tensor

from eda_cli.diffusion.basis import smooth_basis
from eda_cli.diffusion.forward import combine
from eda_cli.networks.separable import along_axes, resize
from eda_cli.simulation.draws import Rng, chance, coordinates, normal, uniform

GRID = (32, 32, 32)
POINTS = coordinates(GRID).flatten(1)
FIELD_KINDS = ("basis", "smooth", "array")


def draw_field(rng: Rng, body: Tensor, kind: str, strength: float) -> Tensor:
    """A log field shaped like `body`. Over the body its mean is 0 and its spread is `strength`."""
    weight = resize(body.float(), GRID).flatten() + 1e-6
    field = {"basis": _from_basis, "smooth": _smooth, "array": _array}[kind](rng, weight)
    return resize((strength * _standardised(field, weight)).clamp(-2.5, 2.5).view(GRID), body.shape)


def loop_sensitivity(squared_distance: Tensor, radius: float) -> Tensor:
    """The Biot–Savart field along the axis of a current loop, relative to its centre."""
    return (1 + squared_distance / radius**2) ** -1.5


def _standardised(field: Tensor, weight: Tensor) -> Tensor:
    centred = field - field @ weight / weight.sum()
    return centred / (centred.square() @ weight / weight.sum() + 1e-10).sqrt()


@functools.cache
def _basis() -> Tensor:
    return smooth_basis(GRID).flatten(1)


def _from_basis(rng: Rng, weight: Tensor) -> Tensor:
    return combine(_basis()[None], normal(rng, 1, len(_basis())))[0]


def _smooth(rng: Rng, weight: Tensor) -> Tensor:
    """A mix of gradients, waves, a few distant coils, and the central brightening of high field strengths."""
    polynomials = normal(rng, 20) @ _basis()[:20]  # the basis begins with the 20 Legendre products
    frequency = uniform(rng, 1.5, 6, 24, 1)
    phases = frequency * (F.normalize(normal(rng, 24, 3)) @ POINTS) + uniform(rng, 0, 6.3, 24, 1)
    waves = (phases.cos() * normal(rng, 24, 1) * frequency ** -rng.uniform(0.5, 3)).sum(0)
    centres = F.normalize(normal(rng, int(rng.integers(1, 13)), 3)) * rng.uniform(1.1, 1.7)
    coils = _combined_coils(rng, centres, rng.uniform(0.3, 0.9))
    bump = (-((POINTS - uniform(rng, -0.3, 0.3, 3, 1)) / uniform(rng, 0.4, 1.1, 3, 1)).square().sum(0)).exp()
    parts = [(polynomials, 0.8), (waves, 0.6), (coils, 1.3), (bump if chance(rng, 0.6) else -bump, 0.8)]
    return torch.stack([share * rng.random() ** 2 * _standardised(part, weight) for part, share in parts]).sum(0)


def _array(rng: Rng, weight: Tensor) -> Tensor:
    """A many-channel coil hugs the body: a dark middle, and a steep, lumpy rim that may be open on one side."""
    directions = F.normalize(normal(rng, int(rng.integers(16, 64)), 3))
    if chance(rng, 0.5):
        height = directions @ F.normalize(normal(rng, 3), dim=0)
        directions = directions[height >= height.quantile(rng.uniform(0.05, 0.35))]
    centres = directions * rng.uniform(0.9, 1.45) * uniform(rng, 0.85, 1.15, 3) + 0.08 * normal(rng, 3)
    rim = _standardised(_combined_coils(rng, centres, rng.uniform(0.25, 0.7)), weight)
    bowl = torch.lerp(rim, _standardised(-_depth(rng, weight), weight), rng.random() ** 1.5)
    return _standardised(bowl, weight) + 0.7 * rng.random() ** 1.5 * _standardised(_smooth(rng, weight), weight)


def _combined_coils(rng: Rng, centres: Tensor, radius: float) -> Tensor:
    """The log of the root sum of squares, which is how scanners join their channels."""
    sensitivity = loop_sensitivity((centres[..., None] - POINTS).square().sum(1), radius)
    return 0.5 * (uniform(rng, 0.6, 1.4, len(centres)) @ sensitivity.square()).log()


def _depth(rng: Rng, weight: Tensor) -> Tensor:
    """Smooth depth in the body, or in a coil housing that does not follow it."""
    if chance(rng, 0.5):
        offset, half_axes = 0.12 * normal(rng, 3, 1), uniform(rng, 0.7, 1.15, 3, 1)
        weight = (((POINTS - offset) / half_axes).abs().pow(rng.uniform(2, 3)).sum(0) < 1).float()
    line = torch.linspace(-1, 1, GRID[0])
    blur = (-((line[:, None] - line) / rng.uniform(0.2, 0.6)).square()).exp()
    return along_axes(weight.view(GRID), [blur] * 3).flatten()
