"""Cast shadows: direct light is blocked, and the dimmer light of the sky or the room remains.

Photos are (sample, channel, row, column) from 0 to 1. A whole batch is lit at once, on its own device.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from eda_cli.runtime.device import CPU
from eda_cli.training.draws import Rng, coordinates


class Dice:
    """Random values for each sample of a batch, as (sample, channel, 1, 1), made on its device."""

    def __init__(self, rng: Rng, samples: int, device: torch.device = CPU) -> None:
        self.samples, self.device = samples, device
        self.generator = torch.Generator(device).manual_seed(int(rng.integers(2**62)))

    def uniform(self, low: float = 0, high: float = 1) -> Tensor:
        """From `low` to `high`."""
        return torch.empty(self.samples, 1, 1, 1, device=self.device).uniform_(low, high, generator=self.generator)

    def normal(self, mean: float = 0, spread: float = 1, shape: Sequence[int] = (1, 1, 1)) -> Tensor:
        """With this `shape` for each sample."""
        return torch.empty(self.samples, *shape, device=self.device).normal_(mean, spread, generator=self.generator)

    def chance(self, probability: float) -> Tensor:
        """True with this probability."""
        return self.uniform() < probability

    def clouds(self, cells: int, shape: Sequence[int]) -> Tensor:
        """A smooth plane of about unit spread, with `cells` independent values along each side."""
        return F.interpolate(self.normal(shape=(1, cells, cells)), size=tuple(shape), mode="bilinear") * 1.3

    def colour(self, red: float, green: float, blue: float) -> Tensor:
        """A constant, as (3, 1, 1)."""
        return torch.tensor([red, green, blue]).view(3, 1, 1).to(self.device, non_blocking=True)


@dataclass(frozen=True)
class Lighting:
    """One light, or one for each sample."""

    depth: Tensor
    """−log of the light left in full shadow, as (..., channel)."""
    gamma: Tensor | float
    """The camera's tone curve."""
    black_shift: Tensor | float = 0
    """Glare and contrast curves lift or crush the darkest tones."""
    shoulder: Tensor | float = 0
    """Cameras compress highlights, so a bright surface seems to lose less light than a dark one."""


DAYLIGHT = Lighting(torch.tensor([1.9, 1.75, 1.5]), 2.2)


def draw_lighting(dice: Dice, is_indoors: Tensor) -> Lighting:
    """Fitted to the drop in log brightness, and in red against blue, across the edges of real shadows."""
    drop = (torch.where(is_indoors, 0.5, 0.85) * dice.normal(0, 0.55).exp()).clamp(0.12, 2.5)
    sky = torch.where(dice.chance(0.2), dice.uniform(0.3, 1), dice.normal(0.2, 0.12))
    blueness = torch.where(dice.chance(0.15) | is_indoors & dice.chance(0.6), dice.normal(-0.06, 0.17), sky)
    stray = dice.normal(shape=(3, 1, 1)) * torch.where(dice.chance(0.12), 0.12, 0.025)
    gamma = dice.uniform(1.5, 2.4)
    depth = gamma * drop * (1 + blueness * dice.colour(0.46, 0.06, -0.54) + stray).clamp(min=0.2)
    black_shift = (dice.uniform(0, 0.035) - dice.uniform(0, 0.05)) * drop.clamp(max=0.5) * 2
    return Lighting(depth[..., 0, 0], gamma, black_shift * dice.chance(0.8), 2 * dice.uniform() ** 2)


def shade(photo: Tensor, matte: Tensor, lighting: Lighting, unevenness: Tensor | float = 1) -> Tensor:
    """One photo or a batch, under the shadow. Light mixes linearly, before the tone curve."""
    depth = lighting.depth if photo.shape[-3] == 3 else lighting.depth[..., 1:2]
    light = (1 - matte + matte * (-depth[..., None, None] * unevenness).exp()).clamp(min=1e-6)
    shaded = photo / (1 + lighting.shoulder * (1 - photo)) * (light.log() / lighting.gamma).exp()
    shaded = shaded * (1 + lighting.shoulder) / (1 + lighting.shoulder * shaded)
    return torch.where(matte > 0, shaded + matte * lighting.black_shift, photo).clamp(0, 1)


