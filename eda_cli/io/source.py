"""What is known about an image before its voxels are read, and what is kept to write it back."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import numpy as np

from eda_cli.image import Image
from eda_cli.io.formats import PHOTO_FORMATS

UNREADABLE = "unreadable"
"""The format of a folder that cannot be listed, or a file that cannot be opened. Either may hold any image."""
FOREIGN = "foreign"
"""The format of an image or an archive that eda does not read."""


class SliceStack(Protocol):
    """The slices of a DICOM source, in order."""

    @property
    def shape(self) -> tuple[int, ...]:
        """(x, y, z) or (x, y, z, volume)."""

    @property
    def affine(self) -> np.ndarray:
        """Voxel index to RAS+ millimetres."""

    @property
    def problem(self) -> str | None:
        """Why the slices make no image."""

    @property
    def no_affine(self) -> str | None:
        """Why no single affine holds the slices' positions."""


@dataclass(frozen=True)
class Source:
    """One image on disk: a file, a pair of files, or a stack of DICOM slices."""

    path: Path
    """The file; for DICOM the deepest folder that holds the stack, unless one file was named."""
    files: tuple[Path, ...]
    """Everything that is read."""
    format: str
    suffix: str
    """The extension that keeps the format; empty for DICOM."""
    name: str
    """The file's name. For DICOM, a stable name without patient data that is unique in its folder."""
    series_number: int | None = None
    series_uid: str | None = None
    modality: str | None = None
    """A DICOM modality code, such as "MR" or "CT"."""
    unsuitable: str | None = None
    """Why no command should restore it."""
    problem: str | None = None
    """Why it cannot be read."""
    doubt: str | None = None
    """Why it seems incomplete. It can be read, but restoring it fails unless the user insists."""
    patient: str | None = None
    """For DICOM, a hash that one patient's series share. It can be traced back, so it goes into no output."""
    is_output: bool = False
    wraps_photo: bool = False
    """Whether it is a DICOM file of a photo, or a damaged one that may be."""
    stack: SliceStack | None = field(default=None, repr=False, compare=False)

    @property
    def is_photo(self) -> bool:
        """Whether `read_photo` takes it."""
        return self.format in PHOTO_FORMATS or self.wraps_photo

    @property
    def is_series(self) -> bool:
        """Whether it is named after its DICOM series, and not after a file."""
        return self.format == "dicom" and not (self.wraps_photo and self.stack)


@dataclass(frozen=True)
class Header:
    """The `header` of an Image that was read from a file. A format adds its own metadata in a subclass."""

    source: Source
    shape: tuple[int, ...]
    affine: np.ndarray
    """The metadata holds for this shape and affine only."""
    seconds_per_volume: float | None = field(default=None, kw_only=True)
    is_placed: bool = field(default=True, kw_only=True)
    """False where the file gives no position in the patient, and the affine is made up."""

    @property
    def files(self) -> tuple[Path, ...]:
        """What the image was read from."""
        return self.source.files


def stated_modality(image: Image) -> str | None:
    """The DICOM code of the modality that the image's file, sidecar or BIDS name gave."""
    return image.header.source.modality if isinstance(image.header, Header) else None


def seconds_per_volume(image: Image) -> float | None:
    """The repetition time of a series, where its file gave one."""
    return image.header.seconds_per_volume if isinstance(image.header, Header) and image.voxels.ndim == 4 else None
