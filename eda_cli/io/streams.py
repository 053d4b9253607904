"""Files that may be gzipped, through ISA-L, which is several times faster than zlib."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from isal import igzip, isal_zlib

from eda_cli.io.formats import files_named_by
from eda_cli.io.guards import DEFLATE_RATIO, damaged
from eda_cli.io.signatures import GZIP


def asks_for_gzip(destination: Path) -> bool:
    """By its name."""
    return destination.suffix.lower() in (".gz", ".mgz")


def is_gzipped(path: Path) -> bool:
    """By its content. The voxels of a pair could start like gzip by chance, so they go by their name."""
    if path.suffix.lower() == ".img" and files_named_by(path)[0].exists():
        return False
    with path.open("rb") as file:
        return file.read(len(GZIP)) == GZIP


def room_in(path: Path) -> int:
    """The most bytes that reading the file can give."""
    return path.stat().st_size * (DEFLATE_RATIO if is_gzipped(path) else 1)


def open_to_read(path: Path) -> Any:
    """A stream of the file's uncompressed bytes. Their checksum is tested only on reading to the very end."""
    return igzip.open(path) if is_gzipped(path) else path.open("rb")


@contextmanager
def open_to_write(path: Path, gzipped: bool, preamble: bytes = b"") -> Iterator[Any]:
    """The preamble is never compressed."""
    with path.open("wb") as file:
        file.write(preamble)
        if gzipped:
            with igzip.IGzipFile(filename="", mode="wb", compresslevel=1, fileobj=file, mtime=0) as stream:
                yield stream
        else:
            yield file


def inflated(file: BinaryIO, path: Path, most: int) -> bytearray:
    """The zlib or gzip data from here on, with its checksum tested. Unpacking stops once it has `most` bytes."""
    data, pending = bytearray(), file.read(2**16)
    while pending and len(data) < most:
        inflater = isal_zlib.decompressobj(wbits=32 + 15)
        while not inflater.eof and len(data) < most:
            if not pending:
                raise damaged(path, "its compressed data ends early")
            data += inflater.decompress(pending)
            pending = inflater.unused_data + file.read(2**16)
        pending = pending if pending.startswith(GZIP) else b""  # gzip data can have several members
    return data
