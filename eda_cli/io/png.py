"""Writing PNG. Neither Pillow nor OpenCV writes every depth and channel count together with a profile and a text."""

import struct
from pathlib import Path

import numpy as np
from isal import isal_zlib
from PIL.PngImagePlugin import ChunkStream, putchunk

from eda_cli.image import Photo
from eda_cli.io.hashing import hash_photo
from eda_cli.io.output import Output
from eda_cli.io.planes import interleaved

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}
"""By number of channels."""
_FILTER_UP = 2
_INCHES_PER_METRE = 1 / 0.0254


def colour_chunks(path: Path) -> tuple[tuple[bytes, bytes], ...]:
    """The chunks that define the colours. Tests every checksum on the way, which decoding does not."""
    kept = []
    with path.open("rb") as file:
        file.seek(len(_SIGNATURE))
        chunks, name = ChunkStream(file), b""
        while name != b"IEND":
            name, _, length = chunks.read()
            data = file.read(min(length, path.stat().st_size))
            chunks.crc(name, data)
            if name in (b"gAMA", b"cHRM", b"sRGB", b"cICP"):
                kept.append((name, data))
    return tuple(kept)


def write(photo: Photo, output: Output) -> None:
    planes, header = interleaved(photo), photo.header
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
