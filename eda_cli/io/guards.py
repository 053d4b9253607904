"""Limits on what a file may claim, and one-line errors in place of the libraries' exceptions."""

import errno
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from eda_cli.errors import EdaError

MAX_VOXELS = 2**33
MAX_PIXELS = 2**29
"""For one photo or one DICOM frame."""
DEFLATE_RATIO = 1032
"""No gzip or zlib stream expands more than this."""


def check_size(path: Path, shape: Sequence[int], limit: int = MAX_VOXELS) -> None:
    size = "x".join(map(str, shape))
    if not shape or min(shape) < 1:
        raise damaged(path, f"its header gives the size {size or 0}")
    if math.prod(map(int, shape)) > limit:
        raise EdaError(f"{path} claims {size} values, above the limit of {limit:,}; check the file, or split it")


def check_room(path: Path, needed: int, room: int) -> None:
    """Refuses a header that promises more bytes than the file can hold, before any memory is taken."""
    if needed > room:
        raise damaged(path, f"its header needs {needed:,} bytes, but the file holds {max(room, 0):,} at most")


def check_no_surplus(path: Path, needed: int, room: int, row: int) -> None:
    """Padding is shorter than a row. More means a wrong size or type, and the rows would be cut in wrong places."""
    if room - needed >= row > 2:
        raise damaged(path, "it holds more pixels than its header describes")


def damaged(path: Path, cause: str) -> EdaError:
    return EdaError(f"{path} is truncated or damaged ({cause}); copy or export it again")


def exists_already(path: Path, detail: str = "") -> EdaError:
    return EdaError(f"{path} exists already{detail}; pass --overwrite to replace it, or choose another output")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except EdaError:
        raise
    except MemoryError as error:
        raise EdaError(f"{path} does not fit in memory; use a machine with more, or split the image") from error
    except Exception as error:  # parsers raise anything at all on damaged bytes
        if isinstance(error, OSError) and error.errno and error.errno != errno.EINVAL:
            cause = f"cannot read {error.filename or path}: {error.strerror}"
            raise EdaError(f"{cause}; check the path and its permissions") from error
        raise damaged(path, last_line(error)) from error


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "free some space, or choose another output" if is_full else "choose another output"
        raise EdaError(f"cannot write {path}: {error.strerror or last_line(error)}; {remedy}") from error


def unwritable_part(folder: Path) -> Path | None:
    """What keeps files from being made in `folder`: it or its nearest existing parent, if that is not writable."""
    existing = next(filter(os.path.lexists, (folder, *folder.parents)))
    return None if existing.is_dir() and os.access(existing, os.W_OK | os.X_OK) else existing


def last_line(error: Exception) -> str:
    lines = str(error).strip().splitlines()
    return lines[-1].strip()[:200].rstrip(".") if lines else type(error).__name__
