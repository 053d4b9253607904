"""Random numbers and textures that the simulators share."""

import math
from collections.abc import Collection, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor

Rng = np.random.Generator


def chance(rng: Rng, probability: float) -> bool:
    """True with this probability."""
    return bool(rng.random() < probability)


def log_uniform(rng: Rng, low: float, high: float) -> float:
    """Uniform in the logarithm, from `low` to `high`."""
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def normal(rng: Rng, *shape: int) -> Tensor:
    """Standard normal float32 values."""
    return torch.randn(shape, generator=torch.Generator().manual_seed(int(rng.integers(2**62))))


def uniform(rng: Rng, low: float, high: float, *shape: int) -> Tensor:
    """float32 values from `low` to `high`."""
    return torch.from_numpy(rng.uniform(low, high, shape)).float()


def clouds(rng: Rng, cells: int, shape: Sequence[int]) -> Tensor:
    """2-D noise of about unit spread, with `cells` independent values along each side."""
    return F.interpolate(normal(rng, 1, 1, cells, cells), size=tuple(shape), mode="bicubic")[0, 0]


def coordinates(shape: Sequence[int]) -> Tensor:
    """(axis, *shape), from −1 to 1 over each side."""
    return torch.stack(torch.meshgrid(*((2 * torch.arange(n) + 1) / n - 1 for n in shape), indexing="ij"))


def pick_point(rng: Rng, weights: Tensor) -> tuple[int, ...]:
    """An index, drawn in proportion to `weights`."""
    return tuple(pick_points(rng, weights[None])[0].tolist())


def pick_points(rng: Rng, weights: Tensor) -> np.ndarray:
    """`pick_point` for each of a batch, as (sample, axis)."""
    cumulative = (weights.flatten(1).cpu().double() + 1e-12).cumsum(1)
    levels = torch.from_numpy(rng.random((len(weights), 1))) * cumulative[:, -1:]
    return np.stack(np.unravel_index(torch.searchsorted(cumulative, levels)[:, 0].tolist(), weights.shape[1:]), 1)


def random_view(
    rng: Rng, images: Tensor, size: int, zoom: float, angle: float, shift: float, padding: str, bend: float = 0
) -> Tensor:
    """(channel, row, column) seen turned, bent, perhaps mirrored, and off centre. `zoom` is the share in view."""
    cos, sin, mirror = zoom * math.cos(angle), zoom * math.sin(angle), rng.choice([-1, 1])
    x, y = rng.uniform(-shift, shift, 2)
    matrix = torch.tensor([[[mirror * cos, -sin, x], [mirror * sin, cos, y]]], dtype=torch.float32)
    grid = F.affine_grid(matrix, [1, 1, size, size], align_corners=False)
    grid = grid + bend * zoom * torch.stack([clouds(rng, 4, (size, size)) for _ in range(2)], -1)
    return F.grid_sample(images[None], grid, "bicubic", padding, align_corners=False)[0]


def blurred(image: Tensor, sigma: float) -> Tensor:
    """With a Gaussian of `sigma` pixels over the last two axes."""
    return torch.from_numpy(ndimage.gaussian_filter(image.float().numpy(), sigma, mode="nearest", axes=(-2, -1)))


def chosen(rng: Rng, options: Sequence[str], wanted: Collection[str]) -> str:
    """One of the wanted options, or any if none is wanted."""
    return str(rng.choice([option for option in options if option in wanted] or options))
