"""Reading masks, as people save them."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from eda_cli.errors import EdaError
from eda_cli.geometry import aligned, describe_grid
from eda_cli.image import MASK_CUTOFF, Image
from eda_cli.io.discovery import find_sources
from eda_cli.io.formats import PHOTO_FORMATS
from eda_cli.io.images import holds_photo, only_source, read_image, read_photo
from eda_cli.io.source import Header

if TYPE_CHECKING:
    from eda_cli.io.dicom.structures import Structures

_CUTOFF = 0.5
"""The share of a mask's strongest value below which a pixel is taken for compression noise or a soft edge."""


def structure_file_at(path: Path) -> Path | None:
    """The RT Structure Set or Segmentation that `path` is, or that it holds among other DICOM files."""
    sources = find_sources(path)
    if {source.format for source in sources} != {"dicom"}:
        return None
    from eda_cli.io.dicom.structures import structure_file

    return structure_file(path, sources)


def structures_at(mask: Path | None, roi: str | None) -> "Structures | None":
    """The structures that `roi` picks from a mask. None for any other kind of mask, which takes no `roi`."""
    if file := mask and structure_file_at(mask):
        from eda_cli.io.dicom.structures import Structures

        return Structures.read(file, roi)
    if roi is not None:
        lack = f"{mask} is neither" if mask else "no mask was given"
        raise EdaError(f"--roi picks from an RT Structure Set or a Segmentation, but {lack}; give one, or leave it out")
    return None


def read_mask(path: Path, like: Image, roi: str | None = None) -> np.ndarray:
    """A boolean mask on the 3-D grid of `like`."""
    if structures := structures_at(path, roi):
        return structures.mask_on(like)
    source = only_source(path)
    if source.format in PHOTO_FORMATS and holds_photo(source):
        return _onto_picture(read_photo_mask(path).T[..., None], like, path)
    mask = read_image(source)
    if mask.voxels.ndim > 3:
        raise EdaError(f"the mask {path} has {mask.voxels.shape[3]} volumes; give one 3-D mask")
    if source.format in PHOTO_FORMATS:
        return _onto_picture(mask.voxels > MASK_CUTOFF, like, path)
    inside = Image(mask.voxels > MASK_CUTOFF, mask.affine)
    return np.asfortranarray(aligned(inside, f"the mask {path}", like, "the scan", pad=True))


def read_photo_mask(path: Path) -> np.ndarray:
    """A boolean (row, column) mask at its own size: what is bright, or else what is painted on a clear layer."""
    photo = read_photo(only_source(path))
    strength = photo.pixels.max(axis=2)
    if photo.alpha is not None and photo.alpha.min() < photo.alpha.max():
        is_painted = _is_strong(photo.alpha)
        paint = strength[is_painted]
        is_black_and_white = paint.min() < paint.max() * _CUTOFF and is_painted.mean() > 0.9
        return is_painted & _is_strong(strength) if is_black_and_white else is_painted
    return _is_strong(strength)


def _is_strong(strength: np.ndarray) -> np.ndarray:
    peak = int(strength.max())
    holds_labels = peak < 16
    return strength > (0 if holds_labels else peak * _CUTOFF)


def _onto_picture(mask: np.ndarray, like: Image, path: Path) -> np.ndarray:
    """A mask without a position fits by its size alone."""
    shape = like.voxels.shape[:3]
    format = like.header.source.format if isinstance(like.header, Header) else None
    if format in ("nifti", "mgz") or (mask.shape[2] > 1 and format != "tiff"):
        # Programs disagree on which way up such a slice is drawn, and a mirrored mask would go unnoticed.
        raise EdaError(f"the mask {path} is a picture, with no position in the scan; save it as NIfTI")
    if mask.shape != shape:
        raise EdaError(
            f"the mask {path} is on another grid: it has {'x'.join(map(str, mask.shape))} pixels, "
            f"and the scan has {describe_grid(shape, like.affine)}; draw the mask on the scan"
        )
    return mask
