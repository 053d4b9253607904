"""Reading PNG, JPEG and TIFF by their content, through Pillow where it keeps all the bits; choosing the writer."""

import warnings
from contextlib import nullcontext
from dataclasses import replace
from importlib import import_module
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
from PIL import ImageOps
from PIL.ExifTags import IFD, Base

from eda_cli.errors import UnsuitableError
from eda_cli.image import Photo
from eda_cli.io.complaints import complaints_as_errors
from eda_cli.io.formats import format_of
from eda_cli.io.guards import DEFLATE_RATIO, MAX_PIXELS, check_room, check_size
from eda_cli.io.output import Output
from eda_cli.io.planes import PictureHeader, decode_with_opencv, to_photo, turned
from eda_cli.io.sidecar import parse_record

_DECODERS = ["JPEG", "PNG", "TIFF"]

PIL.Image.MAX_IMAGE_PIXELS = None  # Pillow's limit is below today's cameras; `_check` applies eda's
warnings.filterwarnings("ignore", module="PIL")  # about damaged EXIF, which does not touch the pixels


def embedded_record(path: Path) -> dict[str, Any] | None:
    if _is_tiff(path):
        return parse_record(_module("tiff").description(path))
    with PIL.Image.open(path, formats=_DECODERS) as file:
        return parse_record(file.info.get("comment") or file.info.get("Comment", ""))


def size(path: Path) -> tuple[int, int]:
    """(columns, rows) as stored, from the header alone."""
    with PIL.Image.open(path, formats=_DECODERS) as file:
        return file.size


def read(path: Path) -> Photo:
    if _is_tiff(path) and (deep := _module("tiff").read_if_deep(path)):
        return deep
    with PIL.Image.open(path, formats=_DECODERS) as file:
        _check(file, path)
        chunks = _module("png").colour_chunks(path) if file.format == "PNG" else ()
        planes = _decode(file, path)
        header = _header(file, path, chunks)
        if file.mode == "CMYK":
            return Photo(planes, notes=("CMYK was converted to sRGB",), header=replace(header, icc_profile=None))
    return to_photo(planes, header)


def write(photo: Photo, output: Output) -> None:
    pixels = photo.pixels.reshape(*photo.pixels.shape[:2], -1)
    header = photo.header if photo.header and output.is_result else PictureHeader()
    _module(str(format_of(output.destination))).write(replace(photo, pixels=pixels, header=header), output)


def _module(format: str) -> Any:
    return import_module(f"eda_cli.io.{format}")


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
    with complaints_as_errors(path) if file.format == "TIFF" else nullcontext():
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
    return PictureHeader(path, file.info.get("icc_profile"), exif, dpi, colour_chunks)


def _portable_exif(exif: Any) -> bytes:
    """EXIF for pixels that are upright and changed. Pillow leaves the thumbnail out; maker notes can hold another."""
    exif.pop(Base.Orientation, None)
    try:
        for tag in (Base.MakerNote, Base.ExifImageWidth, Base.ExifImageHeight):
            exif.get_ifd(IFD.Exif).pop(tag, None)
        return bytes(exif.tobytes()) if exif else b""
    except Exception:  # cameras write tags of the wrong type, and a photo is still sound without them
        return b""
