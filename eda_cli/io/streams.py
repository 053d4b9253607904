"""Files that may be gzipped, through ISA-L, which is several times faster than zlib."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from isal import igzip

from eda_cli.io.guards import DEFLATE_RATIO


def is_gzipped(path: Path) -> bool:
    return path.suffix.lower() in (".gz", ".mgz")


def room_in(path: Path) -> int:
    """The most bytes that reading the file can give."""
    return path.stat().st_size * (DEFLATE_RATIO if is_gzipped(path) else 1)


@contextmanager
def open_to_read(path: Path) -> Iterator[Any]:
    with igzip.open(path) if is_gzipped(path) else path.open("rb") as stream:
        yield stream
        while is_gzipped(path) and stream.read(2**20):  # the checksum is only tested at the very end
            pass


@contextmanager
def open_to_write(path: Path, gzipped: bool) -> Iterator[Any]:
    with path.open("wb") as file:
        if gzipped:
            with igzip.IGzipFile(filename="", mode="wb", compresslevel=1, fileobj=file, mtime=0) as stream:
                yield stream
        else:
            yield file
