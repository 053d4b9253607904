"""Cast shadows: sunlight is blocked, and the dimmer, bluer light of the sky remains."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor

from eda_cli.training.draws import Rng, blurred, chance, clouds, coordinates, log_uniform, normal

MATTE_SIDE = 256  # penumbra widths are in pixels of a picture this size


@dataclass(frozen=True)
class Lighting:
    depth: Tensor
    """−log of the light left in full shadow, for each channel."""
    gamma: float
    """The camera's tone curve."""
    black_shift: float = 0
    """Glare and contrast curves lift or crush the darkest tones."""
    shoulder: float = 0
    """Cameras compress highlights, so a bright surface seems to lose less light than a dark one."""


DAYLIGHT = Lighting(torch.tensor([1.9, 1.75, 1.5]), 2.2)


def draw_lighting(rng: Rng) -> Lighting:
    skylight = torch.tensor([1, 0, -1.4]) * rng.triangular(-0.14, 0.06, 0.25)  # below zero is a lamp-lit room
    depth = rng.uniform(0.35, 3) * (1 + skylight + 0.025 * normal(rng, 3))
    return Lighting(depth, rng.uniform(1.5, 2.4), rng.triangular(-0.05, 0, 0.035), 1.5 * rng.random() ** 2)


def draw_matte(rng: Rng, shape: tuple[int, int]) -> Tensor:
    """The share of the direct light that something outside the picture blocks at each pixel."""
    penumbra = log_uniform(rng, 0.25, 6)
    side = MATTE_SIDE if penumbra > 0.5 and max(shape) <= MATTE_SIDE else 2 * MATTE_SIDE  # hard edges need sub-pixels
    scale = side / max(shape)
    canvas = (max(round(shape[0] * scale), 1), max(round(shape[1] * scale), 1))
    distance = (1.5 * clouds(rng, 3, canvas)).sigmoid()
    matte = with_penumbra(rng, draw_silhouette(rng, canvas), penumbra * side / MATTE_SIDE, distance)
    if chance(rng, 0.08):  # a second lamp
        offset = (rng.normal(0, 0.03, 2) * side).tolist()
        matte = torch.lerp(matte, torch.from_numpy(ndimage.shift(matte, offset, order=0, mode="nearest")), 0.35)
    return F.interpolate(matte[None, None], size=shape, mode="bilinear")[0, 0]


def with_penumbra(rng: Rng, silhouette: Tensor, width: float, distance: Tensor) -> Tensor:
    """The penumbra widens with the `distance` from the occluder, which runs from 0 to 1."""
    growth = rng.uniform(1, 1.8)
    near, middle, far = (blurred(silhouette, width * growth**power) for power in (-0.5, 0.5, 1.5))
    return torch.lerp(torch.lerp(near, middle, (2 * distance).clamp(max=1)), far, (2 * distance - 1).clamp(min=0))


def shade(photo: Tensor, matte: Tensor, lighting: Lighting, unevenness: Tensor | float = 1) -> Tensor:
    """(channel, row, column) from 0 to 1, under the shadow. Light mixes linearly, before the tone curve."""
    depth = lighting.depth if len(photo) == 3 else lighting.depth[1:2]
    light = 1 - matte + matte * (-depth[:, None, None] * unevenness).exp()
    shaded = photo / (1 + lighting.shoulder * (1 - photo)) * light ** (1 / lighting.gamma)
    shaded = shaded * (1 + lighting.shoulder) / (1 + lighting.shoulder * shaded)
    return torch.where(matte > 0, shaded + matte * lighting.black_shift, photo).clamp(0, 1)


def cast_shadow(rng: Rng, photo: Tensor, matte: Tensor) -> Tensor:
    """`shade` under random, slightly uneven light, with the noise that dark parts of a photo have."""
    unevenness = 1 + rng.uniform(0.01, 0.1) * clouds(rng, int(rng.integers(2, 5)), matte.shape)
    if chance(rng, 0.55):  # the occluder hides more of the sky from the shadow's middle
        coarse = blurred(F.adaptive_avg_pool2d(matte[None], 32), 2.5)
        middle = F.interpolate(coarse[None], size=matte.shape, mode="bilinear")[0, 0]
        unevenness = unevenness + rng.uniform(0, 0.3) * (middle - 0.7)
    grain = rng.uniform(1, 4)
    if chance(rng, 0.35):  # grass and gravel fray the edge, and diffuse light flattens their own small shadows
        brightness = (photo.mean(0) + 0.05).log()
        relief = (brightness - blurred(brightness, grain)).clamp(-0.7, 0.7)
        matte = (matte - rng.uniform(0, 4) * matte * (1 - matte) * relief).clamp(0, 1)
        unevenness = unevenness + rng.uniform(0, 0.4) * relief
    shaded = shade(photo, matte, draw_lighting(rng), unevenness)
    shaded = shaded + matte * rng.normal(0.02, 0.08) * (shaded - shaded.mean(0))  # gloss, and the colour matrix
    return (shaded + matte * 0.008 * rng.random() * normal(rng, *photo.shape)).clamp(0, 1)


def draw_silhouette(rng: Rng, shape: Sequence[int]) -> Tensor:
    """A boolean (row, column) outline that covers between 1% and 75% of the picture, where one can be found."""
    for _ in range(10):
        draw = (_limbs, _blob, _corner, _foliage, _railings)[rng.choice(5, p=[0.5, 0.2, 0.14, 0.1, 0.06])]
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
