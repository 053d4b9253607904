"""Finding images: under a path, among several named paths, and in a folder of cases."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from eda_cli.errors import EdaError, UnsuitableError
from eda_cli.io import kinds, names
from eda_cli.io.formats import (
    PHOTO_FORMATS,
    files_named_by,
    finished_path,
    foreign_kind,
    format_of,
    is_document,
    stem_of,
    suffix_of,
)
from eda_cli.io.guards import reading
from eda_cli.io.metadata import metadata_of
from eda_cli.io.records import sidecar_of
from eda_cli.io.signatures import Content, content_of, nifti_facts
from eda_cli.io.source import FOREIGN, UNREADABLE, Source

_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "lost+found", "$RECYCLE.BIN", "System Volume Information")
_DICOM_SUFFIXES = (".dcm", ".ima", ".dicom")
_NOTHING = Content(None, None, b"")

ROLES = ("input", "truth", "mask", "field")
ROLE = re.compile(rf"(?P<case>.*?)(?:_(?P<role>{'|'.join(ROLES)}))?", re.DOTALL)


@dataclass
class Survey:
    """All that lies under a path."""

    sources: list[Source] = field(default_factory=list)
    foreign: list[Source] = field(default_factory=list)
    """Images and archives that eda does not read. Each says what it is as its `unsuitable`."""
    no_images: list[Path] = field(default_factory=list)
    hidden: list[Path] = field(default_factory=list)
    """Files and folders that were not looked into."""


def find_sources(path: Path) -> list[Source]:
    """The images in a file, a DICOMDIR or a folder tree, in a fixed order."""
    return survey(path).sources


def survey(path: Path) -> Survey:
    """The images under a path, and the rest. A named file that is no image that eda reads is an error."""
    with reading(path):
        if path.is_dir():
            return _survey_tree(path)
        if not path.exists():
            raise EdaError(f"{path} does not exist; check the path")
        if not path.is_file():
            raise EdaError(f"{path} is not a regular file; save the image to a file first")
        content = content_of(path)
        if _holds_dicom(path, content):
            from eda_cli.io import dicom

            return Survey(dicom.sources_of_file(path))
        source = _other_source(path, content)
    if source is None:
        raise EdaError(f"{path} is no image that eda reads; give DICOM, NIfTI, MGZ, NRRD, MetaImage or a photo")
    if source.format == FOREIGN:
        raise UnsuitableError(f"{path} is {source.unsuitable}")
    return Survey([source])


def _survey_tree(root: Path) -> Survey:
    found = Survey()
    sources: dict[Path, Source] = {}
    dicom_files, other_files = [], []
    for path in _walk(root, set(), found):
        content, problem = _NOTHING, None
        try:
            with reading(path):
                content = content_of(path)
        except EdaError as error:
            problem = str(error)
        if _holds_dicom(path, content):
            dicom_files.append(path)
            continue
        source = _other_source(path, content)
        if problem and not source and not is_document(path):
            source = _unreadable(path, problem)
        if source:
            sources.setdefault(source.files[0], source)
        else:
            found.no_images.append(path)
        if not source or source.problem or source.format == FOREIGN or path.suffix.lower() in _DICOM_SUFFIXES:
            other_files.append(path)  # it may be what is left of a slice
    # The data of a detached header may have any name.
    data_files = {file for source in sources.values() for file in source.files[1:] if source.format != "nifti"}
    found.no_images = [path for path in found.no_images if path not in data_files]
    for source in sources.values():
        if source.path not in data_files:
            (found.foreign if source.format == FOREIGN else found.sources).append(source)
    if dicom_files:
        found.sources += _dicom_sources(dicom_files, other_files + found.hidden)
    found.sources.sort(key=lambda source: (source.path, source.name))
    return found


def _dicom_sources(dicom_files: list[Path], other_files: list[Path]) -> list[Source]:
    from eda_cli.io import dicom

    return dicom.sources_of_files(dicom_files, other_files)


def _walk(folder: Path, ancestors: set[Path], found: Survey) -> Iterator[Path]:
    """The files to look into. All else goes straight into `found`."""
    real = folder.resolve()
    if real in ancestors:  # a link back up the tree
        return
    for name in sorted(entry.name for entry in os.scandir(folder)):
        path = folder / name
        try:
            with reading(path):
                if name.startswith(".") or name in _SYSTEM_FOLDERS:
                    found.hidden.append(path)
                elif path.is_dir():
                    yield from _walk(path, ancestors | {real}, found)
                elif path.is_file() or not path.exists():  # a dangling link is an image that is missing
                    yield path
                else:
                    found.no_images.append(path)
        except EdaError as error:
            found.sources.append(_unreadable(path, str(error)))


def _unreadable(path: Path, problem: str) -> Source:
    return Source(path, (path,), UNREADABLE, "", path.name, problem=problem)


def is_dicom(path: Path) -> bool:
    """By content, since DICOM files have any name; and by name, so that a damaged one is noticed."""
    return _holds_dicom(path, _content_if_readable(path))


def _content_if_readable(path: Path) -> Content:
    with suppress(OSError):
        return content_of(path)
    return _NOTHING


def _holds_dicom(path: Path, content: Content) -> bool:
    by_name = path.suffix.lower() in _DICOM_SUFFIXES and not (content.format or content.foreign)
    return (by_name or content.format == "dicom") and not finished_path(path)


def _other_source(path: Path, content: Content) -> Source | None:
    """What a file that is not DICOM stands for. None if it is no image."""
    named, files = format_of(path), files_named_by(path)
    if named is None:
        return _without_image_extension(path, content)
    is_half = named == "nifti" and len(files) == 2
    is_whole_pair = is_half and all(map(os.path.lexists, files))
    if is_whole_pair:  # bare voxels can start like anything, so the header speaks for both
        content = _content_if_readable(files[0])
    if content.foreign and is_half:  # other formats use these extensions too
        return _foreign(path, _not_read(content.foreign))
    if content.foreign:
        source = _unreadable(path, f"despite its name, {path} is {_not_read(content.foreign)}")
        return source if named == "dicom" else replace(source, format=named)
    if is_whole_pair or (is_half and not content.format):
        return _described(Source(path, files, named, suffix_of(path), path.name), content)
    return _described(Source(path, (path,), content.format or named, suffix_of(path), path.name), content)


def _without_image_extension(path: Path, content: Content) -> Source | None:
    """Even an image that eda could read is only named, since it may be a backup, or a preview inside a raw photo."""
    if finished := finished_path(path):
        is_image = content.format or format_of(finished)
        what = is_image and "an unfinished or temporary file; finish its transfer, or rename it"
    elif kind := foreign_kind(path) or (not is_document(path) and content.foreign):
        what = _not_read(kind)
    else:
        what = content.format and f"a {content.format} image, but is not named like one; give it its extension"
    return _foreign(path, what) if what else None


def _described(source: Source, content: Content) -> Source:
    """With its kind, its other files, and what is wrong with it."""
    try:
        if source.format not in PHOTO_FORMATS:
            source = _with_what_its_name_says(source, content)
            source = _with_what_its_header_says(source, content)
            source = _with_what_its_metadata_say(source)
    except EdaError as error:
        source = replace(source, problem=str(error))
    if missing := [file for file in source.files if not os.path.exists(file)]:  # noqa: PTH110  (it never raises)
        source = replace(source, problem=source.problem or f"{missing[0]} is missing; put it back, or export it again")
    return replace(source, is_output=any(os.path.lexists(sidecar_of(file)) for file in source.files))


def _foreign(path: Path, what: str) -> Source:
    return Source(path, (path,), FOREIGN, "", path.name, unsuitable=what)


def _not_read(kind: str) -> str:
    remedy = (
        "unpack" if kind.startswith(("an archive", "a compressed")) else "fetch" if "pointer" in kind else "convert"
    )
    return f"{kind}, which eda does not read; {remedy} it first"


def _with_what_its_name_says(source: Source, content: Content) -> Source:
    stem, (_, bits) = stem_of(source.path), nifti_facts(content.head)
    return replace(source, modality=names.modality_named(stem), unsuitable=names.kind_named(stem, bits == 8))


def _with_what_its_header_says(source: Source, content: Content) -> Source:
    if source.format not in ("nrrd", "metaimage"):
        return replace(source, unsuitable=source.unsuitable or kinds.by_intent(nifti_facts(content.head)[0]))
    from eda_cli.io import metaimage, nrrd

    with reading(source.path):
        header = (nrrd if source.format == "nrrd" else metaimage).text_header(source.path)
        return replace(source, files=(source.path, *header.data_files), modality=source.modality or header.modality)


def _with_what_its_metadata_say(source: Source) -> Source:
    metadata = metadata_of(source.path)
    stated, image_type = str(metadata.get("Modality") or "").strip().upper(), metadata.get("ImageType")
    modality = {"MRI": "MR", "PET": "PT"}.get(stated, stated) or source.modality
    terms = image_type if isinstance(image_type, list) else str(image_type or "").split("\\")
    by_type = kinds.by_image_type([str(term).upper() for term in terms], modality)
    return replace(source, modality=modality, unsuitable=source.unsuitable or kinds.by_modality(modality) or by_type)


def group_slices(paths: Sequence[Path]) -> list[list[Path]]:
    """DICOM files from one folder belong together, as after `series/*.dcm`. Any other path stands alone."""
    groups: dict[object, list[Path]] = {}
    for position, path in enumerate(paths):
        groups.setdefault(path.parent if path.is_file() and is_dicom(path) else position, []).append(path)
    return list(groups.values())


def find_group(group: list[Path]) -> list[Source]:
    """The images in one of the groups that `group_slices` gives."""
    with reading(group[0]):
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
