"""A grey picture as one slice of a scan, or a TIFF stack as a whole one."""

from dataclasses import dataclass, replace

import numpy as np

from eda_cli.errors import EdaError, UnsuitableError
from eda_cli.geometry import LPS_TO_RAS
from eda_cli.image import Image, Photo
from eda_cli.io import picture
from eda_cli.io.formats import format_of
from eda_cli.io.output import Output
from eda_cli.io.source import Header, Source, seconds_per_volume
from eda_cli.io.values import Scale, cast, finite_range, fits, rescale
from eda_cli.provenance import Record

STORED_TYPES = ("uint8", "uint16")


@dataclass(frozen=True)
class _SliceHeader(Header):
    photo: Photo | None
    """None for a stack."""
    stored_type: np.dtype
    window: Scale | None
    has_spacing: bool


def stack_shape(source: Source) -> tuple[int, ...] | None:
    """The size of each axis, if the file is a TIFF that holds a scan rather than a picture."""
    if source.format != "tiff":
        return None
    from eda_cli.io import tiff_stack

    return tiff_stack.shape(source.path)


def shape(source: Source) -> tuple[int, ...]:
    """The size of each axis, from the header alone."""
    return stack_shape(source) or (*picture.size(source.path), 1)


def embedded_record(source: Source) -> Record | None:
    """The record inside the file, where eda put one."""
    return picture.embedded_record(source.path)


def read(source: Source, window: tuple[float, float] | None = None) -> Image:
    """The scan in real-world values."""
    photo, spacing, seconds = None, None, None
    if stack_shape(source):
        from eda_cli.io import tiff_stack

        stored, (spacing, seconds) = tiff_stack.read(source.path)
    else:
        photo = picture.read(source.path)
        if (photo.pixels != photo.pixels[..., :1]).any():
            raise UnsuitableError(f"{source.path} is a colour picture, not a scan; give a grey slice")
        stored = photo.pixels[..., 0].T[..., None]
    if window and stored.dtype.kind != "u":
        raise EdaError(f"--window is for unsigned whole numbers, and {source.path} has its own units; leave it out")
    scale = _window_scale(*window, stored.dtype) if window else None
    voxels = rescale(stored, scale or Scale())
    notes: tuple[str, ...] = () if spacing else ("a picture has no pixel size; 1 mm is assumed",)
    if scale and (stored.dtype == np.uint8 or scale.intercept > np.iinfo(np.int16).min):  # else it holds any CT
        notes += ("a picture stores values beyond its window at the window's ends; NIfTI output keeps them",)
    affine = LPS_TO_RAS @ np.diag([*(spacing or (1, 1, 1)), 1])
    header = _SliceHeader(
        source, voxels.shape, affine, photo, stored.dtype, scale, bool(spacing), seconds_per_volume=seconds
    )
    return Image(voxels, affine.copy(), slice_axis=2, notes=notes, header=header)


def write(image: Image, output: Output) -> None:
    """Stages the image's files, and seals their record."""
    own = image.header if isinstance(image.header, _SliceHeader) else None
    origin = own if output.is_result else None
    voxels = _into_window(image.voxels, origin, output) if origin and origin.window else image.voxels
    if own and own.photo is None and format_of(output.destination) == "tiff":
        from eda_cli.io import tiff_stack

        dtype = own.stored_type if origin and origin.window else voxels.dtype
        dtype = dtype if dtype.name in tiff_stack.STORED_TYPES else np.dtype("float32")
        grid = tiff_stack.Grid(image.spacing if own.has_spacing else None, seconds_per_volume(image))
        tiff_stack.write(cast(voxels, output.dtype or dtype, output.destination), grid, output)
        return
    if not output.is_result and voxels.dtype.kind == "f":
        raise EdaError(f"{output.destination} holds whole numbers, which would ruin a field; choose .nii.gz")
    voxels = voxels.reshape(voxels.shape[:3])
    values = np.squeeze(voxels, axis=max(axis for axis in range(3) if voxels.shape[axis] == 1)).T[..., None]
    if origin and origin.photo and values.dtype.kind == "f":  # it has no more levels to lose than its source had
        values = np.rint(values)
    stored = cast(values, output.dtype or _type_for(values, origin, output), output.destination)
    if origin and origin.photo and origin.stored_type == stored.dtype:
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
    inside = stored.clip(0, np.iinfo(origin.stored_type).max)
    output.record = {**output.record, "pixels_beyond_window": int((inside != stored).sum())}
    return inside


def _type_for(values: np.ndarray, origin: _SliceHeader | None, output: Output) -> str:
    """8 bits where the source had 8 and the values still fit; 16 otherwise."""
    source_type = origin.stored_type if origin else values.dtype
    prefers_bytes = source_type == np.uint8 or format_of(output.destination) not in ("png", "tiff")
    low, high = np.rint(finite_range(values, output.destination))
    return "uint8" if prefers_bytes and fits(low, high, "uint8") else "uint16"
