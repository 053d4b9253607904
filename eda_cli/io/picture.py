"""Photos: read by their content, through Pillow where it keeps all the bits, and written by their name."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import PIL.Image
from PIL import ImageOps
from PIL.ExifTags import IFD, Base

from eda_cli.errors import EdaError, UnsuitableError
from eda_cli.image import Photo
from eda_cli.io.formats import PHOTO_FORMATS, format_of
from eda_cli.io.guards import DEFLATE_RATIO, MAX_PIXELS, check_room, check_size, damaged
from eda_cli.io.output import Output
from eda_cli.io.records import hash_photo, parse_record
from eda_cli.io.signatures import content_of
from eda_cli.provenance import Record
from eda_cli.switches import HeldSwitches

_LONGEST_SIDE = {"jpeg": 65500, "webp": 16383, "bmp": MAX_PIXELS}
"""For each format that holds only 8 bits."""


class StoredJpeg(NamedTuple):
    """A JPEG file's bytes, and what they decode to."""

    data: bytes
    orientation: int
    pixels: np.ndarray


@dataclass(frozen=True)
class PictureHeader:
    """The metadata that a photo keeps from its file."""

    files: tuple[Path, ...] = ()
    icc_profile: bytes | None = None
    exif: bytes = b""
    dpi: tuple[float, float] | None = None
    colour_chunks: tuple[tuple[bytes, bytes], ...] = ()
    """The PNG chunks that say, in place of a profile, how values map to colours."""
    jpeg: StoredJpeg | None = None


@HeldSwitches
def any_size() -> Iterator[None]:
    """Pillow's limit is below today's cameras, and no single call can lift it. `_check` applies eda's."""
    limit, PIL.Image.MAX_IMAGE_PIXELS = PIL.Image.MAX_IMAGE_PIXELS, None
    yield
    PIL.Image.MAX_IMAGE_PIXELS = limit


@HeldSwitches
def opencv_silenced() -> Iterator[None]:
    """OpenCV logs each tag that it does not know."""
    from cv2.utils import logging

    level = logging.getLogLevel()
    logging.setLogLevel(logging.LOG_LEVEL_SILENT)
    yield
    logging.setLogLevel(level)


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

    with opencv_silenced:
        planes = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    if planes is None:
        raise damaged(path, "its pixels cannot be decoded")
    return planes[..., None] if planes.ndim == 2 else planes[..., [2, 1, 0, 3][: planes.shape[2]]]


def embedded_record(path: Path) -> Record | None:
    """The record in the picture's comment, where eda put one."""
    if is_tiff(path):
        from eda_cli.io import tiff

        return next(filter(None, map(parse_record, tiff.descriptions(path))), None)
    with _open(path, path) as file:
        return parse_record(file.info.get("comment") or file.info.get("Comment", ""))


def size(path: Path) -> tuple[int, int]:
    """(columns, rows) as stored, from the header alone."""
    with _open(path, path) as file:
        return file.size


def read(path: Path) -> Photo:
    """The photo, upright and at its full depth."""
    if is_tiff(path):
        from eda_cli.io import tiff

        return tiff.read(path)
    return decoded(path.read_bytes(), path)


def decoded(data: bytes, path: Path) -> Photo:
    """The photo in the bytes of `path`: any but a TIFF of over 8 bits a sample."""
    from eda_cli.io import jpeg, png

    with _open(BytesIO(data), path) as file:
        _check(file, path, len(data))
        chunks = png.colour_chunks(path) if file.format == "PNG" else ()
        bits, is_jpeg = _stored_bits(file, data), file.format in ("JPEG", "MPO")
        file.load()
        if is_jpeg:
            jpeg.check_is_whole(data, path, np.array(file.getpixel((file.width - 1, file.height - 1))))
        orientation = file.getexif().get(Base.Orientation, 1)
        planes = _planes(file, path, bits)
        photo, header = to_photo(planes, PictureHeader()), _header(file, path, chunks)
        if file.mode == "CMYK":
            photo, header = replace(photo, notes=("CMYK was converted to sRGB",)), replace(header, icc_profile=None)
    if bits > 8 * planes.itemsize:
        photo = replace(photo, notes=(f"its {bits} bits were reduced to 8",))
    stored = StoredJpeg(data, orientation if orientation in range(1, 9) else 1, photo.pixels) if is_jpeg else None
    return replace(photo, header=replace(header, jpeg=stored))


def encoded(photo: Photo, format: str, **options: object) -> bytes:
    """An 8-bit photo as Pillow saves it."""
    planes, file = interleaved(photo), BytesIO()
    PIL.Image.fromarray(planes[..., 0] if planes.shape[2] == 1 else planes).save(file, format, **options)
    return file.getvalue()


