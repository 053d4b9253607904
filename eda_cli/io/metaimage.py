"""MetaImage, as .mha or as .mhd with its data file. The header is written here, to keep the source's own fields."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from eda_cli.image import Image
from eda_cli.io import itk
from eda_cli.io.formats import files_named_by
from eda_cli.io.guards import check_room, damaged
from eda_cli.io.hashing import hash_voxels
from eda_cli.io.output import Output
from eda_cli.io.sidecar import parse_record
from eda_cli.io.source import Header, Source
from eda_cli.io.streams import check_deflated
from eda_cli.io.values import DTYPES, cast

STORED_TYPES = DTYPES
_TYPE_NAMES = {"i1": "CHAR", "i2": "SHORT", "i4": "INT", "i8": "LONG_LONG", "f4": "FLOAT", "f8": "DOUBLE"}
_STORAGE_FIELDS = """BinaryData BinaryDataByteOrderMSB ElementByteOrderMSB CompressedData CompressedDataSize HeaderSize
    ElementMin ElementMax ElementNBits ElementType ElementDataFile"""
_REPLACED = (*_STORAGE_FIELDS.split(), itk.RECORD_KEY)
_VECTORS = "DimSize ElementSpacing ElementSize Offset Origin Position CenterOfRotation"
_MATRICES = "TransformMatrix Rotation Orientation"
_LINE = 400


def data_files(path: Path) -> tuple[Path, ...]:
    name = _read_fields(path)[0]["ElementDataFile"]
    return () if name.upper() == "LOCAL" else (itk.check_data_name(name, path),)


def modality(path: Path) -> str | None:
    return itk.modality_in(_read_fields(path)[0])


def shape(source: Source) -> tuple[int, ...]:
    return itk.shape_of(itk.open_header(source.path, "MetaImageIO"))


def embedded_record(source: Source) -> dict[str, Any] | None:
    fields = _read_fields(source.path)[0]
    return parse_record("".join(value[1:-1] for name, value in fields.items() if name.startswith(itk.RECORD_KEY)))


def read(source: Source) -> Image:
    fields, header_size = _read_fields(source.path)
    reader = itk.open_header(source.path, "MetaImageIO")
    is_compressed = fields.get("CompressedData", "").lower().startswith(("t", "1"))
    itk.check_claim(source, reader, is_compressed)
    # ITK prints to stderr about short or damaged data, and can go on to return an image.
    data, start = source.files[-1], (header_size if len(source.files) == 1 else 0)
    start = max(start, int(fields.get("HeaderSize", 0)))
    if is_compressed:
        check_deflated(data, start, itk.data_size(reader))
    elif fields.get("HeaderSize") == "-1":  # the voxels are the file's last bytes
        check_room(data, itk.data_size(reader), data.stat().st_size - start)
    else:
        itk.check_raw(data, start, reader)
    voxels, affine = itk.decode(source, reader)
    return Image(voxels, affine, header=Header(source, voxels.shape, affine, native=fields))


def write(image: Image, output: Output) -> None:
    stored = cast(image.voxels, output.dtype or image.voxels.dtype, output.destination)
    record = output.seal(hash_voxels(stored))
    if own := itk.own_header(image, "metaimage", output):
        fields = {name: value for name, value in own.items() if not name.startswith(_REPLACED)}
    else:
        fields = _new_fields(image)
    if int(fields.get("ElementNumberOfChannels", 1)) > 1:
        stored = np.moveaxis(stored, -1, 0)
    detached = files_named_by(output.destination)[1:]
    sign = "U" if stored.dtype.kind == "u" else ""
    fields |= {
        **_record_fields(record),
        "BinaryData": "True",
        "BinaryDataByteOrderMSB": "False",
        "CompressedData": "False",
        "ElementType": f"MET_{sign}{_TYPE_NAMES[stored.dtype.str[1:].replace('u', 'i')]}",
        "ElementDataFile": detached[0].name if detached else "LOCAL",
    }
    itk.store(output, "".join(f"{name} = {value}\n" for name, value in fields.items()), stored)


def _read_fields(path: Path) -> tuple[dict[str, str], int]:
    """The header's fields, and its size in bytes. ElementDataFile always comes last."""
    fields = {}
    with path.open("rb") as file:
        while (line := file.readline(itk.MAX_HEADER)) and file.tell() <= itk.MAX_HEADER:
            name, equals, value = os.fsdecode(line).partition("=")
            if equals:
                fields[name.strip()] = value.strip()
            if {"NDims", "DimSize", "ElementType", "ElementDataFile"} <= fields.keys():
                _check_numbers(fields, path)
                return fields, file.tell()
    raise damaged(path, "its MetaImage header is incomplete")


def _check_numbers(fields: dict[str, str], path: Path) -> None:
    """ITK takes a garbled number for zero, and prints about a line that is too short."""
    dimension = int(fields["NDims"])
    counts = dict.fromkeys(_VECTORS.split(), dimension) | dict.fromkeys(_MATRICES.split(), dimension**2)
    for name, count in counts.items():
        if name in fields and len(list(map(float, fields[name].split()))) < count:
            raise damaged(path, f"its {name} has fewer than {count} numbers")


def _record_fields(record: str) -> dict[str, str]:
    """In short lines, since readers have a fixed buffer for each, and between bars, since they trim spaces."""
    starts = range(0, len(record), _LINE)
    return {f"{itk.RECORD_KEY}_{start // _LINE}": f"|{record[start : start + _LINE]}|" for start in starts}


def _new_fields(image: Image) -> dict[str, str]:
    dimension = image.voxels.ndim
    directions, spacing, origin = np.eye(dimension), np.ones(dimension), np.zeros(dimension)
    directions[:3, :3], spacing[:3], origin[:3] = itk.lps_grid(image)
    return {
        "ObjectType": "Image",
        "NDims": str(dimension),
        "TransformMatrix": itk.joined(directions),
        "Offset": itk.joined(origin),
        "ElementSpacing": itk.joined(spacing),
        "DimSize": itk.joined(image.voxels.shape),
    }
