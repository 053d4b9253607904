"""NRRD, attached or detached. An output keeps the source's own fields, which ITK would drop or convert."""

import os
import re
from pathlib import Path

import numpy as np

from eda_cli.errors import UnsuitableError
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
_TYPE_NAMES = {"float32": "float", "float64": "double"}
_C_TYPES = {"char": "int8", "short": "int16", "int": "int32", "longlong": "int64", "float": "f4", "double": "f8"}
_ENCODINGS: dict[str, text.Encoding] = {
    "raw": "raw",
    "gz": "deflate",
    "gzip": "deflate",
    "bz2": "bzip2",
    "bzip2": "bzip2",
    "txt": "text",
    "text": "text",
    "ascii": "text",
    "hex": "hex",
}
_STORAGE_FIELDS = "type encoding endian datafile lineskip byteskip min max oldmin oldmax"
_SPATIAL_KINDS = ("domain", "space", "???", "none")
_TO_RAS = {
    **dict.fromkeys(["ras", "rast", "right-anterior-superior"], np.eye(4)),
    **dict.fromkeys(["las", "last", "left-anterior-superior"], np.diag([-1.0, 1, 1, 1])),
}
"""By the name of the space. Like ITK, any other is taken for LPS."""


def text_header(path: Path) -> text.TextHeader:
    """The header's lines, each cut before its first colon."""
    entries: list[tuple[str, str]] = []
    with path.open("rb") as file:
        while (line := file.readline(text.MAX_HEADER)).strip() and file.tell() <= text.MAX_HEADER:
            name, colon, value = os.fsdecode(line.rstrip(b"\r\n")).partition(":")
            entries.append((name, colon + value))
            if not entries[0][0].startswith("NRRD"):
                break
        if line.strip() or not entries:
            raise damaged(path, "it has no NRRD header")
        return text.TextHeader(path, entries, file.tell(), _fields(entries).get("datafile", ""))


def shape(source: Source) -> tuple[int, ...]:
    """The size of each axis, from the header alone."""
    return _layout(text_header(source.path)).shape


def embedded_record(source: Source) -> Record | None:
    """The record inside the file, where eda put one."""
    line = dict(text_header(source.path).entries).get(text.RECORD_KEY, "")
    return parse_record(line.removeprefix(":=").replace("\\\\", "\\"))


def read(source: Source) -> Image:
    """The scan in real-world values."""
    header = text_header(source.path)
    return text.read(source, header, _layout(header))


def write(image: Image, output: Output) -> None:
    """Stages the image's files, and seals their record."""
    stored, record, own = text.sealed(image, output)
    replaced = (*_STORAGE_FIELDS.split(), text.RECORD_KEY)
    lines = [name + value for name, value in own if _key(name) not in replaced] or _new_lines(image)
    lines += [f"type: {_TYPE_NAMES.get(stored.dtype.name, stored.dtype.name)}", "endian: little"]
    lines.append(f"{text.RECORD_KEY}:={record}".replace("\\", "\\\\"))
    detached = text.data_name(output)
    lines += [f"data file: {detached}", "encoding: raw"] if detached else ["encoding: gzip"]
    text.store(output, "\n".join([*lines, "", ""]), stored, gzipped=not detached)


def _key(name: str) -> str:
    return name.replace(" ", "").lower()


def _fields(entries: list[tuple[str, str]]) -> dict[str, str]:
    """Without the pairs of key and value, which are free text."""
    return {_key(name): value[1:].strip() for name, value in entries if not value.startswith(":=")}


