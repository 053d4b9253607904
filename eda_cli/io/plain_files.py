"""Writing a file that is no image, whole or not at all."""

import os
import uuid
from pathlib import Path

from eda_cli.errors import EdaError
from eda_cli.io.guards import unwritable_part, writing


def replace_file(path: Path, content: bytes) -> None:
    partial = path.with_name(f".eda-{uuid.uuid4().hex}.part")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def check_can_write(path: Path) -> None:
    """Before hours of work, rather than after."""
    blocked = unwritable_part(path.absolute().parent)
    if path.is_dir() or blocked:
        folder = blocked or path.absolute().parent
        raise EdaError(f"cannot write {path}: it is a folder, or {folder} is not writable; choose another name")
