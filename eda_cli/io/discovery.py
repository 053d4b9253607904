"""Finding images: under a path, among several named paths, and in a folder of cases."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from eda_cli.errors import EdaError
from eda_cli.io import kinds
from eda_cli.io.formats import PHOTO_FORMATS, files_named_by, format_of, suffix_of
from eda_cli.io.guards import reading
from eda_cli.io.records import sidecar_of
from eda_cli.io.source import UNREADABLE, Source

_TEMPORARY = (".part", ".tmp", ".crdownload", "~")
_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "lost+found", "$RECYCLE.BIN", "System Volume Information")
_DICOM_SUFFIXES = (".dcm", ".ima", ".dicom")

ROLES = ("input", "truth", "mask", "field")
ROLE = re.compile(rf"(?P<case>.*?)(?:_(?P<role>{'|'.join(ROLES)}))?", re.DOTALL)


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
            from eda_cli.io import dicom

            return dicom.sources_of_file(path)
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
        found += _dicom_sources(dicom_files, other_files)
    return sorted(found, key=lambda source: (source.path, source.name))


def _dicom_sources(dicom_files: list[Path], other_files: list[Path]) -> list[Source]:
    from eda_cli.io import dicom

    return dicom.sources_of_files(dicom_files, other_files)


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
    modality, unsuitable = (None, None) if format in PHOTO_FORMATS else kinds.classify(path)
    try:
        with reading(path):
            if format in ("nrrd", "metaimage"):
                from eda_cli.io import metaimage, nrrd

                header = (nrrd if format == "nrrd" else metaimage).text_header(path)
                files, modality = (path, *header.data_files), modality or header.modality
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


def group_slices(paths: Sequence[Path]) -> list[list[Path]]:
    """DICOM files from one folder belong together, as after `series/*.dcm`. Any other path stands alone."""
    groups: dict[object, list[Path]] = {}
    for position, path in enumerate(paths):
        groups.setdefault(path.parent if path.is_file() and is_dicom(path) else position, []).append(path)
    return list(groups.values())


def find_group(group: list[Path]) -> list[Source]:
    """The images in one of the groups that `group_slices` gives."""
    return find_sources(group[0]) if len(group) == 1 else _dicom_sources(group, [])


def cases_in(folder: Path) -> dict[str, dict[str, Source]]:
    """Each case's files by role, under its path from the folder. A name without a role has the role ""."""
    cases: dict[str, dict[str, Source]] = defaultdict(dict)
    for source in find_sources(folder):
        # A DICOM series has no name of the user's, so its folder carries the role.
        has_role = source.path != folder and source.path.name.endswith(tuple(f"_{role}" for role in ROLES))
        path = source.path / source.name if source.is_series and not has_role else source.path
        name = path.relative_to(folder if folder.is_dir() else folder.parent).as_posix()
        match = ROLE.fullmatch(name[: len(name) - len(source.suffix)])
        assert match
        if (twin := cases[match["case"]].setdefault(match["role"] or "", source)) is not source:
            raise EdaError(f"{twin.files[0]} and {source.files[0]} are two images under one name; keep one")
    return dict(cases)