def _layout(header: text.TextHeader) -> text.Layout:
    fields, path = _fields(header.entries), header.path
    if missing := [name for name in ("dimension", "sizes", "type", "encoding") if name not in fields]:
        raise damaged(path, f"its header gives no {missing[0]}")
    dimension = int(fields["dimension"])

    def per_axis(name: str, default: str = "") -> list[str]:
        values = re.findall(r'\([^)]*\)|"[^"]*"|\S+', fields.get(name, "").lower()) or [default] * min(dimension, 16)
        if len(values) != dimension:
            raise damaged(path, f"it has {dimension} dimensions, but {len(values)} {name}")
        return values

    sizes, kinds, directions = per_axis("sizes"), per_axis("kinds", "domain"), per_axis("spacedirections")
    if other := next((kind for kind in kinds if "color" in kind or kind == "complex"), None):
        raise UnsuitableError(f"{path} holds {other.replace('color', 'colour')} values; give a grey magnitude image")
    spatial = [axis for axis, kind in enumerate(kinds) if kind in _SPATIAL_KINDS and directions[axis] != "none"][:3]
    others = [axis for axis in range(dimension) if axis not in spatial and int(sizes[axis]) > 1]
    spacings, units = np.array(per_axis("spacings", "nan"), float), per_axis("units")
    seconds = in_seconds(spacings[others[0]], units[others[0]]) if others else None
    if "spacedirections" in fields:
        names = [*re.findall(r'"[^"]*"|\S+', fields.get("spaceunits", "")), "", "", "", ""]
        steps = np.array([_vector(directions[axis])[:3] for axis in spatial])
        origin = np.nan_to_num(_vector(fields.get("spaceorigin", "0,0,0"))[: steps.shape[1]])
        if others and directions[others[0]].count(",") == 3:
            seconds = in_seconds(_vector(directions[others[0]])[3], names[3])
    else:
        names, steps = [units[axis] for axis in spatial], np.diag(np.nan_to_num(spacings[spatial], nan=1))
        centres = np.array(per_axis("centers" if "centers" in fields else "centerings"))[spatial] != "node"
        origin = np.nan_to_num(np.array(per_axis("axismins", "nan"), float)[spatial] + centres * steps.diagonal() / 2)
    scale = np.array([in_millimetres(name, path) for name in names[: steps.shape[1]]])
    to_ras = _TO_RAS.get(re.sub(r"[ _]", "-", fields.get("space", "").lower()).removesuffix("-time"), LPS_TO_RAS)

    encoding, skipped = _ENCODINGS[fields["encoding"].lower()], int(fields.get("byteskip", 0))
    is_packed = encoding in ("deflate", "bzip2")
    return text.Layout(
        tuple(map(int, sizes)),
        tuple(spatial),
        _dtype(fields, encoding, path),
        encoding,
        to_ras @ text.affine_of(steps * scale, origin * scale),
        seconds,
        skipped_lines=int(fields.get("lineskip", 0)),
        skipped_bytes=0 if is_packed else skipped,
        skipped_unpacked=skipped if is_packed else 0,
    )


def _vector(written: str) -> np.ndarray:
    return np.array(written.strip("()").split(","), float)


def _dtype(fields: dict[str, str], encoding: text.Encoding, path: Path) -> np.dtype:
    """NRRD takes each of C's spellings, such as "unsigned short int", "ushort" and "uint16_t"."""
    match = re.fullmatch(r"(unsigned|u|signed|)(int(?:8|16|32|64)|\w+?)(?:int|_t)?", _key(fields["type"]))
    if not match or not (match[2] in _C_TYPES or match[2] in _C_TYPES.values()):
        raise damaged(path, f"its type is {fields['type']}")
    dtype = np.dtype("u" * match[1].startswith("u") + _C_TYPES.get(match[2], match[2]))
    if dtype.itemsize == 1 or encoding == "text":
        return dtype
    if (endian := fields.get("endian", "").lower()) not in ("little", "big"):
        raise damaged(path, "its header gives no endian")
    return dtype.newbyteorder("<" if endian == "little" else ">")


def _new_lines(image: Image) -> list[str]:
    directions, spacing, origin, seconds = text.lps_grid(image)
    steps = " ".join(f"({text.joined(step, ',')})" for step in directions * spacing[:, None])
    has_volumes = image.voxels.ndim == 4
    return [
        "NRRD0005",
        f"dimension: {image.voxels.ndim}",
        "space: left-posterior-superior",
        f"sizes: {text.joined(image.voxels.shape)}",
        f"space directions: {steps}" + " none" * has_volumes,
        "kinds: domain domain domain" + " list" * has_volumes,
        'space units: "mm" "mm" "mm"',
        f"space origin: ({text.joined(origin, ',')})",
        *([f"spacings: nan nan nan {seconds}", 'units: "" "" "" "s"'] if seconds else []),
    ]
