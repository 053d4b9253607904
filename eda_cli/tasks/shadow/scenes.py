"""What photo collections lack: documents, pavements, things that are dark without being shadows, and whole cases."""

import math
import string
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import DTypeLike
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from eda_cli.image import Photo
from eda_cli.tasks.shadow.physics import cast_shadow, draw_matte, draw_silhouette, turned, with_penumbra
from eda_cli.training.data import as_tensor
from eda_cli.training.draws import Rng, blurred, chance, clouds, coordinates, log_uniform, normal, uniform


def draw_document(rng: Rng, size: int) -> Tensor:
    """A printed page, as (3, size, size) from 0 to 1."""
    paper = rng.uniform(170, 250) * rng.uniform(0.93, 1, 3)
    page = Image.new("RGB", (size, size), tuple(paper.astype(int).tolist()))
    pen, height = ImageDraw.Draw(page), int(size * rng.uniform(0.018, 0.06)) + 1
    font, letters = ImageFont.load_default(height), list(string.ascii_lowercase + " " * 6)
    ink = tuple((rng.uniform(10, 90) * rng.uniform(0.7, 1.3, 3)).astype(int).tolist())
    for top in range(height, size - height, int(height * rng.uniform(1.2, 2))):
        if chance(rng, 0.85):
            text = "".join(rng.choice(letters, int(size / height * rng.uniform(0.8, 2))))
            pen.text((0.06 * size, top), text, ink, font)
    for _ in range(rng.integers(3)):
        corner = rng.uniform(0, 0.8 * size, 2)
        box = [*corner, *(corner + rng.uniform(0.1, 0.4, 2) * size)]
        pen.rectangle(box, tuple(rng.integers(20, 230, 3).tolist()), ink)
    return torch.from_numpy(np.array(page)).permute(2, 0, 1) / 255


def add_dark_object(rng: Rng, scene: Tensor, surface: Tensor | None = None) -> Tensor:
    """An object with a surface of its own. A shadow would let the ground's texture show through."""
    shape = scene.shape[1:]
    if surface is None:
        colour = uniform(rng, 0.04, 0.45, 1, 1, 1) * (1 + rng.uniform(0, 0.8) * uniform(rng, -1, 1, 3, 1, 1))
        surface = colour * (1 + 0.15 * rng.random() * clouds(rng, 5, shape) + 0.08 * clouds(rng, 60, shape))
    else:
        surface = surface * rng.uniform(0.25, 0.9)
    return torch.lerp(scene, surface.clamp(0, 1), blurred(draw_silhouette(rng, shape), rng.uniform(0.4, 0.8)))


def recoloured(rng: Rng, scene: Tensor) -> Tensor:
    """Another hue, saturation, contrast and exposure, so that a few hundred photos cannot be learnt by heart."""
    scene = scene[rng.permutation(3)] if chance(rng, 0.3) else scene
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
    stains = sum(clouds(rng, cells, surface.shape[1:]) * (cells / 30) ** slope for cells in (6, 17, 50, 150))
    return surface * (1 + roughness * stains * (1 + 0.2 * normal(rng, 3, 1, 1)))


def beside(rng: Rng, scene: Tensor, surface: Tensor) -> Tensor:
    """A second surface along a straight border or as a stripe: a lawn, a wall, a kerb, paint."""
    across = turned(rng, coordinates(scene.shape[1:]), rng.uniform(-0.7, 0.7, 2).tolist())[0]
    across = across + 0.015 * rng.random() ** 3 * clouds(rng, 40, across.shape)
    across = log_uniform(rng, 0.02, 0.4) - across.abs() if chance(rng, 0.4) else across
    joint = 1 - chance(rng, 0.4) * rng.uniform(0.2, 0.7) * (-((across / rng.uniform(0.005, 0.025)) ** 2)).exp()
    return torch.lerp(scene, surface, (across * rng.uniform(150, 500)).sigmoid()) * joint


def add_standing_object(rng: Rng, scene: Tensor, surface: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The scene with a box or a bottle in it, the share of each pixel that it covers, and the matte of its shadow."""
    points = coordinates(scene.shape[1:])
    up, across = turned(rng, points, rng.uniform(-0.6, 0.6, 2).tolist())
    height, width, power = rng.uniform(0.25, 1), log_uniform(rng, 0.05, 0.35), int(rng.choice([2, 4, 12]))
    taper, sun, length = rng.uniform(-0.3, 0.6), rng.choice([-1, 1]) * rng.uniform(0.5, 2.6), log_uniform(rng, 0.6, 2)

    def outline(up: Tensor, across: Tensor) -> Tensor:
        level = (up + 0.4 * width) / height
        return (2 * level - 1).abs() ** power + (across / width / (1 - taper * level.clamp(0, 1))).abs() ** power < 1

    cover = blurred(outline(up, across), rng.uniform(0.4, 0.8))
    unlit_side = ((across / width - rng.uniform(-0.7, 0.7)) * rng.choice([-30, -3, 3, 30])).sigmoid()
    body = surface * rng.uniform(0.3, 1.3) * (1 - rng.uniform(0, 0.55) * unlit_side)
    away = (up * math.cos(sun) + across * math.sin(sun)) / length
    shadow = outline(away, across * math.cos(sun) - up * math.sin(sun))
    matte = with_penumbra(rng, shadow, log_uniform(rng, 0.6, 4), (away / height).clamp(0, 1))
    return torch.lerp(scene, body.clamp(0, 1), cover), cover, matte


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
        photo = add_dark_object(rng, photo)[:channels]
    matte = draw_matte(rng, (rows, columns))
    return Case(cast_shadow(rng, photo, matte), photo, matte > 0.5)


def simulate(rng: Rng, photo: Photo, effects: Collection[str]) -> dict[str, Photo]:
    """The files of one case, by role."""
    case = shadow_case(rng, as_tensor(photo), effects)
    truth, degraded = (Photo(as_pixels(each, photo.pixels.dtype)) for each in (case.truth, case.degraded))
    return {"truth": truth, "mask": Photo(as_pixels(case.mask[None].float())), "input": degraded}
