"""What photo collections lack: plain walls, pavements, things that are dark without being shadows, and whole cases."""

import colorsys
import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import DTypeLike
from torch import Tensor

from eda_cli.image import Photo
from eda_cli.tasks.shadow.documents import draw_document
from eda_cli.tasks.shadow.physics import Dice, cast_shadow
from eda_cli.tasks.shadow.shapes import draw_matte, draw_silhouette, fractal, turned, with_penumbra
from eda_cli.training.data import as_tensor
from eda_cli.training.draws import Rng, blurred, chance, clouds, coordinates, log_uniform, normal, uniform


def draw_plain(rng: Rng, shape: tuple[int, int]) -> Tensor:
    """A wall, a board or a table, as (3, row, column) from 0 to 1. Most are white, grey or cream."""
    hue, saturation = (rng.uniform(0.1, 0.95), rng.uniform(0, 0.75)) if chance(rng, 0.4) else (0.12, 0.2 * rng.random())
    colour = torch.tensor(colorsys.hsv_to_rgb(hue, saturation, rng.uniform(0.45, 0.97))).float()[:, None, None]
    grain = log_uniform(rng, 0.002, 0.025) * fractal(rng, shape, (5, 40, 170), rng.uniform(-0.5, 0.5))
    return (colour * (1 + grain + 0.015 * normal(rng, 3, 1, 1))).clamp(0, 1)


def draw_cloth(rng: Rng, shape: tuple[int, int]) -> Tensor:
    """Dark fabric, fur or leather, with its folds and its sheen, as (3, row, column) from 0 to 1."""
    colour = uniform(rng, 0.03, 0.4, 1, 1, 1) * (1 + 0.8 * rng.random() ** 2 * uniform(rng, -1, 1, 3, 1, 1))
    folds = (clouds(rng, int(rng.integers(3, 10)), shape).abs() + 0.05).sqrt() - 0.8
    weave = log_uniform(rng, 0.01, 0.15) * fractal(rng, shape, (40, 150))
    return (colour * (rng.random() * folds + weave).exp()).clamp(0, 1)


