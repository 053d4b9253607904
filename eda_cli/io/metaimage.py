"""MetaImage, as .mha or as .mhd with its data file. The header is written here, to keep the source's own fields."""

import os
from pathlib import Path

import numpy as np

from eda_cli.image import Image
from eda_cli.io import itk
from eda_cli.io.formats import files_named_by
from eda_cli.io.guards import damaged
from eda_cli.io.output import Output
from eda_cli.io.records import parse_record
from eda_cli.io.source import Source
from eda_cli.provenance import Record
from eda_cli.settings import DTYPES

STORED_TYPES = DTYPES
_TYPE_NAMES = {"i1": "CHAR", "i2": "SHORT", "i4": "INT", "i8": "LONG_LONG", "f4": "FLOAT", "f8": "DOUBLE"}
_STORAGE_FIELDS = """BinaryData BinaryDataByteOrderMSB ElementByteOrderMSB CompressedData CompressedDataSize HeaderSize
    ElementMin ElementMax ElementNBits ElementType ElementDataFile"""
_REPLACED = (*_STORAGE_FIELDS.split(), itk.RECORD_KEY)
_VECTORS = "DimSize ElementSpacing ElementSize Offset Origin Position CenterOfRotation"
_MATRICES = "TransformMatrix Rotation Orientation"
_LINE = 400


def text_header(path: Path) -> itk.TextHeader:
    """The header's fields. ElementDataFile always comes last."""
    fields = {}
    with path.open("rb") as file:
        while (line := file.readline(itk.MAX_HEADER)) and file.tell() <= itk.MAX_HEADER:
            name, equals, value = os.fsdecode(line).partition("=")
            if equals:
                fields[name.strip()] = value.strip()
            if {"NDims", "DimSize", "ElementType", "ElementDataFile"} <= fields.keys():
                _check_numbers(fields, path)
                data = "" if fields["ElementDataFile"].upper() == "LOCAL" else fields["ElementDataFile"]
                return itk.TextHeader(path, "MetaImageIO", list(fields.items()), file.tell(), data)
    raise damaged(path, "its MetaImage header is incomplete")


def shape(source: Source) -> tuple[int, ...]:
    """The size of each axis, from the header alone."""
    return itk.shape(text_header(source.path))


def embedded_record(source: Source) -> Record | None:
    """The record inside the file, where eda put one."""
    entries = text_header(source.path).entries
    return parse_record("".join(value[1:-1] for name, value in entries if name.startswith(itk.RECORD_KEY)))


def read(source: Source) -> Image:
    """The scan in real-world values."""
    header = text_header(source.path)
    fields = dict(header.entries)
    start = int(fields.get("HeaderSize", 0))  # -1 if the voxels are the file's last bytes
    skipped = max(0, start - (0 if header.data_name else header.size))
    if fields.get("CompressedData", "").lower().startswith(("t", "1")):
        return itk.read(source, header, "deflated", skipped)
    return itk.read(source, header, "raw within" if start == -1 else "raw", skipped)


def write(image: Image, output: Output) -> None:
    """Stages the image's files, and seals their record."""
    stored, record, own = itk.sealed(image, output)
    fields = {name: value for name, value in own if not name.startswith(_REPLACED)} or _new_fields(image)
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
