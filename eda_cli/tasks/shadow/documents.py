"""Simulated pages: columns of text, figures, tables and tinted boxes, and the uneven light that falls on them."""

import functools
import string
from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from eda_cli.tasks.shadow.shapes import draw_matte, turned
from eda_cli.training.draws import Rng, chance, clouds, coordinates, log_uniform

LINE = 16  # the height of a line in the stock of text, in pixels


@functools.cache
def _stock_of_text() -> Tensor:
    """The ink of a large sheet of random words, from 0 to 1. Cutting from it is far quicker than setting type."""
    rng, sheet = np.random.default_rng(0), Image.new("L", (1536, 96 * LINE))
    pen, font, letters = ImageDraw.Draw(sheet), ImageFont.load_default(12), list(string.ascii_lowercase + "ETA0.     ")
    for top in range(0, sheet.height, LINE):
        pen.text((0, top), "".join(rng.choice(letters, 290)), 255, font)
    return torch.from_numpy(np.array(sheet)) / 255


def draw_text(rng: Rng, shape: tuple[int, int], line: float) -> Tensor:
    """(row, column) ink from 0 to 1, with lines that are `line` pixels apart."""
    stock = _stock_of_text()
    rows, columns = (min(max(round(side * LINE / line), 1), len(stock)) for side in shape)
    top, left = LINE * rng.integers((len(stock) - rows) // LINE + 1), rng.integers(len(stock) - columns + 1)
    cut = stock[None, None, top : top + rows, left : left + columns]
    return (F.interpolate(cut, size=shape, mode="bilinear", antialias=True)[0, 0] * rng.uniform(1, 1.8)).clamp(0, 1)


def draw_document(rng: Rng, size: int, picture: Callable[[], Tensor] | None = None) -> Tensor:
    """A printed page as (3, size, size) from 0 to 1."""
    page = torch.ones(3, size, size)
    line, margin = max(size * log_uniform(rng, 0.011, 0.05), 2), int(size * rng.uniform(0.03, 0.12))
    ink = torch.from_numpy(rng.uniform(0.6, 0.95) * (1 - 0.7 * chance(rng, 0.15) * rng.random((3, 1, 1)))).float()
    borders = np.linspace(margin, size - margin, rng.choice([2, 3, 3, 4])).astype(int)
    for left, right in zip(borders[:-1], borders[1:] - size // 40, strict=True):
        top = margin
        while top < size - margin and left < right:
            bottom = min(top + int(size * rng.uniform(0.05, 0.35)) + 1, size - margin)
            shape, block = (bottom - top, int(right - left)), np.s_[..., top:bottom, left:right]
            kind = rng.choice(
                ["text", "heading", "figures", "tint", "table", "gap"], p=[0.55, 0.05, 0.2, 0.06, 0.07, 0.07]
            )
            if kind == "figures":
                page[block] = _figures(rng, shape, picture)
            elif kind != "gap":
                text = draw_text(rng, shape, line * (rng.uniform(1.5, 4) if kind == "heading" else 1))
                if kind == "table":
                    text = text * (clouds(rng, 9, shape) > 0.3)
                    text[:: int(3 * line)] = text[:, :: int(rng.integers(4, 12) * line)] = rng.uniform(0.3, 1)
                page[block] = 1 - ink * text
                if kind == "tint":
                    page[block] *= torch.from_numpy(
                        rng.uniform(0.7, 1) - rng.random() * rng.uniform(0, 0.45, (3, 1, 1))
                    )
            top = bottom + int(line * rng.uniform(0, 2))
    white = torch.from_numpy(rng.uniform(0.62, 0.95) * (1 + rng.normal(0.025, 0.03) * np.array([1, 0, -1.3]))).float()
    return (white[:, None, None] * (page + rng.uniform(0, 0.12) * (1 - page))).clamp(0, 1)


def _figures(rng: Rng, shape: tuple[int, int], picture: Callable[[], Tensor] | None) -> Tensor:
    """A grid of panels on white."""
    if picture is None or chance(rng, 0.2):
        content = (rng.uniform(0.1, 0.7) + 0.2 * rng.random() * clouds(rng, 9, shape)).expand(3, -1, -1).clamp(0, 1)
    else:
        content = F.interpolate(picture()[None], size=shape, mode="bilinear")[0]
        content = (content.mean(0, keepdim=True) if chance(rng, 0.5) else content) ** rng.uniform(0.7, 2.5)
    y, x = (coordinates(shape) + 1) / 2
    gap = rng.uniform(0.03, 0.2)
    panels = ((y * rng.integers(1, 4)) % 1 > gap) & ((x * rng.integers(1, 6)) % 1 > gap)
    if chance(rng, 0.25):  # cut-outs and diagrams
        panels &= clouds(rng, int(rng.integers(6, 20)), shape) > 0.3
    return torch.where(panels, content, 1)


def page_matte(rng: Rng, shape: tuple[int, int]) -> Tensor:
    """A soft shadow, in a light that also fades across the page and along its folds. The best-lit part has none."""
    along, across = turned(rng, coordinates(shape), (0, 0))
    fading = clouds(rng, int(rng.integers(2, 6)), shape) + rng.uniform(0, 2) * along + rng.random() * across**2
    fading = ((fading - fading.quantile(0.05)) / (fading.max() - fading.min() + 1e-6)).clamp(min=0)
    shadow = draw_matte(rng, shape, (1, 16)) * chance(rng, 0.93)
    return torch.lerp(shadow, fading, rng.uniform(0, 0.55))