def add_dark_object(rng: Rng, scene: Tensor, surface: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The scene, and the share of each pixel that the object covers. A shadow would let the ground show through."""
    shape = scene.shape[1], scene.shape[2]
    surface = draw_cloth(rng, shape) if surface is None else surface * log_uniform(rng, 0.12, 0.9)
    cover = blurred(draw_silhouette(rng, shape), rng.uniform(0.4, 0.9))
    return torch.lerp(scene, surface[: len(scene)], cover), cover


def recoloured(rng: Rng, scene: Tensor) -> Tensor:
    """Another hue, saturation, contrast and exposure, so that a few hundred photos cannot be learnt by heart."""
    scene = scene[rng.permutation(3)] if chance(rng, 0.15) else scene
    scene = torch.lerp(scene.mean(0, keepdim=True), scene, rng.uniform(0.4, 1.2) * chance(rng, 0.96))
    scene = scene.clamp(min=1e-4) ** rng.uniform(0.6, 1.2) * (0.04 * normal(rng, 3, 1, 1)).exp()
    exposure = (rng.uniform(0.35, 0.8) / scene.mean().clamp(min=0.15)) ** rng.uniform(0, 0.8)
    return (scene * exposure).clamp(0, 1)


def in_perspective(rng: Rng, surface: Tensor) -> Tensor:
    """The surface as ground that recedes from the camera."""
    points = coordinates(surface.shape[1:])
    grid = points.flip(0) / (1 + rng.uniform(0, 0.5) * turned(rng, points, (0, 0))[0])
    return F.grid_sample(surface[None], grid.movedim(0, -1)[None], "bilinear", "reflection", False)[0]


def weathered(rng: Rng, surface: Tensor) -> Tensor:
    """With stains and grain at every scale."""
    roughness, slope = log_uniform(rng, 0.005, 0.09), rng.uniform(-0.3, 0.4)
    stains = 2 * fractal(rng, surface.shape[1:], (6, 17, 50, 150), slope)
    return surface * (1 + roughness * stains * (1 + 0.2 * normal(rng, 3, 1, 1)))


def beside(rng: Rng, scene: Tensor, surface: Tensor) -> Tensor:
    """A second surface along a straight border or as a stripe: a lawn, a wall, a kerb, paint."""
    across = turned(rng, coordinates(scene.shape[1:]), rng.uniform(-0.7, 0.7, 2).tolist())[0]
    across = across + 0.015 * rng.random() ** 3 * clouds(rng, 40, across.shape)
    across = log_uniform(rng, 0.02, 0.4) - across.abs() if chance(rng, 0.4) else across
    joint = 1 - chance(rng, 0.4) * rng.uniform(0.2, 0.7) * (-((across / rng.uniform(0.005, 0.025)) ** 2)).exp()
    return torch.lerp(scene, surface, (across * rng.uniform(150, 500)).sigmoid()) * joint


def add_standing_objects(rng: Rng, scene: Tensor, surfaces: list[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
    """The scene with an object of each surface, the share of each pixel that they cover, and their shadows' matte."""
    points, tilt = coordinates(scene.shape[1:]), rng.uniform(0, 2 * math.pi)
    sun, length = rng.choice([-1, 1]) * rng.uniform(0.5, 2.9), log_uniform(rng, 0.4, 2)
    penumbra, covered, matte = log_uniform(rng, 0.45, 4), torch.zeros_like(scene[0]), torch.zeros_like(scene[0])
    for surface in surfaces:
        y, x = points - uniform(rng, -0.65, 0.65, 2, 1, 1)
        up, across = x * math.cos(tilt) + y * math.sin(tilt), y * math.cos(tilt) - x * math.sin(tilt)
        height, width = rng.uniform(0.25, 1.1), log_uniform(rng, 0.05, 0.4)
        away = (up * math.cos(sun) + across * math.sin(sun)) / length
        levels = torch.stack([up, away]) + 0.3 * width
        sideways = torch.stack([across, across * math.cos(sun) - up * math.sin(sun)])
        body, shadow = _figure(rng, levels / height, sideways / width)
        cover = blurred(body, rng.uniform(0.4, 0.8))
        unlit_side = ((across / width - rng.uniform(-0.7, 0.7)) * np.sign(sun) * rng.choice([3, 30])).sigmoid()
        lit = surface * log_uniform(rng, 0.25, 1.5) * (1 - rng.uniform(0, 0.55) * unlit_side)
        scene, covered = torch.lerp(scene, lit.clamp(0, 1), cover), torch.maximum(covered, cover)
        matte = torch.maximum(matte, with_penumbra(rng, shadow, penumbra, (away / height).clamp(0, 1)))
    return scene, covered, matte * (1 - covered)


def _figure(rng: Rng, level: Tensor, across: Tensor) -> Tensor:
    """A box, a bottle, or something on legs. `level` runs from 0 at its foot to 1, and `across` from -1 to 1."""
    power, taper = int(rng.choice([2, 4, 12])), rng.uniform(-0.3, 0.6)
    girth = 1 - taper * level.clamp(0, 1) + 0.3 * rng.random() ** 2 * (rng.uniform(4, 16) * level).sin()
    inside = (2 * level - 1) ** power + (across / girth) ** power < 1
    if chance(rng, 0.3):
        legs = (across * rng.uniform(0.7, 1.6) + rng.random()) % 1 < rng.uniform(0.15, 0.6)
        inside &= legs | (level > rng.uniform(0.3, 0.6))
    return inside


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


def as_pixels(photo: Tensor, dtype: DTypeLike = np.uint8) -> np.ndarray:
    """(channel, row, column) from 0 to 1, as a file holds it."""
    return (photo.permute(1, 2, 0) * np.iinfo(np.dtype(dtype).name).max).round().numpy().astype(dtype, order="C")


@dataclass(frozen=True)
class Case:
    """A degraded photo, its truth, and the shadow."""

    degraded: Tensor
    truth: Tensor
    mask: Tensor


def shadow_case(rng: Rng, photo: Tensor, effects: Collection[str] = ()) -> Case:
    """(channel, row, column) from 0 to 1."""
    channels, rows, columns = photo.shape
    if "document" in effects:
        photo = draw_document(rng, max(rows, columns))[:channels, :rows, :columns]
    if "dark-object" in effects:
        photo = add_dark_object(rng, photo)[0]
    matte = draw_matte(rng, (rows, columns))
    return Case(cast_shadow(Dice(rng, 1), photo[None], matte[None, None])[0], photo, matte > 0.5)


def simulate(rng: Rng, photo: Photo, effects: Collection[str]) -> dict[str, Photo]:
    """The files of one case, by role."""
    case = shadow_case(rng, as_tensor(photo), effects)
    truth, degraded = (Photo(as_pixels(each, photo.pixels.dtype)) for each in (case.truth, case.degraded))
    return {"truth": truth, "mask": Photo(as_pixels(case.mask[None].float())), "input": degraded}
