"""The outlines of things that cast shadows, or that are merely dark."""

import math
from collections.abc import Sequence

import torch
from scipy import ndimage
from torch import Tensor

from eda_cli.simulation.draws import Rng, clouds, coordinates, log_uniform


def draw_silhouette(rng: Rng, shape: Sequence[int]) -> Tensor:
    """A boolean (row, column) outline that covers between 1% and 75% of the picture, where one can be found."""
    for _ in range(10):
        draw = (_limbs, _blob, _corner, _foliage, _railings)[rng.choice(5, p=[0.5, 0.2, 0.14, 0.1, 0.06])]
        silhouette = draw(rng, coordinates(shape))
        if 0.01 < silhouette.float().mean() < 0.75:
            break
    return silhouette


def blurred(image: Tensor, sigma: float) -> Tensor:
    return torch.from_numpy(ndimage.gaussian_filter(image.float().numpy(), sigma, mode="nearest", axes=(-2, -1)))


def turned(rng: Rng, points: Tensor, centre: Sequence[float]) -> tuple[Tensor, Tensor]:
    """Coordinates along and across a random direction through `centre`."""
    angle, y, x = rng.uniform(0, 2 * math.pi), points[0] - centre[0], points[1] - centre[1]
    return x * math.cos(angle) + y * math.sin(angle), y * math.cos(angle) - x * math.sin(angle)


def _limbs(rng: Rng, points: Tensor) -> Tensor:
    """People, hands, poles and furniture: a cluster of rounded bars."""
    middle, spread = rng.uniform(-0.8, 0.8, 2), rng.uniform(0, 0.45)
    points = points + 0.06 * rng.random() ** 2 * torch.stack([clouds(rng, 10, points.shape[1:]) for _ in range(2)])
    covered = torch.zeros(points.shape[1:], dtype=torch.bool)
    for _ in range(rng.integers(1, 7)):
        along, across = turned(rng, points, rng.normal(middle, spread).tolist())
        power = int(rng.choice([2, 2, 3, 8]))
        length, width = rng.uniform(0.15, 1.1), log_uniform(rng, 0.025, 0.55)
        covered |= (along / length).abs() ** power + (across / width).abs() ** power < 1
    return covered


def _blob(rng: Rng, points: Tensor) -> Tensor:
    shape = points.shape[1:]
    return clouds(rng, 4, shape) + 0.5 * rng.random() * clouds(rng, 12, shape) > rng.uniform(0, 1.1)


def _corner(rng: Rng, points: Tensor) -> Tensor:
    """Walls and boxes."""
    covered = torch.ones(points.shape[1:], dtype=torch.bool)
    for _ in range(rng.integers(1, 5)):
        covered &= turned(rng, points, (0, 0))[0] < rng.uniform(-0.4, 0.7)
    return covered


def _foliage(rng: Rng, points: Tensor) -> Tensor:
    shape = points.shape[1:]
    leaves = clouds(rng, int(rng.integers(14, 44)), shape)
    return clouds(rng, 3, shape) + 0.4 * clouds(rng, 8, shape) + rng.uniform(0.3, 0.8) * leaves > rng.uniform(0, 1)


def _railings(rng: Rng, points: Tensor) -> Tensor:
    along, across = turned(rng, points, rng.uniform(-0.5, 0.5, 2).tolist())
    bars = (along / (1 + rng.uniform(-0.3, 0.3) * across) * rng.uniform(1.5, 7)) % 1 < rng.uniform(0.15, 0.5)
    return (bars & (across > 0)) | (across.abs() < rng.uniform(0.02, 0.1))
