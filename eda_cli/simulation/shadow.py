"""Cast shadows: sunlight is blocked, and the dimmer, bluer light of the sky remains."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from eda_cli.simulation.draws import Rng, chance, clouds, log_uniform, normal
from eda_cli.simulation.silhouettes import blurred, draw_silhouette

MATTE_SIDE = 256  # penumbra widths are in pixels of a picture this size


@dataclass(frozen=True)
class Lighting:
    depth: Tensor
    """−log of the light left in full shadow, for each channel."""
    gamma: float
    """The camera's tone curve."""
    black_shift: float = 0
    """Glare and contrast curves lift or crush the darkest tones."""


DAYLIGHT = Lighting(torch.tensor([1.9, 1.75, 1.5]), 2.2)


def draw_lighting(rng: Rng) -> Lighting:
    skylight = torch.tensor([1, 0, -1.4]) * rng.uniform(-0.05, 0.2)
    depth = rng.uniform(0.4, 2.9) * (1 + skylight + 0.02 * normal(rng, 3))
    return Lighting(depth, rng.uniform(1.6, 2.4), rng.uniform(-0.04, 0.03))


def draw_matte(rng: Rng, shape: tuple[int, int]) -> Tensor:
    """The share of the direct light that is blocked at each pixel. The penumbra widens away from the occluder."""
    penumbra = log_uniform(rng, 0.2, 6)
    side = MATTE_SIDE if penumbra > 0.7 and max(shape) <= MATTE_SIDE else 2 * MATTE_SIDE  # hard edges need sub-pixels
    scale = side / max(shape)
    canvas = (max(round(shape[0] * scale), 1), max(round(shape[1] * scale), 1))
    silhouette, width = draw_silhouette(rng, canvas), penumbra * side / MATTE_SIDE
    near, far = blurred(silhouette, width), blurred(silhouette, width * rng.uniform(1, 2.2))
    matte = torch.lerp(near, far, (1.5 * clouds(rng, 3, canvas)).sigmoid())
    return F.interpolate(matte[None, None], size=shape, mode="bilinear")[0, 0]


def shade(photo: Tensor, matte: Tensor, lighting: Lighting, unevenness: Tensor | float = 1) -> Tensor:
    """(channel, row, column) from 0 to 1, under the shadow. Light mixes linearly, before the tone curve."""
    depth = lighting.depth if len(photo) == 3 else lighting.depth[1:2]
    light = 1 - matte + matte * (-depth[:, None, None] * unevenness).exp()
    return (photo * light ** (1 / lighting.gamma) + matte * lighting.black_shift).clamp(0, 1)


def cast_shadow(rng: Rng, photo: Tensor, matte: Tensor) -> Tensor:
    """`shade` under random, slightly uneven light, with the noise that dark parts of a photo have."""
    unevenness = 1 + rng.uniform(0.02, 0.1) * clouds(rng, 3, matte.shape)
    if chance(rng, 0.4):  # the occluder hides more of the sky from the shadow's middle
        coarse = blurred(F.adaptive_avg_pool2d(matte[None], 32), 2.5)
        middle = F.interpolate(coarse[None], size=matte.shape, mode="bilinear")[0, 0]
        unevenness = unevenness + rng.uniform(0, 0.3) * (middle - 0.7)
    shaded = shade(photo, matte, draw_lighting(rng), unevenness)
    return (shaded + matte * 0.008 * rng.random() * normal(rng, *photo.shape)).clamp(0, 1)
