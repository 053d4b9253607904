"""Limits on what a file may claim, and one-line errors in place of what libraries raise or print."""

import errno
import math
import os
import re
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from eda_cli.errors import EdaError
from eda_cli.switches import quiet_libraries

MAX_VOXELS = 2**33
MAX_PIXELS = 2**29
"""For one photo or one DICOM frame."""
DEFLATE_RATIO = 1032
"""No gzip or zlib stream expands more than this."""

_STDERR = 2
_LIBJPEG = rb"Corrupt JPEG|Premature end of JPEG|Not a JPEG|Bogus |Invalid JPEG|Huffman "
_LIBTIFF = rb"(?:tempfile\.tif|JPEGLib|\w+Decode\w*|TIFF(?:Fill|ReadEncoded)\w+): "
_COMPLAINT = re.compile(rb"^(?:%b|%b).*\n" % (_LIBJPEG, _LIBTIFF), re.M)
_redirecting = threading.Lock()


def check_size(path: Path, shape: Sequence[int], limit: int = MAX_VOXELS) -> None:
    """Refuses a shape that is empty, or has more than `limit` values."""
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
    """The error for a file whose bytes are unsound."""
    return EdaError(f"{path} is truncated or damaged ({cause}); copy or export it again")


def exists_already(path: Path, detail: str = "") -> EdaError:
    """The error for an output that is in the way."""
    return EdaError(f"{path} exists already{detail}; pass --overwrite to replace it, or choose another output")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns whatever goes wrong meanwhile into a one-line error about `path`."""
    try:
        with quiet_libraries:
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
    """Turns the system's errors into one-line errors about `path`."""
    try:
        with quiet_libraries:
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
    """The end of a library's message, short enough to quote."""
    lines = str(error).strip().splitlines()
    return lines[-1].strip()[:200].rstrip(".") if lines else type(error).__name__


@contextmanager
def shielding_gdcm() -> Iterator[None]:
    """For importing pydicom, which imports gdcm, and nibabel, which imports pydicom."""
    sys.modules.setdefault("dl", None)  # type: ignore[arg-type]
    try:
        yield
    finally:
        if sys.modules.get("dl") is None:
            sys.modules.pop("dl", None)


@contextmanager
def complaints_as_errors(path: Path) -> Iterator[None]:
    """Listens to stderr meanwhile, and passes on whatever the rest of the process printed there."""
    with _redirecting, tempfile.TemporaryFile() as heard:
        original = os.dup(_STDERR)
        os.dup2(heard.fileno(), _STDERR)
        try:
            yield
        finally:
            os.dup2(original, _STDERR)
            os.close(original)
            heard.seek(0)
            printed = heard.read()
            os.write(_STDERR, _COMPLAINT.sub(b"", printed))
    if complaint := _COMPLAINT.search(printed):
        raise damaged(path, complaint.group().decode(errors="replace").strip())
