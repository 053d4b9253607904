"""Writing JPEG."""

import struct
from io import BytesIO

import numpy as np
import PIL.Image

from eda_cli.errors import EdaError
from eda_cli.image import Photo
from eda_cli.io.hashing import hash_photo
from eda_cli.io.output import Output

QUALITY = 97
_MAX_SEGMENT = 65533


def write(photo: Photo, output: Output) -> None:
    _check_fits(photo, output)
    header, encoded = photo.header, BytesIO()
    PIL.Image.fromarray(photo.pixels[..., 0] if photo.pixels.shape[2] == 1 else photo.pixels).save(
        encoded,
        "JPEG",
        quality=QUALITY,
        subsampling="4:4:4",
        icc_profile=header.icc_profile,
        exif=header.exif if len(header.exif) <= _MAX_SEGMENT else b"",
        dpi=header.dpi or (0, 0),
    )
    # The record holds the hash of the pixels as they decode, so it can only go in afterwards.
    record = output.seal(hash_photo(Photo(np.asarray(PIL.Image.open(encoded)))))
    output.write_bytes(_with_comment(encoded.getvalue(), record.encode()))


def _check_fits(photo: Photo, output: Output) -> None:
    if photo.pixels.dtype != np.uint8:
        lost = "16 bits"
    elif photo.alpha is not None and photo.alpha.min() < 255:
        lost = "transparency"
    elif max(photo.pixels.shape) > 65500:
        lost = "a side above 65,500 pixels"
    else:
        return
    raise EdaError(f"cannot write {output.destination}: JPEG cannot hold {lost}; choose .png or .tif")


def _with_comment(jpeg: bytes, comment: bytes) -> bytes:
    position = 2
    while 0xE0 <= jpeg[position + 1] <= 0xEF:  # the application segments must stay first
        position += 2 + int.from_bytes(jpeg[position + 2 : position + 4])
    return b"".join([jpeg[:position], struct.pack(">HH", 0xFFFE, len(comment) + 2), comment, jpeg[position:]])
