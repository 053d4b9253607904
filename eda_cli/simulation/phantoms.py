"""Images made from nothing, for the demo, the tests and the benchmark."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from eda_cli.networks.separable import resize
from eda_cli.simulation.draws import Rng, clouds, coordinates, normal, uniform
from eda_cli.simulation.silhouettes import blurred

T1_WEIGHTED = (0, 150, 430, 630, 50, 380, 900)  # air, fluid, grey and white matter, skull, muscle, fat


def head_labels(rng: Rng, shape: Sequence[int]) -> Tensor:
    """A head with a folded cortex, numbered as in T1_WEIGHTED."""
    x, y, z = coordinates(shape)
    radius = ((x / 0.82) ** 2 + (y / 0.92) ** 2 + (z / 0.86) ** 2).sqrt() + 0.015 * resize(normal(rng, 5, 5, 5), shape)
    folds = torch.minimum(resize(normal(rng, 18, 18, 18), shape).abs(), 14 * x.abs()) + 4 * (0.68 - radius).clamp(min=0)
    labels = torch.zeros(tuple(shape), dtype=torch.uint8)
    for label, outer in ((5, 1), (6, 0.96), (4, 0.91), (1, 0.85)):
        labels[radius < outer] = label
    labels[(radius < 0.82) & (folds > 0.05)] = 2
    labels[(radius < 0.77) & (folds > 0.3)] = 3
    labels[((x.abs() - 0.24) / 0.1) ** 2 + (y / 0.17) ** 2 + ((z + 0.06) / 0.14) ** 2 < 1] = 2
    labels[((x.abs() - 0.07 - 0.7 * y**2) / 0.055) ** 2 + (y / 0.36) ** 2 + (z / 0.13) ** 2 < 1] = 1
    return labels


def head_scan(rng: Rng, shape: Sequence[int]) -> Tensor:
    """T1-weighted, with partial volume, and without bias or noise."""
    return resize(torch.tensor(T1_WEIGHTED, dtype=torch.float32)[head_labels(rng, shape).int()], shape)


def pelvis_slice(rng: Rng, size: int) -> Tensor:
    """(row, column) in HU, about 380 mm wide."""
    y, x = coordinates((size, size)) + 0.012 * torch.stack([clouds(rng, 9, (size, size)) for _ in range(2)])
    hu = torch.full((size, size), -1000.0)
    organs = [  # mirrored left and right: centre x and y, half width and height, HU
        (0, 0, 0.9, 0.6, 30),
        (0, 0, 0.885, 0.585, -100),
        (0.4, 0.1, 0.36, 0.36, 50),
        (0, -0.36, 0.32, 0.09, 50),
        (0, 0.02, 0.27, 0.3, -90),
        (0, -0.1, 0.17, 0.14, 10),
        (0, 0.2, 0.08, 0.07, 40),
        (0, 0.19, 0.03, 0.025, -900),
        (0.33, -0.3, 0.025, 0.025, 180),
        (0.4, 0, 0.17, 0.21, 800),
        (0.4, 0, 0.155, 0.195, 220),
        (0.45, -0.02, 0.135, 0.135, 70),
        (0.45, -0.02, 0.12, 0.12, 650),
        (0.45, -0.02, 0.108, 0.108, 300),
        (0, 0.42, 0.09, 0.04, 450),
    ]
    for across, down, width, height, value in organs:
        hu[((x.abs() - across) / width) ** 2 + ((y - down) / height) ** 2 < 1] = value
    texture = (4 + 40 * (hu > 200)) * clouds(rng, size // 5, hu.shape) + 14 * normal(rng, size, size)
    return blurred(hu + texture * (hu > -500), 0.7)


def paving(rng: Rng, shape: tuple[int, int]) -> Tensor:
    """Sunlit stones, as (3, row, column) from 0 to 1."""
    y, x = (coordinates(shape) + 1) * torch.tensor([4.5, 3 * shape[1] / shape[0]])[:, None, None]
    x = x + 0.5 * (y.floor() % 2)
    stones = torch.tensor([0.72, 0.66, 0.58]) * uniform(rng, 0.92, 1.08, 10, int(x.max()) + 1, 1)
    joints = blurred((y % 1 < 0.07) | (x % 1 < 0.045), max(shape) / 500)
    grain = 0.025 * clouds(rng, 30, shape) + 0.04 * clouds(rng, 160, shape) + 0.03 * normal(rng, *shape)
    return (stones[y.int(), x.int()].movedim(-1, 0) * (1 - 0.4 * joints) * (1 + grain)).clamp(0, 1)


def tree_shadow(rng: Rng, shape: tuple[int, int]) -> Tensor:
    """The share of sunlight that a trunk and its crown block."""
    y, x = coordinates(shape)
    crown = (x - 0.2) ** 2 + (y + 0.25) ** 2 + 0.07 * clouds(rng, 14, shape) < 0.3
    return blurred(crown | ((x + 0.45 * y - 0.1).abs() < 0.07) & (y > 0), max(shape) / 250)


def as_pixels(photo: Tensor, dtype: Any = np.uint8) -> np.ndarray:
    """(channel, row, column) from 0 to 1, as a file holds it."""
    return (photo.permute(1, 2, 0) * np.iinfo(dtype).max).round().numpy().astype(dtype, order="C")