def cast_shadow(
    dice: Dice, photo: Tensor, matte: Tensor, skin: Tensor | None = None, is_indoors: Tensor | None = None
) -> Tensor:
    """`shade` under random, slightly uneven light. `matte` and `skin` are shares of each pixel, in one channel."""
    shape, lighting = photo.shape[2:], draw_lighting(dice, dice.chance(0) if is_indoors is None else is_indoors)
    # The occluder hides more of the sky from the shadow's middle, and most where it comes close to the surface.
    middle = F.interpolate(smoothed(F.adaptive_avg_pool2d(matte, 32), 2.5), size=shape, mode="bilinear") - 0.7
    unevenness = 1 + dice.uniform(0, 0.12) * dice.clouds(3, shape) + dice.uniform(-0.2, 0.4).clamp(min=0) * middle
    offsets = coordinates(shape).to(photo) - dice.normal(0, 0.7, (2, 1, 1))
    nearness = (-offsets.square().sum(1, keepdim=True) / dice.uniform(0.2, 1.2)).exp()
    unevenness = unevenness + 1.1 * dice.uniform() ** 2 * nearness * (1 if skin is None else 1 - skin)
    # Grass and gravel fray the edge, and diffuse light flattens their own small shadows.
    brightness = (photo.mean(1, keepdim=True) + 0.05).log()
    relief = (brightness - smoothed(brightness, 2.5)).clamp(-0.7, 0.7) * dice.chance(0.35)
    relief = relief if skin is None else relief * (1 - skin)
    matte = (matte - dice.uniform(0, 4) * matte * (1 - matte) * relief).clamp(0, 1)
    unevenness = unevenness + dice.uniform(0, 0.4) * relief
    if skin is not None:  # red light travels furthest under skin
        spread = torch.lerp(smoothed(matte, 1.2), smoothed(matte, 3.5), dice.uniform())
        reach = dice.uniform(-0.3, 1.3).clamp(0, 1) * dice.colour(1, 0.2, 0.05)
        matte = matte + reach * torch.maximum(skin, dice.chance(0.04)) * (spread - matte)
    shaded = shade(photo, matte, lighting, unevenness)
    # A photo that was shrunk has mixed its edge after the tone curve.
    umbra = shade(photo, torch.ones_like(matte), lighting, unevenness)
    shaded = torch.lerp(shaded, photo + matte * (umbra - photo), dice.uniform(-0.5, 1.2).clamp(0, 1))
    # Gloss, light that a coloured surface throws back on itself, and the camera's colour matrix.
    saturation = torch.where(dice.chance(0.15), dice.uniform(0, 0.4), dice.normal(0.02, 0.07))
    shaded = shaded + matte * saturation * (shaded - shaded.mean(1, keepdim=True))
    return (shaded + matte * dice.uniform(0, 0.006) * dice.normal(shape=photo.shape[1:])).clamp(0, 1)


def exposed(dice: Dice, photo: Tensor) -> Tensor:
    """With another white balance, exposure and contrast."""
    balance = dice.normal(shape=(3, 1, 1)) * torch.where(dice.chance(0.1), 0.09, 0.03) + dice.normal(-0.03, 0.08)
    return (photo.clamp(min=1e-4).log() * dice.normal(0, 0.1).exp() + balance).exp().clamp(max=1)


def photographed(dice: Dice, *photos: Tensor) -> list[Tensor]:
    """All through one camera, whose sharpening rims a shadow's edge, and whose colour is coarser than its detail."""
    shape = photos[0].shape[1:]
    noise = dice.normal(shape=shape) * dice.uniform(0, 0.006)
    noise = noise + dice.normal(shape=(1, *shape[1:])) * 0.025 * dice.uniform() ** 6
    is_processed, is_grey = dice.chance(0.6), dice.chance(0.04)
    colour_loss = dice.uniform(0.5, 1) * is_processed
    sharpening = dice.uniform(0, 1.8) * is_processed

    def developed(photo: Tensor) -> Tensor:
        detail = photo + noise - smoothed(photo + noise, 0.85)
        photo = photo + noise + sharpening * detail.mean(1, keepdim=True) - colour_loss * detail
        return (255 * torch.where(is_grey, photo.mean(1, keepdim=True), photo).clamp(0, 1)).round() / 255

    return [developed(photo) for photo in photos]


def miscoloured(dice: Dice, share: float, *photos: Tensor) -> list[Tensor]:
    """This share of the samples as a careless photographer might take them, since skin must be known in those too."""
    is_chosen = dice.chance(share)
    balance = (dice.normal(0, 0.12, (3, 1, 1)) - dice.uniform(-0.8, 1).clamp(min=0)).exp()
    saturation, softness = dice.uniform(0.5, 1.4) * dice.chance(0.75), dice.uniform(-1, 1).clamp(min=0)

    def taken(photo: Tensor) -> Tensor:
        tinted = torch.lerp(photo, smoothed(photo, 1), softness) * balance
        return torch.lerp(tinted.mean(1, keepdim=True), tinted, saturation).clamp(0, 1)

    return [torch.where(is_chosen, taken(photo), photo) for photo in photos]


def smoothed(images: Tensor, sigma: float) -> Tensor:
    """A batch, with a Gaussian blur of `sigma` pixels."""
    radius, channels = round(2.5 * sigma), images.shape[1]
    bell = (-0.5 * (torch.arange(-radius, radius + 1, device=images.device) / sigma) ** 2).softmax(0)
    kernel, padded = bell.expand(channels, 1, 1, -1), F.pad(images.contiguous(), (radius,) * 4, mode="replicate")
    return F.conv2d(F.conv2d(padded, kernel, groups=channels), kernel.mT, groups=channels)
