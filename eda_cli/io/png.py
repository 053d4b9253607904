"""PNG, where Pillow falls short: it tests no checksums, fills in missing rows, and cannot write 16-bit colour."""

import struct
from pathlib import Path

import numpy as np
from isal import isal_zlib
from PIL.PngImagePlugin import ChunkStream, putchunk

from eda_cli.image import Photo
from eda_cli.io.guards import check_room
from eda_cli.io.output import Output
from eda_cli.io.picture import PictureHeader, interleaved
from eda_cli.io.records import hash_photo

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}
"""By number of channels."""
_FILTER_UP = 2
_INCHES_PER_METRE = 1 / 0.0254
_CHANNELS = {3: 1} | {code: count for count, code in _COLOUR_TYPES.items()}
_INTERLACED = ((0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2))
"""The first column and row of each pass, and its steps."""


def colour_chunks(path: Path) -> tuple[tuple[bytes, bytes], ...]:
    """The chunks that define the colours. Tests every checksum on the way, and that all rows are there."""
    kept, needed, unpacked, inflater = [], 0, 0, isal_zlib.decompressobj()
    with path.open("rb") as file:
        file.seek(len(_SIGNATURE))
        chunks, name, size = ChunkStream(file), b"", path.stat().st_size
        while name != b"IEND":
            name, _, length = chunks.read()
            data = file.read(min(length, size))
            chunks.crc(name, data)
            if name == b"IHDR":
                needed = _unpacked_size(data)
            elif name == b"IDAT":
                for start in range(0, len(data), 2**16):
                    if unpacked < needed and not inflater.eof:
                        unpacked += len(inflater.decompress(data[start : start + 2**16]))
            elif name in (b"gAMA", b"cHRM", b"sRGB", b"cICP"):
                kept.append((name, data))
    check_room(path, needed, unpacked)
    return tuple(kept)


def _unpacked_size(header: bytes) -> int:
    width, height, depth, colour_type, is_interlaced = struct.unpack_from(">IIBBxxB", header)
    passes = _INTERLACED if is_interlaced else ((0, 0, 1, 1),)
    sizes = [(len(range(x, width, across)), len(range(y, height, down))) for x, y, across, down in passes]
    return sum(rows * (1 + (columns * depth * _CHANNELS[colour_type] + 7) // 8) for columns, rows in sizes if columns)


def write(photo: Photo, header: PictureHeader, output: Output) -> None:
    """Stages the photo at any depth and channel count, with its profile and its record."""
    planes = interleaved(photo)
    rows, columns, channels = planes.shape
    chunks = [(b"IHDR", struct.pack(">IIBBxxx", columns, rows, 8 * planes.itemsize, _COLOUR_TYPES[channels]))]
    chunks += header.colour_chunks
    if header.icc_profile:
        chunks.append((b"iCCP", b"ICC profile\0\0" + isal_zlib.compress(header.icc_profile)))
    if header.exif:
        chunks.append((b"eXIf", header.exif.removeprefix(b"Exif\0\0")))
    if header.dpi:
        chunks.append((b"pHYs", struct.pack(">IIB", *(round(dpi * _INCHES_PER_METRE) for dpi in header.dpi), 1)))
    chunks.append((b"tEXt", b"Comment\0" + output.seal(hash_photo(photo)).encode()))
    data = isal_zlib.compress(_filtered(planes).data, 2)
    chunks += [(b"IDAT", data[start : start + 2**22]) for start in range(0, len(data), 2**22)]
    with output.staged().open("wb") as file:
        file.write(_SIGNATURE)
        for name, content in [*chunks, (b"IEND", b"")]:
            putchunk(file, name, content)


def _filtered(planes: np.ndarray) -> np.ndarray:
    """Each row as its filter type and its difference from the row above."""
    rows = np.ascontiguousarray(planes, planes.dtype.newbyteorder(">")).reshape(len(planes), -1).view(np.uint8)
    lines = np.empty((len(rows), rows.shape[1] + 1), np.uint8)
    lines[:, 0] = _FILTER_UP
    lines[0, 1:] = rows[0]
    np.subtract(rows[1:], rows[:-1], out=lines[1:, 1:])
    return lines.ravel()
