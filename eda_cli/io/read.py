"""Reading a Source, whatever its format."""

import math
from typing import Any

from eda_cli.errors import EdaError, UnsuitableError
from eda_cli.geometry import is_invertible
from eda_cli.image import Image, Photo
from eda_cli.io.formats import PHOTO_FORMATS, scan_module
from eda_cli.io.guards import damaged, reading
from eda_cli.io.source import Source


def read_image(source: Source, *, window: tuple[float, float] | None = None) -> Image:
    """A scan in real-world values. `window` is the (level, width) in HU that a grey picture's range stands for."""
    if source.problem:
        raise EdaError(source.problem)
    if window and source.format not in PHOTO_FORMATS:
        raise EdaError(f"--window is for pictures such as PNG, and {source.path} has its own units; leave it out")
    with reading(source.path):
        module = scan_module(source.format)
        image: Image = module.read(source, window) if window else module.read(source)
    if not is_invertible(image.affine):
        raise damaged(source.path, "its voxel sizes or directions are zero or not finite")
    return image


def read_photo(source: Source) -> Photo:
    """A photo, turned the way that viewers display it."""
    from eda_cli.io import picture

    if source.format not in PHOTO_FORMATS:
        raise UnsuitableError(f"{source.path} is a {source.format} scan, not a photo; give a PNG, JPEG or TIFF file")
    if source.problem:
        raise EdaError(source.problem)
    with reading(source.path):
        return picture.read(source.path)


def voxel_count(source: Source) -> int:
    """From the header alone."""
    if source.problem:
        raise EdaError(source.problem)
    with reading(source.path):
        return math.prod(map(int, scan_module(source.format).shape(source)))


def embedded_record(source: Source) -> dict[str, Any] | None:
    """The provenance record inside the file, where eda put one."""
    with reading(source.path):
        record: dict[str, Any] | None = scan_module(source.format).embedded_record(source)
    return record
