"""A grey PNG, JPEG or TIFF as one slice of a scan."""

from dataclasses import dataclass, replace

import numpy as np

from eda_cli.errors import EdaError, UnsuitableError
from eda_cli.geometry import LPS_TO_RAS
from eda_cli.image import Image, Photo
from eda_cli.io import picture
from eda_cli.io.formats import format_of
from eda_cli.io.output import Output
from eda_cli.io.source import Header, Source
from eda_cli.io.values import Scale, cast, finite_range, fits, rescale
from eda_cli.provenance import Record

STORED_TYPES = ("uint8", "uint16")


@dataclass(frozen=True)
class _SliceHeader(Header):
    photo: Photo
    window: Scale | None


def shape(source: Source) -> tuple[int, ...]:
    """The size of each axis, from the header alone."""
    return (*picture.size(source.path), 1)


def embedded_record(source: Source) -> Record | None:
    """The record inside the file, where eda put one."""
    return picture.embedded_record(source.path)


def read(source: Source, window: tuple[float, float] | None = None) -> Image:
    """The scan in real-world values."""
    photo = picture.read(source.path)
    if (photo.pixels != photo.pixels[..., :1]).any():
        raise UnsuitableError(f"{source.path} is a colour picture, not a scan; give a grey slice")
    stored = photo.pixels[..., 0].T[..., None]
    scale = _window_scale(*window, stored.dtype) if window else None
    voxels = rescale(stored, scale or Scale())
    notes: tuple[str, ...] = ("a picture has no pixel size; 1 mm is assumed",)
    if scale and (stored.dtype == np.uint8 or scale.intercept > np.iinfo(np.int16).min):  # else it holds any CT
        notes += ("a picture stores values beyond its window at the window's ends; NIfTI output keeps them",)
    header = _SliceHeader(source, voxels.shape, LPS_TO_RAS, photo, scale)
    return Image(voxels, LPS_TO_RAS.copy(), slice_axis=2, notes=notes, header=header)


def write(image: Image, output: Output) -> None:
    """Stages the image's files, and seals their record."""
    voxels = image.voxels.reshape(image.voxels.shape[:3])
    values = np.squeeze(voxels, axis=max(axis for axis in range(3) if voxels.shape[axis] == 1)).T[..., None]
    origin = image.header if output.is_result and isinstance(image.header, _SliceHeader) else None
    if origin and origin.window:
        values = _into_window(values, origin, output)
    elif not output.is_result and values.dtype.kind == "f":
        raise EdaError(f"{output.destination} holds whole numbers, which would ruin a field; choose .nii.gz")
    stored = cast(values, output.dtype or _type_for(values, origin, output), output.destination)
    if origin and origin.photo.pixels.dtype == stored.dtype:
        photo = replace(origin.photo, pixels=np.repeat(stored, origin.photo.pixels.shape[2], axis=2))
    else:
        photo = Photo(stored)
    picture.write(photo, output)


def _window_scale(level: float, width: float, dtype: np.dtype) -> Scale:
    if not (np.isfinite([level, width]).all() and width > 0):
        raise EdaError(f"--window needs a level and a positive width, not {level:g} {width:g}")
    steps = np.iinfo(dtype).max
    # A width of 65536 counts the values instead of the steps between them: both mean 1 HU a step.
    return Scale(1.0 if width == steps + 1 else width / steps, level - width / 2)


def _into_window(values: np.ndarray, origin: _SliceHeader, output: Output) -> np.ndarray:
    """A window saturates by definition. The record says how many pixels it cut off."""
    assert origin.window
    stored = np.rint(origin.window.stored(values))
    inside = stored.clip(0, np.iinfo(origin.photo.pixels.dtype).max)
    output.record = {**output.record, "pixels_beyond_window": int((inside != stored).sum())}
    return inside


def _type_for(values: np.ndarray, origin: _SliceHeader | None, output: Output) -> str:
    """8 bits where the source had 8 and the values still fit; 16 otherwise."""
    source_type = origin.photo.pixels.dtype if origin else values.dtype
    prefers_bytes = source_type == np.uint8 or format_of(output.destination) == "jpeg"
    low, high = np.rint(finite_range(values, output.destination))
    return "uint8" if prefers_bytes and fits(low, high, "uint8") else "uint16"
