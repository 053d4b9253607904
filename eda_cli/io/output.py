"""Files while they are being written: hidden, and given their names only when all are complete."""

import hashlib
import json
import os
import shutil
import stat
import uuid
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from eda_cli.errors import EdaError
from eda_cli.io.formats import format_of
from eda_cli.io.guards import exists_already, unwritable_part, writing
from eda_cli.io.records import (
    FILES_KEY,
    SCHEMA,
    VOXELS_KEY,
    hash_file,
    holds_output,
    is_intact,
    output_files,
    recorded_files,
    sidecar_of,
    with_real_name,
)
from eda_cli.provenance import Record

DICOM_MARKER = "EDA PROVENANCE"
"""The private creator in every DICOM file that eda writes."""
_FILES_IN_FLIGHT = 4


@dataclass
class Output:
    """What a format's writer is given."""

    destination: Path
    staging: Path
    record: Record
    dtype: str | None = None
    description: str = ""
    known_hashes: dict[Path, str] = field(default_factory=dict)

    @property
    def is_result(self) -> bool:
        """False for a field or a mask, which shares the scan's grid but not its units."""
        return bool(self.record.get("role", "result") == "result")

    def staged(self, final: Path | None = None) -> Path:
        """Where to write the file that becomes `final`. Its extension hides it from searches for images."""
        return self.staging / f"{(final or self.destination).name}.part"

    def write_bytes(self, data: bytes, final: Path | None = None) -> None:
        self.staged(final).write_bytes(data)
        self.known_hashes[final or self.destination] = hashlib.sha256(data).hexdigest()

    def write_all(self, contents: Iterable[tuple[Path, bytes]]) -> None:
        """Hashes and stores each file while the next ones are being made."""
        with ThreadPoolExecutor(max_workers=1) as worker:
            pending: deque[Future[None]] = deque()
            for final, data in contents:
                pending.append(worker.submit(self.write_bytes, data, final))
                if len(pending) > _FILES_IN_FLIGHT:
                    pending.popleft().result()
            for future in pending:
                future.result()

    def seal(self, voxels_sha256: str) -> str:
        """Completes the record, and returns it as one line of ASCII to embed."""
        self.record = {**self.record, "schema": SCHEMA, VOXELS_KEY: voxels_sha256}
        return json.dumps(self.record)


@contextmanager
def publishing(destination: Path, count: int, record: Record, overwrite: bool) -> Iterator[Output]:
    """Yields an Output to write `count` files to, and gives them their names if nothing goes wrong."""
    destination = with_real_name(destination)
    # Runs with one destination share this folder, so that a later run clears away what a killed one left.
    attempts = destination.with_name(f".eda-{hashlib.sha256(os.fsencode(destination.name)).hexdigest()[:16]}.tmp")
    staging = attempts / uuid.uuid4().hex
    with writing(destination):
        _replaceable_files(destination, count, overwrite)
        try:
            staging.mkdir(parents=True)
            if destination.is_dir():  # so that the files get the group and the rules that it hands down
                _take_access(destination, staging)
            output = Output(destination, staging, record)
            yield output
            _publish(output, count, overwrite)
            for leftover in _listing(attempts):
                with suppress(OSError):  # renamed first, so that a live run can never publish half of its files
                    shutil.rmtree(leftover.rename(attempts / uuid.uuid4().hex))
        finally:
            shutil.rmtree(staging, ignore_errors=True)
            with suppress(OSError):
                attempts.rmdir()


def _publish(output: Output, count: int, overwrite: bool) -> None:
    """Old files go, then the sidecar comes, then the new files: at each point a rerun can tell what is eda's."""
    destination = output.destination
    files = output_files(destination, count)
    hashes = [output.known_hashes.get(file) or hash_file(output.staged(file)) for file in files]
    sidecar = output.staging / "sidecar"
    sidecar.write_text(json.dumps({**output.record, FILES_KEY: hashes}, indent=2) + "\n")

    old_files = _replaceable_files(destination, count, overwrite)
    for old, new in [(sidecar_of(destination), sidecar), *((file, output.staged(file)) for file in files)]:
        if old.is_file() and not old.is_symlink():
            _take_access(old, new)
    folder = output.staging / "new"
    if _make_substitute(destination, old_files, folder):
        for file in files:
            output.staged(file).rename(folder / file.name)
        if destination.exists():
            destination.rename(output.staging / "old")
        sidecar.replace(sidecar_of(destination))
        folder.rename(destination)
        return
    for file in old_files:
        file.unlink()
    sidecar.replace(sidecar_of(destination))
    for file in reversed(files):  # a header comes last, since it is what makes a pair visible
        shutil.move(output.staged(file), file)


def _replaceable_files(destination: Path, count: int, overwrite: bool) -> list[Path]:
    if not overwrite and holds_output(destination, count):
        raise exists_already(destination)
    recorded = recorded_files(destination)
    present = [file for file in dict.fromkeys([*output_files(destination, count), *recorded]) if os.path.lexists(file)]
    if format_of(destination) is None:
        for file in present:
            if file not in recorded or not (_has_marker(file) or is_intact(file, recorded[file])):
                raise EdaError(f"{file} is not on record as eda's own output; move it, or choose another folder")
    return present


def _has_marker(file: Path) -> bool:
    return file.is_file() and DICOM_MARKER.encode() in file.read_bytes()


def _make_substitute(destination: Path, old_files: list[Path], folder: Path) -> bool:
    """Makes an empty `folder` that can take the place of `destination` in one step, if nothing is lost by that."""
    if format_of(destination) or destination.is_symlink():
        return False
    folder.mkdir()
    if not destination.exists():
        return True
    is_in_use = os.path.ismount(destination) or destination.samefile(Path.cwd())
    return not is_in_use and set(_listing(destination)) == set(old_files) and _take_access(destination, folder)


def _take_access(old: Path, new: Path) -> bool:
    """Gives `new` the owner, group, extended attributes and mode of `old`, as far as allowed. True if it got all."""
    status = old.stat()
    if hasattr(os, "chown"):
        for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
            with suppress(OSError):
                os.chown(new, owner, group)
    wanted, present = _attributes(old), _attributes(new)
    for name in present.keys() - wanted.keys():
        with suppress(OSError):
            os.removexattr(new, name)
    for name, value in wanted.items():
        with suppress(OSError):
            os.setxattr(new, name, value)
    with suppress(OSError):
        new.chmod(stat.S_IMODE(status.st_mode))
    got = new.stat()
    is_same = (got.st_uid, got.st_gid, got.st_mode) == (status.st_uid, status.st_gid, status.st_mode)
    return is_same and hasattr(os, "listxattr") and _attributes(new) == wanted  # elsewhere, ACLs cannot be seen


def _attributes(path: Path) -> dict[str, bytes]:
    """The extended attributes, which on Linux include the ACLs."""
    with suppress(OSError, AttributeError):
        return {name: os.getxattr(path, name) for name in os.listxattr(path)}
    return {}


def _listing(folder: Path) -> list[Path]:
    return list(folder.glob("*"))


def replace_file(path: Path, content: bytes) -> None:
    """Writes a file that is no image, whole or not at all."""
    partial = path.with_name(f".eda-{uuid.uuid4().hex}.part")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            if path.is_file() and not path.is_symlink():
                _take_access(path, partial)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def check_can_write(path: Path) -> None:
    """Before hours of work, rather than after."""
    blocked = unwritable_part(path.absolute().parent)
    if path.is_dir() or blocked:
        folder = blocked or path.absolute().parent
        raise EdaError(f"cannot write {path}: it is a folder, or {folder} is not writable; choose another name")
