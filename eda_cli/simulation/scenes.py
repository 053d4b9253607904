"""Shadow-free scenes that photo collections lack: documents, and things that are dark without being shadows."""

import string

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from eda_cli.simulation.draws import Rng, chance, clouds, uniform
from eda_cli.simulation.silhouettes import blurred, draw_silhouette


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
