"""NRRD, attached or detached. The header is written here, since ITK would drop or convert most of its fields."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from eda_cli.errors import UnsuitableError
from eda_cli.image import Image
from eda_cli.io import itk
from eda_cli.io.formats import files_named_by
from eda_cli.io.guards import damaged
from eda_cli.io.hashing import hash_voxels
from eda_cli.io.output import Output
from eda_cli.io.sidecar import parse_record
from eda_cli.io.source import Header, Source
from eda_cli.io.streams import check_deflated
from eda_cli.io.values import DTYPES, cast

STORED_TYPES = DTYPES
_TYPE_NAMES = {"float32": "float", "float64": "double"}
_STORAGE_FIELDS = "type encoding endian datafile lineskip byteskip min max oldmin oldmax"
_SPATIAL_KINDS = ("domain", "space", "time", "???", "none")


def data_files(path: Path) -> tuple[Path, ...]:
    name = _field(_header_lines(path), "datafile")
    return (itk.check_data_name(name, path),) if name else ()


def modality(path: Path) -> str | None:
    pairs = (line.partition(":=") for line in _header_lines(path))
    return itk.modality_in({key: value.strip() for key, _, value in pairs})


def shape(source: Source) -> tuple[int, ...]:
    return itk.shape_of(itk.open_header(source.path, "NrrdImageIO"))


def embedded_record(source: Source) -> dict[str, Any] | None:
    return parse_record(_field(_header_lines(source.path), itk.RECORD_KEY).removeprefix("=").replace("\\\\", "\\"))


def read(source: Source) -> Image:
    lines = _header_lines(source.path)
    if "color" in _field(lines, "kinds").lower():
        raise UnsuitableError(f"{source.path} holds colour values; give a grey scan")
    reader = itk.open_header(source.path, "NrrdImageIO")
    encoding = _field(lines, "encoding").lower()
    itk.check_claim(source, reader, is_compressed=encoding != "raw")
    data, start = source.files[-1], (0 if len(source.files) > 1 else _header_size(source.path))
    skipped_lines, skipped_bytes = (int(_field(lines, name) or 0) for name in ("lineskip", "byteskip"))
    if encoding in ("gz", "gzip") and not skipped_lines:
        check_deflated(data, start, itk.data_size(reader))
    elif encoding == "raw" and not skipped_lines and skipped_bytes >= 0:
        itk.check_raw(data, start + skipped_bytes, reader)
    voxels, affine = itk.decode(source, reader)
    return Image(voxels, affine, header=Header(source, voxels.shape, affine, native=lines))


def write(image: Image, output: Output) -> None:
    stored = cast(image.voxels, output.dtype or image.voxels.dtype, output.destination)
    record = output.seal(hash_voxels(stored))
    if own := itk.own_header(image, "nrrd", output):
        lines = [line for line in own if _name(line) not in (*_STORAGE_FIELDS.split(), itk.RECORD_KEY)]
        stored = _in_file_order(stored, lines)
    else:
        lines = _new_lines(image)
    lines += [f"type: {_TYPE_NAMES.get(stored.dtype.name, stored.dtype.name)}", "endian: little"]
    lines.append(f"{itk.RECORD_KEY}:={record}".replace("\\", "\\\\"))
    detached = files_named_by(output.destination)[1:]
    lines += [f"data file: {detached[0].name}", "encoding: raw"] if detached else ["encoding: gzip"]
    itk.store(output, "\n".join([*lines, "", ""]), stored, gzipped=not detached)


def _raw_header(path: Path) -> list[bytes]:
    lines = []
    with path.open("rb") as file:
        while (line := file.readline(itk.MAX_HEADER)).strip():
            lines.append(line)
            if not lines[0].startswith(b"NRRD") or file.tell() > itk.MAX_HEADER:
                break
        else:
            if lines:
                return [*lines, line]
    raise damaged(path, "it has no NRRD header")


def _header_size(path: Path) -> int:
    return sum(map(len, _raw_header(path)))


def _header_lines(path: Path) -> list[str]:
    return [os.fsdecode(line.rstrip(b"\r\n")) for line in _raw_header(path)[:-1]]


def _name(line: str) -> str:
    return line.partition(":")[0].replace(" ", "").lower()


def _field(lines: list[str], name: str) -> str:
    return next((line.partition(":")[2].strip() for line in lines if _name(line) == name), "")


def _in_file_order(voxels: np.ndarray, lines: list[str]) -> np.ndarray:
    """Puts the axis of the volumes back where the file had it."""
    kinds = _field(lines, "kinds").lower().split()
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
