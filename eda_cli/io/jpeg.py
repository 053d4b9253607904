"""JPEG, which loses a little each time that it is encoded. So a photo in which nothing changed is not."""

import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL.ExifTags import Base
from PIL.Image import Exif

from eda_cli.errors import EdaError
from eda_cli.image import Photo
from eda_cli.io.guards import complaints_as_errors
from eda_cli.io.output import Output
from eda_cli.io.picture import PictureHeader, decoded, encoded, opencv_silenced
from eda_cli.io.records import hash_photo

QUALITY = 97
_MAX_SEGMENT = 65533
_START, _END, _EXIF, _COMMENT = 0xD8, 0xD9, 0xE1, 0xFE
_APPLICATION = range(0xE0, 0xF0)
_NEEDED_TO_DISPLAY = (b"JFIF\0", b"ICC_PROFILE\0", b"Adobe")
_MARKER = re.compile(rb"\xff[^\x00\xff\xd0-\xd7]")


def check_is_whole(data: bytes, path: Path, last_pixel: np.ndarray) -> None:
    """Where the data ends early, libjpeg goes on in flat grey, and only OpenCV passes its complaint on."""
    if (last_pixel == 128).all():
        import cv2

        with opencv_silenced, complaints_as_errors(path):
            cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_REDUCED_GRAYSCALE_8)


def write(photo: Photo, header: PictureHeader, output: Output) -> None:
    """Stages the photo, and seals its record."""
    exif = header.exif if len(header.exif) <= _MAX_SEGMENT - 64 else b""  # with room for an orientation
    data, pixels = _as_it_was(photo, header, exif), photo
    if data is None:
        options = {"icc_profile": header.icc_profile, "exif": exif, "dpi": header.dpi or (0, 0)}
        data = encoded(Photo(photo.pixels), "JPEG", quality=QUALITY, subsampling="4:4:4", **options)
        pixels = decoded(data, output.destination)
    # The record holds the hash of the pixels as they decode, so it can only go in afterwards.
    comment = _segment(_COMMENT, output.seal(hash_photo(Photo(pixels.pixels))).encode())
    place = next(start for marker, start, _ in _segments(data) if marker not in (_START, *_APPLICATION))
    output.write_bytes(b"".join([data[:place], comment, data[place:]]))


def _as_it_was(photo: Photo, header: PictureHeader, exif: bytes) -> bytes | None:
    """The source's compressed pixels with the metadata of any output, if they are still the photo's."""
    if header.jpeg is None or not np.array_equal(header.jpeg.pixels, photo.pixels):
        return None
    source = header.jpeg.data
    if header.jpeg.orientation != 1:
        tags = Exif()
        tags.load(exif)
        tags[Base.Orientation] = header.jpeg.orientation
        exif = tags.tobytes()
    kept = [
        source[start:end]
        for marker, start, end in _segments(source)
        if marker not in (*_APPLICATION, _COMMENT) or source.startswith(_NEEDED_TO_DISPLAY, start + 4)
    ]
    kept.insert(2 if kept[1][4:9] == b"JFIF\0" else 1, _segment(_EXIF, exif) if exif else b"")
    data = b"".join(kept)
    with suppress(OSError, EdaError):
        return data if np.array_equal(decoded(data, header.files[0]).pixels, photo.pixels) else None
    return None


def _segments(data: bytes) -> Iterator[tuple[int, int, int]]:
    """Each marker of the first picture, where it starts, and where the next one does."""
    match = _MARKER.search(data)
    while match:
        marker, start = match[0][1], match.start()
        length = 0 if marker in (_START, _END) else int.from_bytes(data[start + 2 : start + 4])
        match = None if marker == _END else _MARKER.search(data, start + 2 + length)
        yield marker, start, match.start() if match else start + 2 if marker == _END else len(data)


def _segment(marker: int, content: bytes) -> bytes:
    return struct.pack(">BBH", 0xFF, marker, len(content) + 2) + content
