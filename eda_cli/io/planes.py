"""What the picture formats share: a photo as one (row, column, channel) array, and the metadata that is kept."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from eda_cli.image import Photo
from eda_cli.io.guards import damaged


@dataclass(frozen=True)
class PictureHeader:
    path: Path | None = None
    icc_profile: bytes | None = None
    exif: bytes = b""
    dpi: tuple[float, float] | None = None
    colour_chunks: tuple[tuple[bytes, bytes], ...] = ()
    """The PNG chunks that say, in place of a profile, how values map to colours."""


def to_photo(planes: np.ndarray, header: PictureHeader) -> Photo:
    planes = planes.reshape(*planes.shape[:2], -1)
    if planes.shape[2] in (2, 4):
        return Photo(np.ascontiguousarray(planes[..., :-1]), np.ascontiguousarray(planes[..., -1]), header=header)
    return Photo(np.ascontiguousarray(planes), header=header)


def interleaved(photo: Photo) -> np.ndarray:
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
