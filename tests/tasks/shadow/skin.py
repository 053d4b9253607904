"""Drawn skin of every tone, and the marks on it that are dark without being shadows."""

import cv2
import numpy as np
import torch
from torch import Tensor

from eda_cli.tasks.shadow.shapes import draw_silhouette, turned
from eda_cli.training.draws import Rng, blurred, chance, clouds, coordinates, log_uniform, normal

TONES = ((244, 222, 208), (228, 180, 152), (204, 152, 114), (164, 114, 80), (114, 76, 54), (66, 46, 38))
"""From the lightest skin to the darkest, in sRGB."""
PIGMENTS = {
    "mole": (0.65, 1, 1.2),
    "blue naevus": (1.1, 1, 0.8),
    "bruise": (0.8, 1.1, 0.65),
    "wound": (0.4, 1.3, 1.2),
    "tattoo": (1.05, 1, 0.92),
}
"""How much of red, green and blue each mark absorbs."""


def draw_skin(rng: Rng, shape: tuple[int, int], tone: float) -> Tensor:
    """(3, row, column) from 0 to 1. `tone` runs from 0, the lightest, to 1."""
    colour = [np.interp(tone, np.linspace(0, 1, len(TONES)), channel) / 255 for channel in zip(*TONES, strict=True)]
    balance = 0.03 * normal(rng, 3, 1, 1)
    flush = 0.015 * clouds(rng, 9, shape) * torch.tensor([0.3, 1, 0.9])[:, None, None]
    pores = rng.uniform(0.005, 0.025) * (clouds(rng, 70, shape) + 0.7 * normal(rng, *shape))
    curvature = 0.2 * rng.random() * turned(rng, coordinates(shape), (0, 0))[0] ** 2
    return (torch.tensor(colour).float()[:, None, None] * (balance + flush + pores - curvature).exp()).clamp(0, 1)


def draw_patch(rng: Rng, shape: tuple[int, int], centre: tuple[float, float], radius: float) -> Tensor:
    """A boolean blot with a ragged outline. The picture runs from -1 to 1."""
    along, across = turned(rng, coordinates(shape), centre)
    ragged = rng.uniform(0, 0.15) * (clouds(rng, 8, shape) + 0.5 * clouds(rng, 24, shape))
    return torch.hypot(along, across * rng.uniform(1, 1.5)) < radius * (1 + ragged)


def add_mark(rng: Rng, skin: Tensor, patch: Tensor, kind: str) -> Tensor:
    """The skin with one of the `PIGMENTS` in the patch."""
    softness, mottling = {"tattoo": (0.7, 0.03), "bruise": (8, 0.15)}.get(kind, (log_uniform(rng, 1, 5), 0.2))
    density = blurred(patch, softness) * (1 + mottling * rng.random() * clouds(rng, 20, patch.shape))
    return skin * (-rng.uniform(0.35, 1.3) * density * torch.tensor(PIGMENTS[kind])[:, None, None]).exp()


def add_hair(rng: Rng, skin: Tensor) -> Tensor:
    """Dark curved strands."""
    rows, columns = skin.shape[1:]
    strands, steps = np.zeros((rows, columns), np.uint8), np.linspace(0, 1, 20)[:, None]
    for _ in range(rng.integers(5, 60)):
        points = rng.random(2) + rng.normal(0, 0.25, 2) * steps + rng.normal(0, 0.15, 2) * steps**2
        cv2.polylines(strands, [(points * (columns, rows)).astype(np.int32)], False, 255, 1, cv2.LINE_AA)
    return skin * (1 - rng.uniform(0.3, 0.8) * torch.from_numpy(strands) / 255)


def draw_marked_skin(rng: Rng, shape: tuple[int, int], tone: float, kind: str) -> Tensor:
    """A shadow-free close-up, with a mark that may run out of the picture, and perhaps hair or a dermoscope's rim."""
    if kind == "tattoo" and chance(rng, 0.6):
        patch = draw_silhouette(rng, shape)
    else:
        patch = draw_patch(rng, shape, (rng.uniform(-1, 1), rng.uniform(-1, 1)), rng.uniform(0.15, 0.8))
    photo = add_mark(rng, draw_skin(rng, shape, tone), patch, kind)
    photo = add_hair(rng, photo) if chance(rng, 0.25) else photo
    if chance(rng, 0.25):
        beyond = coordinates(shape).square().sum(0).sqrt() - rng.uniform(0.9, 1.3)
        photo = photo * (1 - rng.uniform(0.4, 1) * (beyond * log_uniform(rng, 10, 100)).sigmoid())
    return photo.clamp(0, 1)
