"""Photos: read by their content, through Pillow where it keeps all the bits, and written as PNG, JPEG or TIFF."""

import struct
import warnings
from dataclasses import dataclass, replace
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
from isal import isal_zlib
from PIL import ImageOps
from PIL.ExifTags import IFD, Base
from PIL.PngImagePlugin import ChunkStream, putchunk

from eda_cli.errors import EdaError, UnsuitableError
from eda_cli.image import Photo
from eda_cli.io.formats import format_of
from eda_cli.io.guards import DEFLATE_RATIO, MAX_PIXELS, check_room, check_size, damaged
from eda_cli.io.output import Output
from eda_cli.io.records import hash_photo, parse_record
from eda_cli.provenance import Record

_DECODERS = ["JPEG", "PNG", "TIFF"]

PIL.Image.MAX_IMAGE_PIXELS = None  # Pillow's limit is below today's cameras; `_check` applies eda's
warnings.filterwarnings("ignore", module="PIL")  # about damaged EXIF, which does not touch the pixels

_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PNG_COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}
"""By number of channels."""
_FILTER_UP = 2
_INCHES_PER_METRE = 1 / 0.0254

JPEG_QUALITY = 97
_MAX_SEGMENT = 65533


@dataclass(frozen=True)
class PictureHeader:
    """The metadata that a photo keeps from its file."""

    files: tuple[Path, ...] = ()
    icc_profile: bytes | None = None
    exif: bytes = b""
    dpi: tuple[float, float] | None = None
    colour_chunks: tuple[tuple[bytes, bytes], ...] = ()
    """The PNG chunks that say, in place of a profile, how values map to colours."""


def to_photo(planes: np.ndarray, header: PictureHeader) -> Photo:
    """From (row, column[, channel]) values, of which a second or fourth channel is alpha."""
    planes = planes.reshape(*planes.shape[:2], -1)
    if planes.shape[2] in (2, 4):
        return Photo(np.ascontiguousarray(planes[..., :-1]), np.ascontiguousarray(planes[..., -1]), header=header)
    return Photo(np.ascontiguousarray(planes), header=header)


def interleaved(photo: Photo) -> np.ndarray:
    """(row, column, channel), with alpha last."""
    return photo.pixels if photo.alpha is None else np.dstack([photo.pixels, photo.alpha])


