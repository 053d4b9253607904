"""MetaImage, as .mha or as .mhd with its data file. An output keeps the source's own fields."""

import os
from pathlib import Path

import numpy as np

from eda_cli.geometry import LPS_TO_RAS
from eda_cli.image import Image
from eda_cli.io import text_header as text
from eda_cli.io.guards import damaged
from eda_cli.io.output import Output
from eda_cli.io.records import parse_record
from eda_cli.io.source import Source
from eda_cli.io.values import in_millimetres, in_seconds
from eda_cli.provenance import Record
from eda_cli.settings import DTYPES

STORED_TYPES = DTYPES
_TYPE_NAMES = {"i1": "CHAR", "i2": "SHORT", "i4": "INT", "i8": "LONG_LONG", "f4": "FLOAT", "f8": "DOUBLE"}
_TYPES = {name: code for code, name in _TYPE_NAMES.items()} | {"LONG": "i4"}
_STORAGE_FIELDS = """BinaryData BinaryDataByteOrderMSB ElementByteOrderMSB CompressedData CompressedDataSize HeaderSize
    ElementMin ElementMax ElementNBits ElementType ElementDataFile"""
_REPLACED = (*_STORAGE_FIELDS.split(), text.RECORD_KEY)
_LINE = 400


def text_header(path: Path) -> text.TextHeader:
    """The header's fields. ElementDataFile always comes last."""
    fields = {}
    with path.open("rb") as file:
        while (line := file.readline(text.MAX_HEADER)) and file.tell() <= text.MAX_HEADER:
            name, equals, value = os.fsdecode(line).removeprefix("\ufeff").partition("=")
            if equals:
                fields[name.strip()] = value.strip()
            if {"NDims", "DimSize", "ElementType", "ElementDataFile"} <= fields.keys():
                data = "" if fields["ElementDataFile"].upper() == "LOCAL" else fields["ElementDataFile"]
                return text.TextHeader(path, list(fields.items()), file.tell(), data)
    raise damaged(path, "its MetaImage header is incomplete")


def shape(source: Source) -> tuple[int, ...]:
    """The size of each axis, from the header alone."""
    return _layout(text_header(source.path)).shape


def embedded_record(source: Source) -> Record | None:
    """The record inside the file, where eda put one."""
    entries = text_header(source.path).entries
    return parse_record("".join(value[1:-1] for name, value in entries if name.startswith(text.RECORD_KEY)))


def read(source: Source) -> Image:
    """The scan in real-world values."""
    header = text_header(source.path)
    return text.read(source, header, _layout(header))


def write(image: Image, output: Output) -> None:
    """Stages the image's files, and seals their record."""
    stored, record, own = text.sealed(image, output)
    fields = {name: value for name, value in own if not name.startswith(_REPLACED)} or _new_fields(image)
    sign = "U" if stored.dtype.kind == "u" else ""
    fields |= {
        **_record_fields(record),
        "BinaryData": "True",
        "BinaryDataByteOrderMSB": "False",
        "CompressedData": "False",
        "ElementType": f"MET_{sign}{_TYPE_NAMES[stored.dtype.str[1:].replace('u', 'i')]}",
        "ElementDataFile": text.data_name(output) or "LOCAL",
    }
    text.store(output, "".join(f"{name} = {value}\n" for name, value in fields.items()), stored)


def _layout(header: text.TextHeader) -> text.Layout:
    fields, path = dict(header.entries), header.path

    def numbers(names: str, default: np.ndarray) -> np.ndarray:
        """From the first of several names for one field."""
        name = next((name for name in names.split() if name in fields), None)
        values = np.array(fields[name].split(), float) if name else default.ravel()
        if len(values) < default.size:
            raise damaged(path, f"its {name} has fewer than {default.size} numbers")
        return values[: default.size].reshape(default.shape)

    def is_set(*names: str, default: str = "") -> bool:
        return next((fields[name] for name in names if name in fields), default).lower().startswith(("t", "1"))

    dimension, channels = int(fields["NDims"]), int(fields.get("ElementNumberOfChannels", 1))
    sizes = tuple(map(int, fields["DimSize"].split()[:dimension]))
    if len(sizes) != dimension or not 0 < dimension <= 10:
        raise damaged(path, f"it has {dimension} dimensions, but {len(sizes)} sizes")
    name = fields["ElementType"].removeprefix("MET_").removesuffix("_ARRAY")
    if name.removeprefix("U") not in _TYPES:
        raise damaged(path, f"its ElementType is {fields['ElementType']}")
    code = _TYPES[name.removeprefix("U")].replace("i", "u" if name.startswith("U") else "i")
    spacing = numbers("ElementSpacing ElementSize", np.ones(dimension))
    steps = numbers("TransformMatrix Rotation Orientation", np.eye(dimension)) * spacing[:, None]
    origin = numbers("Origin Offset Position", np.zeros(dimension))
    unit = in_millimetres(fields.get("DistanceUnits", ""), path)
    start = int(fields.get("HeaderSize", 0))
    encoding: text.Encoding = "deflate" if is_set("CompressedData") else "raw"
    return text.Layout(
        (channels, *sizes),
        tuple(range(1, 1 + min(dimension, 3))),
        np.dtype((">" if is_set("BinaryDataByteOrderMSB", "ElementByteOrderMSB") else "<") + code),
        encoding if is_set("BinaryData", default="True") else "text",
        LPS_TO_RAS @ text.affine_of(steps[:3] * unit, origin * unit),
        in_seconds(spacing[3], "") if dimension > 3 else None,
        skipped_bytes=-1
        if (start, encoding) == (-1, "raw")
        else max(0, start - (0 if header.data_name else header.size)),
    )


def _record_fields(record: str) -> dict[str, str]:
    """In short lines, since readers have a fixed buffer for each, and between bars, since they trim spaces."""
    starts = range(0, len(record), _LINE)
    return {f"{text.RECORD_KEY}_{start // _LINE}": f"|{record[start : start + _LINE]}|" for start in starts}


def _new_fields(image: Image) -> dict[str, str]:
    dimension = image.voxels.ndim
    directions, spacing, origin = np.eye(dimension), np.ones(dimension), np.zeros(dimension)
    directions[:3, :3], spacing[:3], origin[:3], seconds = text.lps_grid(image)
    spacing[3:] = seconds or 1
    return {
        "ObjectType": "Image",
        "NDims": str(dimension),
        "TransformMatrix": text.joined(directions),
        "Offset": text.joined(origin),
        "ElementSpacing": text.joined(spacing),
        "DimSize": text.joined(image.voxels.shape),
    }
