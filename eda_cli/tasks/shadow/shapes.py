"""The shapes of simulated shadows, and the masks that people draw of them."""

import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor

from eda_cli.training.draws import Rng, blurred, chance, clouds, coordinates, log_uniform

MATTE_SIDE = 256  # widths are in pixels of a picture this size


def stretched(plane: Tensor, shape: Sequence[int]) -> Tensor:
    """(row, column) at another size."""
    return F.interpolate(plane.float()[None, None], size=tuple(shape), mode="bilinear")[0, 0]


def softened(plane: Tensor, sigma: float) -> Tensor:
    """A Gaussian blur of (row, column). A wide one is worked out on a coarser grid."""
    step = min(int(sigma / 2), min(plane.shape))
    if step < 2:
        return blurred(plane, sigma)
    coarse = F.adaptive_avg_pool2d(plane.float()[None], (plane.shape[0] // step, plane.shape[1] // step))[0]
    return stretched(blurred(coarse, sigma / step), plane.shape)


def fractal(rng: Rng, shape: Sequence[int], cells: Sequence[int], slope: float = 0) -> Tensor:
    """Noise of about unit spread at several scales. A negative `slope` favours the coarse ones."""
    weights = np.array(cells, float) ** slope
    weights /= np.linalg.norm(weights)
    return torch.stack([float(w) * clouds(rng, count, shape) for w, count in zip(weights, cells, strict=True)]).sum(0)


def draw_matte(rng: Rng, shape: tuple[int, int], penumbras: tuple[float, float] = (0.25, 7)) -> Tensor:
    """The share of the direct light that something outside the picture blocks at each pixel."""
    penumbra = log_uniform(rng, *penumbras)
    side = MATTE_SIDE if penumbra > 0.4 and max(shape) <= MATTE_SIDE else 2 * MATTE_SIDE  # hard edges need sub-pixels
    scale = side / max(shape)
    canvas = (max(round(shape[0] * scale), 1), max(round(shape[1] * scale), 1))
    distance = (1.5 * clouds(rng, 3, canvas)).sigmoid()
    matte = with_penumbra(rng, draw_silhouette(rng, canvas), penumbra * side / MATTE_SIDE, distance)
    if chance(rng, 0.08 if penumbra < 3 else 0.3):  # a second lamp
        offset = (rng.normal(0, 0.03 + penumbra / 100, 2) * side).tolist()
        matte = torch.lerp(matte, torch.from_numpy(ndimage.shift(matte, offset, order=0, mode="nearest")), 0.35)
    return stretched(matte, shape)


def with_penumbra(rng: Rng, silhouette: Tensor, width: float, distance: Tensor) -> Tensor:
    """The penumbra widens with the `distance` from the occluder, which runs from 0 to 1."""
    growth = rng.uniform(1, 1.8)
    near, middle, far = (softened(silhouette, width * growth**power) for power in (-0.5, 0.5, 1.5))
    return torch.lerp(torch.lerp(near, middle, (2 * distance).clamp(max=1)), far, (2 * distance - 1).clamp(min=0))


def close_mask(rng: Rng, matte: Tensor, scene: Tensor) -> Tensor:
    """A threshold with its holes and specks, or a careful outline, as boolean (row, column)."""
    if chance(rng, 0.3):
        doubt = rng.uniform(0.01, 0.07) / (scene.mean(0) + 0.1)
        return blurred(matte + doubt * clouds(rng, 100, matte.shape), 0.7) > rng.uniform(0.35, 0.75)
    return matte + 0.1 * rng.random() * clouds(rng, 64, matte.shape) * (matte > 0.01) > rng.uniform(0.2, 0.75)


def rough_mask(rng: Rng, matte: Tensor) -> Tensor:
    """A quick stroke of a wide brush, too small or too large, that may take in much else. Boolean (row, column)."""
    inside = stretched(matte, (MATTE_SIDE // 2,) * 2).numpy() > 0.5
    if inside.all() or not inside.any():
        return matte > 0.5
    depth = 2 * (ndimage.distance_transform_edt(inside) - ndimage.distance_transform_edt(~inside))
    margin = min(rng.uniform(-14, 13), 0.6 * depth.max()) if chance(rng, 0.85) else -rng.uniform(14, 70)
    wobble = rng.uniform(0, 4) * clouds(rng, int(rng.integers(4, 12)), matte.shape)
    return stretched(blurred(torch.from_numpy(depth), rng.uniform(0.5, 3)), matte.shape) + wobble > margin


def draw_silhouette(rng: Rng, shape: Sequence[int]) -> Tensor:
    """A boolean (row, column) outline that covers between 1% and 75% of the picture, where one can be found."""
    for _ in range(10):
        draw = (_limbs, _hand, _blob, _corner, _foliage, _railings)[rng.choice(6, p=[0.4, 0.1, 0.15, 0.2, 0.1, 0.05])]
        silhouette = draw(rng, coordinates(shape))
        if 0.01 < silhouette.float().mean() < 0.75:
            break
    return silhouette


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


def _hand(rng: Rng, points: Tensor) -> Tensor:
    along, across = turned(rng, points / rng.uniform(0.6, 1.8), rng.uniform(-0.4, 0.4, 2).tolist())
    covered = (torch.hypot(along, across) < 0.3) | (along < 0) & (across.abs() < 0.19)
    for angle in np.linspace(-1, 1, 5) * rng.uniform(0.4, 0.9) + rng.normal(0, 0.06, 5):
        out, aside = (along * math.cos(a) + across * math.sin(a) for a in (angle, angle + math.pi / 2))
        covered |= ((out - 0.35) / rng.uniform(0.2, 0.5)) ** 4 + (aside / 0.06) ** 2 < 1
    return covered


def _blob(rng: Rng, points: Tensor) -> Tensor:
    shape = points.shape[1:]
    return clouds(rng, 4, shape) + 0.5 * rng.random() * clouds(rng, 12, shape) > rng.uniform(0, 1.1)


def _corner(rng: Rng, points: Tensor) -> Tensor:
    """Walls, boards and boxes."""
    covered = torch.ones(points.shape[1:], dtype=torch.bool)
    for _ in range(rng.integers(1, 7)):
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
