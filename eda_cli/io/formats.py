"""Which extension means which format, and which module handles it."""

from __future__ import annotations

import re
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, cast

from eda_cli.errors import EdaError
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
    **dict.fromkeys([".png", ".apng"], "png"),
    **dict.fromkeys([".jpg", ".jpeg", ".jpe", ".jfif", ".mpo"], "jpeg"),
    **dict.fromkeys([".tif", ".tiff"], "tiff"),
    **dict.fromkeys([".jp2", ".j2k", ".jpf", ".jpx"], "jpeg2000"),
    **dict.fromkeys([".ppm", ".pgm", ".pbm", ".pnm"], "ppm"),
    **{f".{format}": format for format in ("webp", "bmp", "avif", "gif", "tga", "pcx", "qoi")},
}
ONLY_READ = ("avif", "gif", "jpeg2000", "ppm", "tga", "pcx", "qoi")
PHOTO_FORMATS = ("png", "jpeg", "tiff", "webp", "bmp", *ONLY_READ)

_FOREIGN = {
    "a Philips PAR/REC scan": r"\.(par|rec)",
    "a MINC scan": r"\.mnc(\.gz)?",
    "an AFNI scan": r"\.(head|brik)(\.gz|\.bz2)?",
    "an MRtrix image": r"\.mi[fh](\.gz)?",
    "a Bruker scan": r"^2dseq",
    "a scan in another format": r"\.(gipl|vtk|vti|vff|fdf|isq|aim|vmr|xrec|gii|txm|v|ecat|mrc|am)(\.gz)?",
    "an array without a header": r"\.(z?raw|npy|npz|h5|hdf5)",
    "a HEIF photo": r"\.(heic|heif|hif)",
    "a camera's raw photo": r"\.(dng|cr[23w]|nef|nrw|arw|raf|orf|rw2|pef|srw)",
    "a picture in another format": r"\.(jxl|jxr|dib|dds|sgi|pfm|psd|xcf|exr|svs|ndpi|czi|lsm|nd2|lif)",
    "an archive": r"\.(zip|7z|rar|iso|tgz|tar(\.\w+)?)",
    "a compressed file": r"\.(gz|bz2|xz|zst)",
}
_DOCUMENT = re.compile(
    r"\.(txt|md|log|[ct]sv|json|xml|ya?ml|html?|pdf|docx?|xlsx?|pptx?|od[stp]|bval|bvec|mat|svg|eps|stl|mp4)(\.gz)?$",
    re.I,
)
# The second form is hidden: rsync's, and iCloud's for a file that it has not fetched.
_UNFINISHED = re.compile(
    r"(.+?)(?:~|_\.gstmp|\.(?:part|partial|filepart|te?mp|crdownload|download))|\.(.+)\.[a-z0-9]{6}", re.I | re.DOTALL
)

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


def is_document(path: Path) -> bool:
    """Whether its name is that of a text, a table or the like."""
    return bool(_DOCUMENT.search(path.name))


def finished_path(path: Path) -> Path | None:
    """What a file will be called, if its name is one that programs use while they copy."""
    found = _UNFINISHED.fullmatch(path.name)
    return path.parent / (found[1] or found[2]) if found else None


def foreign_kind(path: Path) -> str | None:
    """In words, the image format or archive that the name stands for, if eda does not read it."""
    if format_of(path) or is_document(path):
        return None
    return next((kind for kind, ending in _FOREIGN.items() if re.search(f"{ending}$", path.name, re.I)), None)


def check_output_name(path: Path) -> None:
    """Refuses a name that stands for a kind of file that eda does not write, lest it become a folder."""
    if (format_of(path) in ONLY_READ or foreign_kind(path) or is_document(path)) and not path.is_dir():
        raise EdaError(
            f"cannot write {path}: eda writes no such file; end the name in .nii.gz, .mgz, .nrrd, .mha, .dcm, .png, "
            ".jpg, .tif, .webp or .bmp, or give a folder"
        )


def output_name(source: Source) -> str:
    """Its result's name in a folder: its own, with another extension added where that one cannot hold the result."""
    named, is_picture = format_of(Path(source.name)), source.format in PHOTO_FORMATS
    is_fit = named not in (*ONLY_READ, "dicom") and (named in PHOTO_FORMATS) == is_picture
    return source.name + ("" if is_fit or source.format == "dicom" else ".png" if is_picture else ".nii.gz")


def files_named_by(path: Path) -> tuple[Path, ...]:
    """The file itself, or the header and the data that its name stands for."""
    suffix = suffix_of(path)
    if suffix not in _PAIRS:
        return (path,)
    if _PAIRS[suffix][1] == ".raw":
        return path, path.with_name(stem_of(path) + ".raw")
    written = path.name[-len(suffix) :]  # each letter keeps its case, so that either name leads to the other
    endings = ([b.upper() if a.isupper() else b for a, b in zip(written, part, strict=True)] for part in _PAIRS[suffix])
    return tuple(path.with_name(stem_of(path) + "".join(ending)) for ending in endings)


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
