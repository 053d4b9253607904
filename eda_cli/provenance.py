"""The record of how an output was made. It holds no patient data, path, file name, user or host."""

import json
import platform
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from typing import Any

from eda_cli.version import __version__

SCHEMA, SCHEMA_VERSION = "eda-provenance", 1
_LIBRARIES = ("torch", "numpy", "scipy", "nibabel", "pydicom", "python-gdcm", "SimpleITK", "pillow")

Record = dict[str, Any]
"""As JSON holds it; docs/provenance.md lists the keys."""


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
) -> Record:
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


@cache
def _library_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in _LIBRARIES:
        for distribution in metadata.distributions(name=name):
            versions.setdefault(name, distribution.version)
    return versions
