"""Finding the images under a path."""

import os
from collections.abc import Iterator
from pathlib import Path

from eda_cli.errors import EdaError
from eda_cli.io import bids
from eda_cli.io.formats import PHOTO_FORMATS, files_named_by, format_of, scan_module, suffix_of
from eda_cli.io.guards import reading
from eda_cli.io.sidecar import sidecar_of
from eda_cli.io.source import UNREADABLE, Source

_TEMPORARY = (".part", ".tmp", ".crdownload", "~")
_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "lost+found", "$RECYCLE.BIN", "System Volume Information")
_DICOM_SUFFIXES = (".dcm", ".ima", ".dicom")


def find_sources(path: Path) -> list[Source]:
    """The images in a file, a DICOMDIR or a folder tree, in a fixed order."""
    with reading(path):
        if path.is_dir():
            return _find_in_tree(path)
        if not path.exists():
            raise EdaError(f"{path} does not exist; check the path")
        if not path.is_file():
            raise EdaError(f"{path} is not a regular file; save the image to a file first")
        if is_dicom(path):
            return list(scan_module("dicom").sources_of_file(path))
        if format_of(path):
            return [_file_source(path)]
    raise EdaError(f"{path} is no image that eda reads; give DICOM, NIfTI, MGZ, NRRD, MetaImage, PNG, JPEG or TIFF")


def _find_in_tree(root: Path) -> list[Source]:
    sources: dict[Path, Source] = {}
    dicom_files, other_files = [], []
    for path in _walk(root, set()):
        if isinstance(path, Source):
            sources[path.path] = path
        elif is_dicom(path):
            dicom_files.append(path)
        elif format_of(path) and not path.name.endswith(_TEMPORARY):
            source = _file_source(path)
            sources.setdefault(source.files[0], source)
            if source.problem:  # an .img without its .hdr may be a DICOM slice that has lost its first bytes
                other_files.append(path)
        else:
            other_files.append(path)
    # The data of a detached header may itself have an image's extension.
    data_files = {file for source in sources.values() if source.format != "nifti" for file in source.files[1:]}
    found = [source for source in sources.values() if source.path not in data_files]
    if dicom_files:
        found += scan_module("dicom").sources_of_files(dicom_files, other_files)
    return sorted(found, key=lambda source: (source.path, source.name))


def _walk(folder: Path, ancestors: set[Path]) -> Iterator[Path | Source]:
    """The files, and a failed source for each subfolder that cannot be listed."""
    real = folder.resolve()
    if real in ancestors:  # a link back up the tree
        return
    for name in sorted(entry.name for entry in os.scandir(folder)):
        path = folder / name
        if name.startswith(".") or name in _SYSTEM_FOLDERS:
            continue
        try:
            with reading(path):
                if path.is_dir():
                    yield from _walk(path, ancestors | {real})
                elif path.is_file() or not path.exists():  # a dangling link is an image that is missing
                    yield path
        except EdaError as error:
            yield Source(path, (path,), UNREADABLE, "", name, problem=str(error))


def is_dicom(path: Path) -> bool:
    """By content, since DICOM files have any name; and by name, so that a damaged one is noticed."""
    if path.name.endswith(_TEMPORARY):
        return False
    if path.suffix.lower() in _DICOM_SUFFIXES:
        return True
    try:
        with path.open("rb") as file:
            start = file.read(132)
    except OSError:
        return False
    # Old files have no preamble, and start with a low element of group 2 or 8.
    is_bare = start[:2] in (b"\x02\x00", b"\x08\x00") and start[3:4] == b"\x00" and b"1.2.840.10008" in start
    return start[128:] == b"DICM" or is_bare


def _file_source(path: Path) -> Source:
    format = str(format_of(path))
    files, problem = files_named_by(path), None
    modality, unsuitable = (None, None) if format in PHOTO_FORMATS else bids.classify(path)
    try:
        with reading(path):
            if format in ("nrrd", "metaimage"):
                files = (path, *scan_module(format).data_files(path))
                modality = modality or scan_module(format).modality(path)
    except EdaError as error:
        problem = str(error)
    if missing := [file for file in files if not file.is_file()]:
        problem = problem or f"{missing[0]} is missing; put it back, or export the image again"
    return Source(
        path=path,
        files=files,
        format=format,
        suffix=suffix_of(path),
        name=path.name,
        modality=modality,
        unsuitable=unsuitable,
        problem=problem,
        is_output=any(os.path.lexists(sidecar_of(file)) for file in files),
    )
