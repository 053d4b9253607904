"""The smooth noise basis H(N1, N2) of Eq. 100."""

import itertools
import math

import torch
from torch import Tensor

DIRECTIONS_IN_3D = 64


def smooth_basis(shape: tuple[int, ...], degree: int = 3, frequency: int = 5) -> Tensor:
    """H(degree, frequency) on a 2-D or 3-D grid, as (element, *shape), to be added to a log image.

    Each function is stretched to the gains [0.9, 1.1] and its logarithm is taken. The constant one cannot be
    stretched; it becomes the gain 1.
    """
    points = torch.stack(torch.meshgrid(*(torch.linspace(-1, 1, n) for n in shape), indexing="ij")).flatten(1)
    functions = torch.cat([_legendre(points, degree), _trigonometric(points, frequency)])
    low, high = functions.aminmax(dim=1, keepdim=True)
    centred = (functions - (high + low) / 2) / (high - low).clamp(min=1e-3)
    return torch.log1p(0.2 * centred).view(-1, *shape)


def _legendre(points: Tensor, degree: int) -> Tensor:
    orders = [order for order in itertools.product(range(degree + 1), repeat=len(points)) if sum(order) <= degree]
    return torch.special.legendre_polynomial_p(points, torch.tensor(orders)[..., None]).prod(1)


def _trigonometric(points: Tensor, frequency: int) -> Tensor:
    phases = (torch.arange(2, frequency + 1)[:, None, None] * (_directions(len(points)) @ points)).flatten(0, 1)
    return torch.cat([phases.cos(), phases.sin()])


def _directions(dimensions: int) -> Tensor:
    if dimensions == 2:
        angle = torch.arange(0, 181, 10).deg2rad()
        return torch.stack([angle.cos(), angle.sin()], 1)
    # The paper stops at 2-D. A golden spiral covers the half sphere as evenly as its angles cover the half circle.
    index = torch.arange(DIRECTIONS_IN_3D)
    height, angle = (index + 0.5) / DIRECTIONS_IN_3D, index * math.pi * (3 - math.sqrt(5))
    radius = (1 - height**2).sqrt()
    return torch.stack([radius * angle.cos(), radius * angle.sin(), height], 1)