def write(photo: Photo, output: Output) -> None:
    """Stages the photo in the format of the destination's name. Only a result keeps its source's metadata."""
    from eda_cli.io import jpeg, png

    header = photo.header if isinstance(photo.header, PictureHeader) and output.is_result else PictureHeader()
    photo = replace(photo, pixels=photo.pixels.reshape(*photo.pixels.shape[:2], -1))
    format = str(format_of(output.destination))
    if format in _LONGEST_SIDE:
        _check_fits(photo, format, output.destination)
    if format == "tiff":
        from eda_cli.io import tiff

        tiff.write(photo, header, output)
    elif format in ("png", "jpeg"):
        (png if format == "png" else jpeg).write(photo, header, output)
    else:
        if format == "webp":
            metadata = {"icc_profile": header.icc_profile or b"", "exif": header.exif}
            data = encoded(photo, "WEBP", lossless=True, exact=True, method=1, quality=20, **metadata)
        else:
            data = encoded(Photo(photo.pixels), "BMP", **({"dpi": header.dpi} if header.dpi else {}))
        output.seal(hash_photo(decoded(data, output.destination)))  # WebP has no grey, and drops an opaque alpha
        output.write_bytes(data)


def is_tiff(path: Path) -> bool:
    """By its content."""
    return content_of(path).format == "tiff"


def _open(file: Path | BytesIO, path: Path) -> Any:
    """Only as a format that eda names, since some of Pillow's others run programs."""
    PIL.Image.preinit()
    for names in (PHOTO_FORMATS[:2], PHOTO_FORMATS):  # the rarer ones take time to load
        try:
            with any_size:
                return PIL.Image.open(file, formats=[name for name in names if name.upper() in PIL.Image.OPEN])
        except PIL.UnidentifiedImageError:
            PIL.Image.init()
    if (format := content_of(path).format) and format.upper() not in PIL.Image.OPEN:
        raise EdaError(f"{path} is {format}, which this version of Pillow does not read; upgrade Pillow")
    raise damaged(path, "it has no picture's header")


def _check(file: Any, path: Path, size: int) -> None:
    check_size(path, file.size, MAX_PIXELS)
    if pixels_per_byte := {"JPEG": 1, "MPO": 1, "PNG": 8, "TIFF": 8}.get(file.format):
        check_room(path, file.width * file.height // pixels_per_byte, size * DEFLATE_RATIO)
    if file.format not in ("MPO", "TIFF") and getattr(file, "n_frames", 1) > 1:  # their others are previews
        raise UnsuitableError(f"{path} holds {file.n_frames} pictures; save each in a file of its own")
    if file.mode in ("LAB", "F"):
        raise UnsuitableError(f"{path} holds Lab colours or fractions; save it as 8- or 16-bit RGB")


def _check_fits(photo: Photo, format: str, destination: Path) -> None:
    if photo.pixels.dtype != np.uint8:
        lost = "16 bits"
    elif format != "webp" and photo.alpha is not None and photo.alpha.min() < 255:
        lost = "transparency"
    elif max(photo.pixels.shape) > _LONGEST_SIDE[format]:
        lost = f"a side above {_LONGEST_SIDE[format]:,} pixels"
    else:
        return
    raise EdaError(f"cannot write {destination}: {format.upper()} cannot hold {lost}; choose .png or .tif")


def _stored_bits(file: Any, data: bytes) -> int:
    """Of each sample, where that may be over 8. Pillow does not tell, and cuts colour to 8."""
    if file.format == "PNG":
        return data[24]
    if file.format == "PPM" and isinstance(most := file.tile[0][3][-1], int):
        return most.bit_length()
    if file.format == "JPEG2000":
        return (data[data.index(b"\xff\x4f\xff\x51") + 42] & 127) + 1
    if file.format == "AVIF" and (place := data.find(b"pixi", 0, 2**12)) > 0:
        return data[place + 9]
    return 8


def _planes(file: Any, path: Path, bits: int) -> np.ndarray:
    orientation = file.getexif().get(Base.Orientation, 1)
    if file.mode.startswith("I"):
        planes = np.array(file).astype(np.uint16)
        if "transparency" in file.info:
            planes = np.dstack([planes, np.where(planes == file.info["transparency"], 0, 65535).astype(np.uint16)])
        return turned(planes, orientation)
    if bits == 16:
        planes = decode_with_opencv(path)
        is_grey = file.format == "PNG" and content_of(path).head[25] == 4  # with alpha, which OpenCV makes RGBA
        return turned(planes[..., [0, 3]] if is_grey else planes, orientation)
    if orientation != 1:
        file.info.pop("exif", None)  # Pillow would rewrite this, and fails on the faulty tags of some cameras
        ImageOps.exif_transpose(file, in_place=True)
    if file.mode == "CMYK" and (profile := file.info.get("icc_profile")):
        from PIL import ImageCms

        srgb = ImageCms.createProfile("sRGB")
        return np.array(ImageCms.profileToProfile(file, BytesIO(profile), srgb, outputMode="RGB"))
    mode = ("L" if file.mode in ("1", "L", "LA") else "RGB") + ("A" if file.has_transparency_data else "")
    return np.array(file if file.mode == mode else file.convert(mode))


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
