"""Files that may be gzipped, through ISA-L, which is several times faster than zlib."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from isal import igzip, isal_zlib

from eda_cli.io.guards import DEFLATE_RATIO, check_room, damaged


def is_gzipped(path: Path) -> bool:
    """By its name."""
    return path.suffix.lower() in (".gz", ".mgz")


def room_in(path: Path) -> int:
    """The most bytes that reading the file can give."""
    return path.stat().st_size * (DEFLATE_RATIO if is_gzipped(path) else 1)


@contextmanager
def open_to_read(path: Path) -> Iterator[Any]:
    """A stream of the file's uncompressed bytes."""
    with igzip.open(path) if is_gzipped(path) else path.open("rb") as stream:
        yield stream
        while is_gzipped(path) and stream.read(2**20):  # the checksum is only tested at the very end
            pass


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


def check_deflated(path: Path, start: int, needed: int) -> None:
    """Tests the length and the checksum of the zlib or gzip data from `start` on, without keeping it."""
    size = 0
    with path.open("rb") as file:
        file.seek(start)
        pending = b""
        while size < needed and (pending := pending or file.read(2**16)):  # gzip data can have several members
            inflater = isal_zlib.decompressobj(wbits=32 + 15)
            while pending and not inflater.eof:
                size += len(inflater.decompress(pending))
                pending = inflater.unused_data if inflater.eof else file.read(2**16)
            if not inflater.eof:
                raise damaged(path, "its compressed data ends early")
    check_room(path, needed, size)
