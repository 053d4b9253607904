"""Hashes, the record beside an output, and what it says about the files that are there now."""

import hashlib
import json
import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from eda_cli.image import Image, Photo
from eda_cli.io.formats import files_named_by, format_of, scan_module
from eda_cli.io.guards import reading
from eda_cli.io.source import Source
from eda_cli.provenance import SCHEMA, Record

VOXELS_KEY = "output_sha256"
FILES_KEY = "output_files_sha256"
"""One hash a file, in the order of `output_files`. Names are left out, since they may carry a patient's."""


def hash_file(path: Path) -> str:
    """The SHA-256 of the file, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_files(files: Iterable[Path]) -> str:
    """One file's SHA-256; for several, the SHA-256 of their sorted hashes, so that names and order do not count."""
    hashes = []
    for file in files:
        with reading(file):
            hashes.append(hash_file(file))
    return hashes[0] if len(hashes) == 1 else hashlib.sha256("".join(sorted(hashes)).encode()).hexdigest()


def hash_arrays(arrays: Iterable[np.ndarray]) -> str:
    """Over the little-endian values of each array in turn, last axis fastest."""
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).data)
    return digest.hexdigest()


def hash_voxels(voxels: np.ndarray) -> str:
    """In the order of a NIfTI file: first axis fastest."""
    return hash_arrays(voxels.T)


def hash_photo(photo: Photo) -> str:
    """Over the pixels, then the alpha channel."""
    return hash_arrays([photo.pixels] if photo.alpha is None else [photo.pixels, photo.alpha])


def sidecar_of(destination: Path) -> Path:
    """Where an output's record is kept."""
    destination = with_real_name(destination)
    return destination.with_name(destination.name + ".eda.json")


def with_real_name(path: Path) -> Path:
    """The path, resolved if it ends in "." or ".."."""
    return path.resolve() if path.name in ("", "..") else path


def parse_record(text: str | bytes) -> Record | None:
    """The record in `text`, or None if it is something else."""
    try:
        record = json.loads(text)
    except ValueError:
        return None
    return record if isinstance(record, dict) and record.get("schema") == SCHEMA else None


def read_sidecar(destination: Path) -> Record | None:
    """The record in an output's sidecar, if it has one."""
    sidecar = sidecar_of(destination)
    with reading(sidecar):
        return parse_record(sidecar.read_bytes()) if sidecar.is_file() else None


def output_files(destination: Path, count: int) -> tuple[Path, ...]:
    """The files that make up an output; `count` is their number for a DICOM folder."""
    if format_of(destination):
        return files_named_by(destination)
    return tuple(destination / f"eda-{number:05}.dcm" for number in range(1, count + 1))


def recorded_files(destination: Path) -> dict[Path, str]:
    """The files that the sidecar describes, each with its hash."""
    hashes = (read_sidecar(destination) or {}).get(FILES_KEY)
    if not isinstance(hashes, list):
        return {}
    return dict(zip(output_files(destination, len(hashes)), hashes, strict=False))


def is_intact(path: Path, sha256: str | None) -> bool:
    """Whether the file is there, with this hash."""
    with reading(path):
        return path.is_file() and hash_file(path) == sha256


def existing_record(destination: Path) -> Record | None:
    """The record of a finished output whose files are still those that were written."""
    recorded = recorded_files(destination)
    if recorded and all(is_intact(path, sha256) for path, sha256 in recorded.items()):
        return read_sidecar(destination)
    return None


def is_as_written(series: Source) -> bool:
    """Whether these DICOM files are an output's own, and its whole folder is still byte for byte what was written."""
    folder = series.files[0].parent
    return recorded_files(folder).keys() >= set(series.files) and existing_record(folder) is not None


def is_occupied(destination: Path, like: Source) -> bool:
    """Whether writing the result of `like` there needs `overwrite`."""
    return holds_output(destination, len(like.files))


def holds_output(destination: Path, count: int) -> bool:
    """Whether files are in the way, other than the first few of a run that was killed while it moved them in."""
    recorded = recorded_files(destination)
    present = {path for path in {*recorded, *output_files(destination, count)} if os.path.lexists(path)}
    if present < recorded.keys():
        return not all(is_intact(path, recorded[path]) for path in present)
    return bool(present)


def embedded_record(source: Source) -> Record | None:
    """The provenance record inside the file, where eda put one."""
    with reading(source.path):
        return scan_module(source.format).embedded_record(source)


def find_record(source: Source) -> Record | None:
    """The record of an output: from its sidecar, or from the file itself if that has gone."""
    if source.format == "dicom":  # a folder's sidecar says nothing about the other series in it
        return embedded_record(source) if source.is_output else None
    return next(filter(None, map(read_sidecar, source.files)), None) or embedded_record(source)


def voxels_match(decoded: Image | Photo, record: Record) -> bool:
    """Whether an output, as read now, has the voxels that were written."""
    found = hash_photo(decoded) if isinstance(decoded, Photo) else hash_voxels(decoded.voxels)
    return found == record.get(VOXELS_KEY)
