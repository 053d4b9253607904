"""A TIFF that is a scan and no photo: a stack of grey planes, or one plane with a voxel size or real values."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tifffile

from eda_cli.errors import UnsuitableError
from eda_cli.io.guards import DEFLATE_RATIO, check_room, check_size, damaged
from eda_cli.io.output import Output
from eda_cli.io.picture import opencv_silenced
from eda_cli.io.records import hash_voxels
from eda_cli.io.tiff import count_planes
from eda_cli.io.values import Scale, as_voxels, in_millimetres, in_seconds, rescale

STORED_TYPES = ("uint8", "uint16", "int16", "float32")
"""Those of ImageJ."""
_BLACK_IS_ZERO = 1
_STRAIGHT_LINE = 0
"""ImageJ's calibration function, by which it stores signed values."""


class Grid(NamedTuple):
    """What ImageJ or OME metadata say. A TIFF has no origin and no orientation."""

    spacing: tuple[float, ...] | None = None
    """(x, y, z) in millimetres."""
    seconds_per_volume: float | None = None


def shape(path: Path) -> tuple[int, ...] | None:
    """(x, y, z) and any further axes, or None if the file is a plain picture."""
    with tifffile.TiffFile(path) as file:
        page, count = file.pages.first, count_planes(file, path)
        if page.samplesperpixel > 1 or page.photometric != _BLACK_IS_ZERO:
            return None
        is_plain = page.dtype in (bool, np.uint8, np.uint16) and "cf" not in (file.imagej_metadata or {})
        if count == 1 and is_plain and _grid(file, path).spacing is None:
            return None
        return (page.imagewidth, page.imagelength, *(size for _, size in _axes(file, count)))


def read(path: Path) -> tuple[np.ndarray, Grid]:
    """The voxels in real-world values, as (x, y, z) or (x, y, z, volume)."""
    with tifffile.TiffFile(path) as file:
        first, count = file.pages.first, count_planes(file, path)
        check_size(path, (*first.shape, count))
        check_room(path, first.nbytes * count, path.stat().st_size * DEFLATE_RATIO * 8)
        _check_is_whole(file, path)
        planes, axes = _planes(file, count, path), _axes(file, count)
        in_file = sorted(axes, reverse=True)  # the slowest first
        values = planes.reshape(*(size for _, size in in_file), *first.shape)
        values = values.transpose(-1, -2, *map(in_file.index, axes))
        imagej = file.imagej_metadata or {}
        scale = Scale(imagej["c1"], imagej["c0"]) if imagej.get("cf") == _STRAIGHT_LINE else Scale()
        values = values.view(np.uint8) if values.dtype == bool else values
        return rescale(as_voxels(values, path), scale), _grid(file, path)


def write(stored: np.ndarray, grid: Grid, output: Output) -> None:
    """Stages the voxels as an ImageJ hyperstack, and seals their record."""
    metadata: dict[str, object] = {"axes": "TZYX"[-stored.ndim :], "Info": output.seal(hash_voxels(stored))}
    if grid.spacing:
        metadata |= {"unit": "mm", "spacing": grid.spacing[2]}
    if grid.seconds_per_volume:
        metadata["finterval"] = grid.seconds_per_volume
    tifffile.imwrite(
        output.staged(),
        stored.T,
        imagej=True,
        resolution=(1 / grid.spacing[0], 1 / grid.spacing[1]) if grid.spacing else None,
        metadata=metadata,
    )


def _axes(file: Any, count: int) -> list[tuple[int, int]]:
    """Each axis beyond the plane, z first: its rank in the file from the fastest, and its size."""
    series = file.series[0]
    names, sizes = series.axes[-3::-1], series.shape[-3::-1]
    if count == 1 or math.prod(sizes) != count:
        return [(0, count)]
    # Programs leave the slices unnamed, or call them channels.
    across = names.find("Z") if "Z" in names else next((rank for rank, name in enumerate(names) if name != "T"), -1)
    return [(across, sizes[across] if across >= 0 else 1), *(axis for axis in enumerate(sizes) if axis[0] != across)]


def _check_is_whole(file: Any, path: Path) -> None:
    """tifffile ends the chain of pages, or fills in zeros, where a file was cut off."""
    size = path.stat().st_size
    for page in file.pages:
        check_room(path, max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))), size)
    file.filehandle.seek(file.pages.next_page_offset)
    if file.filehandle.read(file.tiff.offsetsize) != bytes(file.tiff.offsetsize):
        raise damaged(path, "its last pages are missing")


def _planes(file: Any, count: int, path: Path) -> np.ndarray:
    first, series = file.pages.first, file.series[0]
    pages = [page for page in file.pages if not page.aspage().is_reduced]
    if any((page.shape, page.dtype) != (first.shape, first.dtype) for page in pages):
        raise UnsuitableError(f"{path} holds pictures of different sizes or types; save each in a file of its own")
    if series.is_multifile:
        raise UnsuitableError(f"{path} spreads its planes over several files; save them as one")
    if first.compression in tifffile.TIFF.DECOMPRESSORS:
        is_one_series = math.prod(series.shape) == count * first.size
        return np.asarray(series.asarray() if is_one_series else [page.asarray() for page in pages])
    import cv2  # which has LZW

    with opencv_silenced:
        is_decoded, planes = cv2.imdecodemulti(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    if not is_decoded or len(planes) != count:
        raise damaged(path, "its pixels cannot be decoded")
    return np.asarray(planes)


def _grid(file: Any, path: Path) -> Grid:
    if file.is_ome:
        image = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]
        pixels = (image[0] if isinstance(image, list) else image)["Pixels"]
        steps = [(pixels.get(f"PhysicalSize{axis}"), pixels.get(f"PhysicalSize{axis}Unit", "um")) for axis in "XYZ"]
        seconds = in_seconds(pixels.get("TimeIncrement", 0), pixels.get("TimeIncrementUnit", "s"))
    else:
        imagej, (across, down) = file.imagej_metadata or {}, file.pages.first.resolution
        unit = imagej.get("unit", "pixel")
        seconds = in_seconds(imagej.get("finterval", 0), imagej.get("tunit", "s"))
        if unit.startswith(("pixel", "inch")) or not (across and down):  # inches are a printer's resolution
            return Grid(None, seconds)
        steps = [(1 / across, unit), (1 / down, imagej.get("yunit", unit))]
        steps.append((abs(imagej.get("spacing", 1)), imagej.get("zunit", unit)))
    sizes = [step and step * in_millimetres(unit, path) for step, unit in steps]
    return Grid(tuple(size or sizes[0] for size in sizes) if sizes[0] else None, seconds)
