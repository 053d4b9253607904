"""NRRD, attached or detached. The header is written here, since ITK would drop or convert most of its fields."""

import os
from pathlib import Path

import numpy as np

from eda_cli.errors import UnsuitableError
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
_TYPE_NAMES = {"float32": "float", "float64": "double"}
_STORAGE_FIELDS = "type encoding endian datafile lineskip byteskip min max oldmin oldmax"
_SPATIAL_KINDS = ("domain", "space", "time", "???", "none")


def text_header(path: Path) -> itk.TextHeader:
    """The header's lines, each cut before its first colon."""
    entries: list[tuple[str, str]] = []
    with path.open("rb") as file:
        while (line := file.readline(itk.MAX_HEADER)).strip() and file.tell() <= itk.MAX_HEADER:
            name, colon, value = os.fsdecode(line.rstrip(b"\r\n")).partition(":")
            entries.append((name, colon + value))
            if not entries[0][0].startswith("NRRD"):
                break
        if line.strip() or not entries:
            raise damaged(path, "it has no NRRD header")
        return itk.TextHeader(path, "NrrdImageIO", entries, file.tell(), _field(entries, "datafile"))


def shape(source: Source) -> tuple[int, ...]:
    """The size of each axis, from the header alone."""
    return itk.shape(text_header(source.path))


def embedded_record(source: Source) -> Record | None:
    """The record inside the file, where eda put one."""
    text = _field(text_header(source.path).entries, itk.RECORD_KEY)
    return parse_record(text.removeprefix("=").replace("\\\\", "\\"))


def read(source: Source) -> Image:
    """The scan in real-world values."""
    header = text_header(source.path)
    if "color" in _field(header.entries, "kinds").lower():
        raise UnsuitableError(f"{source.path} holds colour values; give a grey scan")
    encoding = _field(header.entries, "encoding").lower()
    skipped_lines, skipped_bytes = (int(_field(header.entries, name) or 0) for name in ("lineskip", "byteskip"))
    if encoding != "raw":
        return itk.read(source, header, "deflated" if encoding in ("gz", "gzip") and not skipped_lines else "other")
    if skipped_lines or skipped_bytes < 0:
        return itk.read(source, header, "raw within")
    return itk.read(source, header, "raw", skipped_bytes)


def write(image: Image, output: Output) -> None:
    """Stages the image's files, and seals their record."""
    stored, record, own = itk.sealed(image, output)
    if own:
        lines = [name + value for name, value in own if _key(name) not in (*_STORAGE_FIELDS.split(), itk.RECORD_KEY)]
        stored = _in_file_order(stored, _field(own, "kinds").lower().split())
    else:
        lines = _new_lines(image)
    lines += [f"type: {_TYPE_NAMES.get(stored.dtype.name, stored.dtype.name)}", "endian: little"]
    lines.append(f"{itk.RECORD_KEY}:={record}".replace("\\", "\\\\"))
    detached = files_named_by(output.destination)[1:]
    lines += [f"data file: {detached[0].name}", "encoding: raw"] if detached else ["encoding: gzip"]
    itk.store(output, "\n".join([*lines, "", ""]), stored, gzipped=not detached)


def _key(name: str) -> str:
    return name.replace(" ", "").lower()


def _field(entries: list[tuple[str, str]], key: str) -> str:
    return next((value[1:].strip() for name, value in entries if _key(name) == key), "")


def _in_file_order(voxels: np.ndarray, kinds: list[str]) -> np.ndarray:
    """Puts the axis of the volumes back where the file had it."""
    others = [axis for axis, kind in enumerate(kinds) if kind not in _SPATIAL_KINDS]
    if voxels.ndim == 3 or not others:
        return voxels
    return np.moveaxis(voxels if len(kinds) == 4 else voxels[:, :, 0], -1, others[0])


def _new_lines(image: Image) -> list[str]:
    directions, spacing, origin = itk.lps_grid(image)
    steps = " ".join(f"({itk.joined(step, ',')})" for step in directions * spacing[:, None])
    has_volumes = image.voxels.ndim == 4
    return [
        "NRRD0005",
        f"dimension: {image.voxels.ndim}",
        "space: left-posterior-superior",
        f"sizes: {itk.joined(image.voxels.shape)}",
        f"space directions: {steps}" + " none" * has_volumes,
        "kinds: domain domain domain" + " list" * has_volumes,
        f"space origin: ({itk.joined(origin, ',')})",
    ]
