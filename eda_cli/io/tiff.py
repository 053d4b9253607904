"""TIFF, where Pillow falls short: it cuts 16-bit colour to 8 bits, and cannot write it."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from eda_cli.errors import UnsuitableError
from eda_cli.image import Photo
from eda_cli.io.guards import DEFLATE_RATIO, MAX_PIXELS, check_room, check_size, complaints_as_errors, damaged
from eda_cli.io.output import Output
from eda_cli.io.picture import PictureHeader, any_size, decode_with_opencv, decoded, interleaved, to_photo, turned
from eda_cli.io.records import hash_photo

_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = 0, 1, 2
_UNSPECIFIED, _PREMULTIPLIED = 0, 1


def descriptions(path: Path) -> tuple[str, str]:
    """The first page's ImageDescription, and the Info of an ImageJ stack."""
    with tifffile.TiffFile(path) as file:
        return str(file.pages.first.description), str((file.imagej_metadata or {}).get("Info", ""))


def count_planes(file: Any, path: Path) -> int:
    """Without previews. A stack may describe only its first plane, as ImageJ's large ones do."""
    pages, series = sum(not page.aspage().is_reduced for page in file.pages), file.series[0]
    count = max(pages, math.prod(series.shape) // series.keyframe.size)
    if count < (stated := (file.imagej_metadata or {}).get("images", 0)) // file.pages.first.samplesperpixel:
        raise damaged(path, f"it holds {count} of its {stated} planes")
    return int(count)


def read(path: Path) -> Photo:
    """The file's one picture, upright and at its full depth."""
    with tifffile.TiffFile(path) as file:
        page = file.pages.first
        if (count := count_planes(file, path)) > 1:
            raise UnsuitableError(f"{path} holds {count} pictures; save each in a file of its own")
        check_size(path, (page.imagewidth, page.imagelength), MAX_PIXELS)
        end = max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True)))
        check_room(path, end, path.stat().st_size)
        is_grey_with_more = page.photometric != _RGB and _UNSPECIFIED in page.extrasamples
        if np.max(page.bitspersample) <= 8 and page.sampleformat == 1 and not is_grey_with_more:
            with complaints_as_errors(path), any_size:
                return decoded(path.read_bytes(), path)
        check_room(path, page.nbytes, path.stat().st_size * DEFLATE_RATIO * 8)
        dpi = page.get_resolution(tifffile.RESUNIT.INCH) if page.resolutionunit > 1 else None
        return to_photo(_deep_planes(page, path), PictureHeader((path,), page.iccprofile, dpi=dpi))


def write(photo: Photo, header: PictureHeader, output: Output) -> None:
    """Stages the image's files, and seals their record."""
    planes = interleaved(photo)
    tifffile.imwrite(
        output.staged(),
        planes[..., 0] if planes.shape[2] == 1 else planes,
        photometric="rgb" if photo.pixels.shape[2] == 3 else "minisblack",
        planarconfig="contig" if planes.shape[2] > 1 else None,
        extrasamples=None if photo.alpha is None else ["unassalpha"],
        compression="zlib",
        compressionargs={"level": 1},
        predictor=planes.dtype.kind != "f",
        iccprofile=header.icc_profile,
        resolution=header.dpi,
        description=output.seal(hash_photo(photo)),
        metadata=None,
    )


def _deep_planes(page: Any, path: Path) -> np.ndarray:
    is_plain = page.photometric in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB) and _PREMULTIPLIED not in page.extrasamples
    if (
        not is_plain
        or (page.dtype, page.bitspersample) not in ((np.uint8, 8), (np.uint16, 16))
        or len(page.extrasamples) > 1
    ):
        raise UnsuitableError(f"{path} is not grey or RGB with 8 or 16 unsigned bits; save it as one of those")
    if page.compression in tifffile.TIFF.DECOMPRESSORS:
        planes = page.asarray().reshape(page.shaped)[:, 0].transpose(1, 2, 0, 3)
        planes = turned(planes.reshape(*planes.shape[:2], -1), page.tags.valueof("Orientation"))
    elif page.shaped[0] == 1 and page.samplesperpixel != 2:  # OpenCV has LZW, but garbles other layouts
        planes = decode_with_opencv(path)
    else:
        raise UnsuitableError(f"{path} has a compression that eda cannot decode; install imagecodecs, or save a PNG")
    if page.photometric == _WHITE_IS_ZERO:
        planes[..., 0] = ~planes[..., 0]
    return planes[..., : page.samplesperpixel - 1] if _UNSPECIFIED in page.extrasamples else planes
