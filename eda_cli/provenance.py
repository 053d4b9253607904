"""The record of how an output was made. It holds no patient data, path, file name, user or host."""

import hashlib
import json
import platform
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from eda_cli.image import Image, Photo
from eda_cli.io import SCHEMA, VOXELS_KEY, Source, embedded_record, hash_file, hash_photo, hash_voxels, read_sidecar
from eda_cli.io.guards import reading
from eda_cli.version import __version__

SCHEMA_VERSION = 1
_LIBRARIES = ("torch", "numpy", "scipy", "nibabel", "pydicom", "python-gdcm", "SimpleITK", "pillow")


def hash_files(files: Iterable[Path]) -> str:
    """One file's SHA-256; for several, the SHA-256 of their sorted hashes, so that names and order do not count."""
    hashes = []
    for file in files:
        with reading(file):
            hashes.append(hash_file(file))
    return hashes[0] if len(hashes) == 1 else hashlib.sha256("".join(sorted(hashes)).encode()).hexdigest()


def make_record(
    *,
    task: str,
    model: dict[str, Any],
    settings: dict[str, Any],
    device: str,
    precision: str,
    input_sha256: str,
    mask_sha256: str | None,
    role: str = "result",
) -> dict[str, Any]:
    """A record for a writer to complete. Any `role` but "result" marks a side output, such as a field or a mask."""
    return {
        "schema": SCHEMA,
        "schema_version": SCHEMA_VERSION,
        "tool": {"name": "eda", "version": __version__},
        "task": task,
        "role": role,
        "model": model,
        "settings": json.loads(json.dumps(settings)),  # as they read back, so that the two compare equal
        "device": device,
        "precision": precision,
        "libraries": dict(_library_versions()),
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "input_sha256": input_sha256,
        "mask_sha256": mask_sha256,
    }


def find_record(source: Source) -> dict[str, Any] | None:
    """The record of an output: from its sidecar, or from the file itself if that has gone."""
    if source.format == "dicom":  # a folder's sidecar says nothing about the other series in it
        return embedded_record(source) if source.is_output else None
    return next(filter(None, map(read_sidecar, source.files)), None) or embedded_record(source)


def voxels_match(decoded: Image | Photo, record: dict[str, Any]) -> bool:
    """Whether an output, as read now, has the voxels that were written."""
    found = hash_photo(decoded) if isinstance(decoded, Photo) else hash_voxels(decoded.voxels)
    return found == record.get(VOXELS_KEY)


@cache
def _library_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in _LIBRARIES:
        for distribution in metadata.distributions(name=name):
            versions.setdefault(name, distribution.version)
    return versions
