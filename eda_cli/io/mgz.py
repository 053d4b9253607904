"""FreeSurfer's .mgz and .mgh."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from eda_cli.image import Image
from eda_cli.io.guards import check_room, check_size, shielding_gdcm
from eda_cli.io.output import Output
from eda_cli.io.records import hash_voxels
from eda_cli.io.source import Header, Source, seconds_per_volume
from eda_cli.io.streams import asks_for_gzip, open_to_read, open_to_write, room_in
from eda_cli.io.values import as_voxels, cast, in_seconds

with shielding_gdcm():
    from nibabel.freesurfer.mghformat import DATA_OFFSET, MGHHeader, MGHImage

STORED_TYPES = ("uint8", "int16", "int32", "float32")


@dataclass(frozen=True)
class _MgzHeader(Header):
    mgh: MGHHeader


def shape(source: Source) -> tuple[int, ...]:
    """The size of each axis, from the header alone."""
    with open_to_read(source.path) as stream:
        header: Any = MGHHeader(stream.read(DATA_OFFSET)[: MGHHeader._hdrdtype.itemsize], check=False)
    dims = tuple(map(int, header["dims"]))
    check_size(source.path, dims)
    check_room(source.path, DATA_OFFSET + math.prod(dims) * header.get_data_bytespervox(), room_in(source.path))
    return dims


def embedded_record(source: Source) -> None:
    """The format has no room for one."""


def read(source: Source) -> Image:
    """The scan in real-world values."""
    shape(source)
    with open_to_read(source.path) as stream:
        file = MGHImage.from_bytes(stream.read())
    voxels = as_voxels(np.asarray(file.dataobj), source.path)
    affine = np.array(file.affine, np.float64)
    header: Any = file.header
    seconds = in_seconds(float(header["tr"]), "ms")
    return Image(voxels, affine, header=_MgzHeader(source, voxels.shape, affine, header, seconds_per_volume=seconds))


def write(image: Image, output: Output) -> None:
    """Stages the image's files, and seals their record."""
    stored = cast(image.voxels, output.dtype or _nearest_type(image.voxels.dtype), output.destination)
    output.seal(hash_voxels(stored))
    header = image.header.mgh if isinstance(image.header, _MgzHeader) else None
    file: Any = MGHImage(stored, image.affine, header)
    file.set_data_dtype(stored.dtype)
    if header is None:
        file.header["tr"] = 1000 * (seconds_per_volume(image) or 0)
    with open_to_write(output.staged(), asks_for_gzip(output.destination)) as stream:
        file.to_file_map(file.make_file_map({"image": stream}))


def _nearest_type(dtype: np.dtype) -> str:
    if dtype.name in STORED_TYPES:
        return dtype.name
    return "float32" if dtype.kind == "f" else "int32"
