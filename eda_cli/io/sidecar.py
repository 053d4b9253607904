"""The record beside an output, and what it says about the files that are there now."""

import json
import os
from pathlib import Path
from typing import Any

from eda_cli.io.formats import files_named_by, format_of
from eda_cli.io.guards import reading
from eda_cli.io.hashing import hash_file
from eda_cli.io.source import Source

SCHEMA = "eda-provenance"
VOXELS_KEY = "output_sha256"
FILES_KEY = "output_files_sha256"
"""One hash a file, in the order of `output_files`. Names are left out, since they may carry a patient's."""


def sidecar_of(destination: Path) -> Path:
    destination = with_real_name(destination)
    return destination.with_name(destination.name + ".eda.json")


def with_real_name(path: Path) -> Path:
    return path.resolve() if path.name in ("", "..") else path


def parse_record(text: str | bytes) -> dict[str, Any] | None:
    """The record in `text`, or None if it is something else."""
    try:
        record = json.loads(text)
    except ValueError:
        return None
    return record if isinstance(record, dict) and record.get("schema") == SCHEMA else None


def read_sidecar(destination: Path) -> dict[str, Any] | None:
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
    with reading(path):
        return path.is_file() and hash_file(path) == sha256


def existing_record(destination: Path) -> dict[str, Any] | None:
    """The record of a finished output whose files are still those that were written."""
    recorded = recorded_files(destination)
    if recorded and all(is_intact(path, sha256) for path, sha256 in recorded.items()):
        return read_sidecar(destination)
    return None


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