def turned(planes: np.ndarray, orientation: int | None) -> np.ndarray:
    """As a viewer shows them, given the EXIF orientation."""
    if orientation in (5, 6, 7, 8):
        planes = planes.swapaxes(0, 1)
    return planes[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def decode_with_opencv(path: Path) -> np.ndarray:
    """Grey, RGB or RGBA, at full depth. OpenCV turns a TIFF upright, but not a PNG."""
    import cv2

    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    planes = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    if planes is None:
        raise damaged(path, "its pixels cannot be decoded")
    return planes[..., None] if planes.ndim == 2 else planes[..., [2, 1, 0, 3][: planes.shape[2]]]


def embedded_record(path: Path) -> Record | None:
    """The record in the picture's comment, where eda put one."""
    if _is_tiff(path):
        from eda_cli.io import tiff

        return parse_record(tiff.description(path))
    with PIL.Image.open(path, formats=_DECODERS) as file:
        return parse_record(file.info.get("comment") or file.info.get("Comment", ""))


def size(path: Path) -> tuple[int, int]:
    """(columns, rows) as stored, from the header alone."""
    with PIL.Image.open(path, formats=_DECODERS) as file:
        return file.size


def read(path: Path) -> Photo:
    """The photo, upright and at its full depth."""
    if _is_tiff(path):
        from eda_cli.io import tiff

        return tiff.read(path)
    return read_with_pillow(path)


def read_with_pillow(path: Path) -> Photo:
    """Any JPEG or PNG, or a TIFF of up to 8 bits a sample."""
    with PIL.Image.open(path, formats=_DECODERS) as file:
        _check(file, path)
        chunks = _colour_chunks(path) if file.format == "PNG" else ()
        planes = _decode(file, path)
        header = _header(file, path, chunks)
        if file.mode == "CMYK":
            return Photo(planes, notes=("CMYK was converted to sRGB",), header=replace(header, icc_profile=None))
    return to_photo(planes, header)


def write(photo: Photo, output: Output) -> None:
    """Stages the photo in the format of the destination's name. Only a result keeps its source's metadata."""
    header = photo.header if isinstance(photo.header, PictureHeader) and output.is_result else PictureHeader()
    photo = replace(photo, pixels=photo.pixels.reshape(*photo.pixels.shape[:2], -1))
    if (format := format_of(output.destination)) == "tiff":
        from eda_cli.io import tiff

        tiff.write(photo, header, output)
    else:
        (_write_png if format == "png" else _write_jpeg)(photo, header, output)


def _is_tiff(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) in (b"II", b"MM")


def _check(file: Any, path: Path) -> None:
    check_size(path, file.size, MAX_PIXELS)
    pixels_per_byte = 1 if file.format in ("JPEG", "MPO") else 8
    check_room(path, file.width * file.height // pixels_per_byte, path.stat().st_size * DEFLATE_RATIO)
    if file.format == "PNG" and file.n_frames > 1:
        raise UnsuitableError(f"{path} holds {file.n_frames} pictures; save each in a file of its own")
    if file.mode == "LAB":
        raise UnsuitableError(f"{path} holds Lab colours; save it as RGB")


def _decode(file: Any, path: Path) -> np.ndarray:
    raw_mode = file.tile[0][3] if file.format == "PNG" else ""
    file.load()
    if ";16" in raw_mode:
        return turned(_deep_png(file, path, raw_mode), file.getexif().get(Base.Orientation))
    if file.getexif().get(Base.Orientation, 1) != 1:
        file.info.pop("exif", None)  # Pillow would rewrite this, and fails on the faulty tags of some cameras
        ImageOps.exif_transpose(file, in_place=True)
    if file.mode == "CMYK" and (profile := file.info.get("icc_profile")):
        from PIL import ImageCms

        srgb = ImageCms.createProfile("sRGB")
        return np.array(ImageCms.profileToProfile(file, BytesIO(profile), srgb, outputMode="RGB"))
    mode = ("L" if file.mode in ("1", "L", "LA") else "RGB") + ("A" if file.has_transparency_data else "")
    return np.array(file if file.mode == mode else file.convert(mode))


def _deep_png(file: Any, path: Path, raw_mode: str) -> np.ndarray:
    if not raw_mode.startswith("I;16"):
        planes = decode_with_opencv(path)
        return planes[..., [0, 3]] if raw_mode.startswith("LA") else planes
    grey = np.array(file, np.uint16)
    if "transparency" not in file.info:
        return grey
    return np.dstack([grey, np.where(grey == file.info["transparency"], 0, 65535).astype(np.uint16)])


def _header(file: Any, path: Path, colour_chunks: tuple[tuple[bytes, bytes], ...]) -> PictureHeader:
    across, down = map(float, file.info.get("dpi", (0, 0)))
    dpi = (across, down) if 1 < across < 65535 and 1 < down < 65535 else None
    exif = b"" if file.format == "TIFF" else _portable_exif(file.getexif())
    return PictureHeader((path,), file.info.get("icc_profile"), exif, dpi, colour_chunks)


def _portable_exif(exif: Any) -> bytes:
    """EXIF for pixels that are upright and changed. Pillow leaves the thumbnail out; maker notes can hold another."""
    exif.pop(Base.Orientation, None)
    try:
        for tag in (Base.MakerNote, Base.ExifImageWidth, Base.ExifImageHeight):
            exif.get_ifd(IFD.Exif).pop(tag, None)
        return bytes(exif.tobytes()) if exif else b""
    except Exception:  # cameras write tags of the wrong type, and a photo is still sound without them
        return b""


def _colour_chunks(path: Path) -> tuple[tuple[bytes, bytes], ...]:
    """The chunks that define the colours. Tests every checksum on the way, which decoding does not."""
    kept = []
    with path.open("rb") as file:
        file.seek(len(_PNG_SIGNATURE))
        chunks, name = ChunkStream(file), b""
        while name != b"IEND":
            name, _, length = chunks.read()
            data = file.read(min(length, path.stat().st_size))
            chunks.crc(name, data)
            if name in (b"gAMA", b"cHRM", b"sRGB", b"cICP"):
                kept.append((name, data))
    return tuple(kept)


def _write_png(photo: Photo, header: PictureHeader, output: Output) -> None:
    """Neither Pillow nor OpenCV writes every depth and channel count together with a profile and a text."""
    planes = interleaved(photo)
    rows, columns, channels = planes.shape
    chunks = [(b"IHDR", struct.pack(">IIBBxxx", columns, rows, 8 * planes.itemsize, _PNG_COLOUR_TYPES[channels]))]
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
        file.write(_PNG_SIGNATURE)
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


def _write_jpeg(photo: Photo, header: PictureHeader, output: Output) -> None:
    _check_fits_jpeg(photo, output)
    encoded = BytesIO()
    PIL.Image.fromarray(photo.pixels[..., 0] if photo.pixels.shape[2] == 1 else photo.pixels).save(
        encoded,
        "JPEG",
        quality=JPEG_QUALITY,
        subsampling="4:4:4",
        icc_profile=header.icc_profile,
        exif=header.exif if len(header.exif) <= _MAX_SEGMENT else b"",
        dpi=header.dpi or (0, 0),
    )
    # The record holds the hash of the pixels as they decode, so it can only go in afterwards.
    record = output.seal(hash_photo(Photo(np.asarray(PIL.Image.open(encoded)))))
    output.write_bytes(_with_comment(encoded.getvalue(), record.encode()))


def _check_fits_jpeg(photo: Photo, output: Output) -> None:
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
