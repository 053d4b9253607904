"""Which extension means which format, and which module handles it."""

from __future__ import annotations

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, cast

from eda_cli.image import Image
from eda_cli.provenance import Record

if TYPE_CHECKING:
    from eda_cli.io.output import Output
    from eda_cli.io.source import Source

FORMATS = {
    ".nii.gz": "nifti",
    ".nii": "nifti",
    ".hdr": "nifti",
    ".img": "nifti",
    ".hdr.gz": "nifti",
    ".img.gz": "nifti",
    ".mgz": "mgz",
    ".mgh": "mgz",
    ".nrrd": "nrrd",
    ".nhdr": "nrrd",
    ".mha": "metaimage",
    ".mhd": "metaimage",
    ".dcm": "dicom",
    ".png": "png",
    ".jpg": "jpeg",
    ".jpeg": "jpeg",
    ".tif": "tiff",
    ".tiff": "tiff",
}
PHOTO_FORMATS = ("png", "jpeg", "tiff")

# The extensions of a header and of its data, by the extension that names the two.
_PAIRS = {
    ".hdr": (".hdr", ".img"),
    ".img": (".hdr", ".img"),
    ".hdr.gz": (".hdr.gz", ".img.gz"),
    ".img.gz": (".hdr.gz", ".img.gz"),
    ".mhd": (".mhd", ".raw"),
    ".nhdr": (".nhdr", ".raw"),
}


def suffix_of(path: Path) -> str:
    """The name's image extension in lower case, or an empty string."""
    name = path.name.lower()
    return next((suffix for suffix in FORMATS if name.endswith(suffix)), "")


def stem_of(path: Path) -> str:
    """The file's name without its image extension."""
    return path.name[: len(path.name) - len(suffix_of(path))]


def format_of(path: Path) -> str | None:
    """The format that an output name asks for. None means a folder."""
    return FORMATS.get(suffix_of(path))


def files_named_by(path: Path) -> tuple[Path, ...]:
    """The file itself, or the header and the data that its name stands for."""
    suffix = suffix_of(path)
    if suffix not in _PAIRS:
        return (path,)
    case = str.upper if path.suffix.isupper() and _PAIRS[suffix][1] != ".raw" else str.lower
    return tuple(path if part == suffix else path.with_name(stem_of(path) + case(part)) for part in _PAIRS[suffix])


def rival_headers(path: Path) -> list[Path]:
    """The other names whose data file would be this one's: f.mhd and f.nhdr both use f.raw."""
    data = files_named_by(path)[1:]
    names = (path.with_name(stem_of(path) + suffix) for suffix in _PAIRS if FORMATS[suffix] != format_of(path))
    return [name for name in names if files_named_by(name)[1:] == data] if data else []


class ScanFormat(Protocol):
    """What the module of each format offers."""

    @property
    def STORED_TYPES(self) -> tuple[str, ...]:
        """The types that a user can ask this format for."""

    def shape(self, source: Source) -> tuple[int, ...]:
        """The size of each axis, from the header alone."""

    def embedded_record(self, source: Source) -> Record | None:
        """The record inside the file, where eda put one."""

    def read(self, source: Source) -> Image:
        """The scan in real-world values."""

    def write(self, image: Image, output: Output) -> None:
        """Stages the image's files, and seals their record."""


def scan_module(format: str) -> ScanFormat:
    """The module for scans in this format. It loads, with its library, on first use."""
    return cast(ScanFormat, import_module(f"eda_cli.io.{'picture_slice' if format in PHOTO_FORMATS else format}"))
