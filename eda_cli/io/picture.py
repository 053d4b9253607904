"""Reading PNG, JPEG and TIFF, and choosing the writer. Pillow parses all; OpenCV decodes 16-bit colour."""

import warnings
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
from PIL.ExifTags import IFD, Base

from eda_cli.errors import UnsuitableError
from eda_cli.image import Photo
from eda_cli.io.formats import format_of
from eda_cli.io.guards import DEFLATE_RATIO, MAX_PIXELS, check_room, check_size, damaged
from eda_cli.io.output import Output
from eda_cli.io.sidecar import parse_record

PIL.Image.MAX_IMAGE_PIXELS = None  # Pillow's limit is below today's cameras; `open_picture` applies eda's
warnings.filterwarnings("ignore", module="PIL")  # about damaged EXIF, which does not touch the pixels

_TURNS = {
    2: PIL.Image.Transpose.FLIP_LEFT_RIGHT,
    3: PIL.Image.Transpose.ROTATE_180,
    4: PIL.Image.Transpose.FLIP_TOP_BOTTOM,
    5: PIL.Image.Transpose.TRANSPOSE,
    6: PIL.Image.Transpose.ROTATE_270,
    7: PIL.Image.Transpose.TRANSVERSE,
    8: PIL.Image.Transpose.ROTATE_90,
}
"""By EXIF orientation."""


@dataclass(frozen=True)
class PictureHeader:
    path: Path | None = None
    icc_profile: bytes | None = None
    exif: bytes = b""
    dpi: tuple[float, float] | None = None
    colour_chunks: tuple[tuple[bytes, bytes], ...] = ()
    """The PNG chunks that say, in place of a profile, how values map to colours."""


def open_picture(path: Path) -> Any:
    file = PIL.Image.open(path, formats=["JPEG", "PNG", "TIFF"])
    try:
        check_size(path, file.size, MAX_PIXELS)
        pixels_per_byte = 1 if file.format in ("JPEG", "MPO") else 8
        check_room(path, file.width * file.height // pixels_per_byte, path.stat().st_size * DEFLATE_RATIO)
    except Exception:
        file.close()
        raise
    return file


def embedded_record(path: Path) -> dict[str, Any] | None:
    with open_picture(path) as file:
        text = file.tag_v2.get(Base.ImageDescription) if file.format == "TIFF" else file.info.get("comment")
        return parse_record(text or file.info.get("Comment", ""))


def read(path: Path) -> Photo:
    with open_picture(path) as file:
        if file.format in ("PNG", "TIFF") and file.n_frames > 1:
            raise UnsuitableError(f"{path} holds {file.n_frames} pictures; save each in a file of its own")
        if file.mode in ("F", "I", "LAB"):
            raise UnsuitableError(f"{path} holds signed, floating-point or Lab values; save it with 8 or 16 bits")
        chunks = import_module("eda_cli.io.png").colour_chunks(path) if file.format == "PNG" else ()
        if file.mode == "CMYK":
            planes = np.asarray(_displayed(file, _cmyk_to_srgb(file)))
            return Photo(planes, notes=("CMYK was converted to sRGB",), header=PictureHeader(path))
        planes = _decode_deep_colour(file, path) if _is_deep_colour(file) else _decode(file)
        header = _header(file, path, chunks)
    planes = planes.reshape(*planes.shape[:2], -1)
    if planes.shape[2] in (2, 4):
        return Photo(np.ascontiguousarray(planes[..., :-1]), np.ascontiguousarray(planes[..., -1]), header=header)
    return Photo(planes, header=header)


def write(photo: Photo, output: Output) -> None:
    pixels = photo.pixels.reshape(*photo.pixels.shape[:2], -1)
    header = photo.header if photo.header and output.is_result else PictureHeader()
    writer = import_module(f"eda_cli.io.{format_of(output.destination)}")
    writer.write(replace(photo, pixels=pixels, header=header), output)


def interleaved(photo: Photo) -> np.ndarray:
    return photo.pixels if photo.alpha is None else np.dstack([photo.pixels, photo.alpha])


def _decode(file: Any) -> np.ndarray:
    if file.mode.startswith("I;16"):
        grey = np.asarray(_displayed(file, file)).astype(np.uint16)
        if "transparency" not in file.info:
            return grey
        return np.dstack([grey, np.where(grey == file.info["transparency"], 0, 65535).astype(np.uint16)])
    mode = ("L" if file.mode in ("1", "L", "LA") else "RGB") + ("A" if file.has_transparency_data else "")
    return np.array(_displayed(file, file if file.mode == mode else file.convert(mode)))


def _displayed(file: Any, picture: Any) -> Any:
    picture.load()  # which turns a TIFF, and drops its orientation tag
    turn = _TURNS.get(file.getexif().get(Base.Orientation))
    return picture if turn is None else picture.transpose(turn)


def _is_deep_colour(file: Any) -> bool:
    if file.mode not in ("RGB", "RGBA", "LA"):
        return False
    if file.format == "TIFF":
        return 16 in file.tag_v2.get(Base.BitsPerSample, ())
    return file.format == "PNG" and ";16" in file.tile[0][3]


def _decode_deep_colour(file: Any, path: Path) -> np.ndarray:
    import cv2

    is_grey = file.format == "PNG" and file.tile[0][3].startswith("LA")
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    decoded = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    file.load()  # Pillow is the stricter judge of damage
    if decoded is None:
        raise damaged(path, "its pixels cannot be decoded")
    channels = [0, 3] if is_grey else [2, 1, 0, 3][: decoded.shape[2]]
    return np.dstack([np.asarray(_displayed(file, PIL.Image.fromarray(decoded[..., index]))) for index in channels])


def _cmyk_to_srgb(file: Any) -> Any:
    from io import BytesIO

    from PIL import ImageCms

    if profile := file.info.get("icc_profile"):
        return ImageCms.profileToProfile(file, BytesIO(profile), ImageCms.createProfile("sRGB"), outputMode="RGB")
    return file.convert("RGB")


def _header(file: Any, path: Path, colour_chunks: tuple[tuple[bytes, bytes], ...]) -> PictureHeader:
    dpi = tuple(map(float, file.info.get("dpi", (0, 0))))
    exif = b"" if file.format == "TIFF" else _portable_exif(file.getexif())
    is_real_dpi = all(1 < value < 65535 for value in dpi)
    return PictureHeader(
        path, file.info.get("icc_profile"), exif, (dpi[0], dpi[1]) if is_real_dpi else None, colour_chunks
    )


def _portable_exif(exif: Any) -> bytes:
    """EXIF for pixels that are upright and changed. Pillow leaves the thumbnail out; maker notes can hold another."""
    exif.pop(Base.Orientation, None)
    try:
        for tag in (Base.MakerNote, Base.ExifImageWidth, Base.ExifImageHeight):
            exif.get_ifd(IFD.Exif).pop(tag, None)
        return bytes(exif.tobytes()) if exif else b""
    except Exception:  # cameras write tags of the wrong type, and a photo is still sound without them
        return b""
