"""Turning slices into a strip of captioned tiles."""

import io

import numpy as np
from PIL import Image, ImageDraw, ImageFont, PngImagePlugin

MARKER = "eda report"
"""In every report, so that eda can tell its own from a file that it must not replace."""
CAPTION_HEIGHT = 20
BACKGROUND = (20, 20, 20)
BLUE, RED = np.array([33, 102, 172]), np.array([178, 24, 43])

Tile = tuple[str, np.ndarray]
"""A caption, and (row, column) or (row, column, 3) uint8."""


def grey(values: np.ndarray, low: float, high: float) -> np.ndarray:
    share = np.nan_to_num((values.astype(np.float32) - low) / (high - low or 1))
    return (255 * share.clip(0, 1)).round().astype(np.uint8)


def diverging(values: np.ndarray, limit: float) -> np.ndarray:
    """Blue at −limit, white at 0, red at +limit."""
    share = np.nan_to_num(values / limit).clip(-1, 1)[..., None]
    return (255 + np.abs(share) * (np.where(share < 0, BLUE, RED) - 255)).astype(np.uint8)


def strip(tiles: list[Tile], side: int, pixel_aspect: float = 1) -> Image.Image:
    """`pixel_aspect` is a pixel's height over its width."""
    rows, columns = tiles[0][1].shape[:2]
    scale = side / max(rows * pixel_aspect, columns)
    width, height = max(round(columns * scale), 1), max(round(rows * pixel_aspect * scale), 1)
    canvas = Image.new("RGB", (side * len(tiles), height + CAPTION_HEIGHT), BACKGROUND)
    pen, font = ImageDraw.Draw(canvas), ImageFont.load_default(13)
    for position, (caption, pixels) in enumerate(tiles):
        tile = Image.fromarray(np.ascontiguousarray(pixels)).resize((width, height), Image.Resampling.BICUBIC)
        canvas.paste(tile, (position * side + (side - width) // 2, CAPTION_HEIGHT))
        pen.text((position * side + 4, 2), caption, (235, 235, 235), font)
        if position:  # or two photos would read as one
            pen.line((position * side, 0, position * side, canvas.height), BACKGROUND, 2)
    return canvas


def stacked(strips: list[Image.Image]) -> Image.Image:
    return Image.fromarray(np.concatenate([np.asarray(each) for each in strips]))


def as_png(picture: Image.Image) -> bytes:
    buffer, text = io.BytesIO(), PngImagePlugin.PngInfo()
    text.add_text("Software", MARKER)
    picture.save(buffer, "PNG", pnginfo=text)
    return buffer.getvalue()


def as_jpeg(picture: Image.Image) -> bytes:
    buffer = io.BytesIO()
    picture.save(buffer, "JPEG", quality=75, optimize=True)
    return buffer.getvalue()
