"""From DICOM files to Sources: one for each stack of each series, with whatever shows that it lost a file."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydicom import uid
from pydicom.dataelem import RawDataElement

from eda_cli.errors import EdaError
from eda_cli.io.dicom.frames import Frame, described_as_localizer, frames_of
from eda_cli.io.dicom.instance import Instance, Series, instance_of, is_non_image, read_header, series_of, sop_class_of
from eda_cli.io.dicom.stack import Stack, group_by, stacks_of
from eda_cli.io.guards import check_room, damaged, reading
from eda_cli.io.records import hash_file
from eda_cli.io.source import Source

_TOLERANCE = 0.1
"""In steps between slices."""


class Casualty(NamedTuple):
    """A file that is damaged or lost."""

    path: Path
    problem: str
    series: Series | None = None
    """None if too little is left of the file to tell."""


class NonImage(NamedTuple):
    """A sound file without pixels, such as a report."""

    path: Path
    series: Series
    kind: str


@dataclass
class Findings:
    """What the headers of many files hold."""

    frames: list[Frame] = field(default_factory=list)
    non_images: list[NonImage] = field(default_factory=list)
    casualties: list[Casualty] = field(default_factory=list)


def scan(paths: Iterable[Path]) -> Findings:
    """Reads the header of each file."""
    findings = Findings()
    for path in paths:
        series = None
        try:
            with reading(path):
                dataset = read_header(path)
                if sop_class_of(dataset) == uid.MediaStorageDirectoryStorage:
                    continue
                if is_non_image(dataset):
                    findings.non_images.append(NonImage(path, series_of(dataset, path), sop_class_of(dataset).name))
                    continue
                if "Rows" in dataset:  # it comes after all that identifies the series, so none of that is cut off
                    series = series_of(dataset, path)
                findings.frames += frames_of(dataset, instance_of(dataset, path))
        except EdaError as error:
            findings.casualties.append(Casualty(path, str(error), series))
    return findings


def lookalikes(dicom_files: Iterable[Path], other_files: Iterable[Path]) -> list[Casualty]:
    """Files named like the DICOM files beside them, without being DICOM: what a failed transfer leaves."""
    patterns = set(map(_name_pattern, dicom_files))
    return [
        Casualty(path, str(damaged(path, "it is named like the slices beside it, but is not DICOM")))
        for path in other_files
        if _name_pattern(path) in patterns
    ]


def _name_pattern(path: Path) -> tuple[Path, str]:
    return path.parent, re.sub(r"[0-9a-fA-F]*\d[0-9a-fA-F]*", "#", path.name)


def sources_of_file(path: Path) -> list[Source]:
    """The stacks in one file, or in all the files that a DICOMDIR lists."""
    findings = scan([path])
    if findings.frames or findings.non_images or findings.casualties:
        return [replace(source, path=path) for source in _sources(findings)]
    return _sources(scan(sorted({file for files in listed_series(path) for file in files})))


def sources_of_files(dicom_files: list[Path], other_files: list[Path]) -> list[Source]:
    """The stacks in `dicom_files`. `other_files` lie among them, and may be what is left of a slice."""
    findings = scan(dicom_files)
    findings.casualties += lookalikes(dicom_files, other_files)
    for index in (file for file in dicom_files if file.name.upper() == "DICOMDIR"):
        with suppress(EdaError):  # the files are sound without their index
            findings.casualties += lost_files(listed_series(index), findings)
    return _sources(findings)


def _sources(findings: Findings) -> list[Source]:
    copies = [
        (series, list(stacks_of(copy)))
        for series, frames in group_by(findings.frames, lambda frame: frame.instance.series).items()
        for copy in _copies(frames)
    ]
    strays = strays_among([stack for _, stacks in copies for stack in stacks])
    by_series = group_by([*findings.casualties, *strays], lambda casualty: casualty.series)
    # A file that cannot say which series it is from may be from any in its folder.
    by_folder = group_by(by_series.get(None, []), lambda casualty: casualty.path.parent)
    sources: list[Source] = []
    reported: set[Casualty] = set()
    for series, stacks in copies:
        folders = {instance.path.parent for stack in stacks for instance in stack.by_instance} if by_folder else set()
        nameless = [each for folder in sorted(folders) for each in by_folder.get(folder, [])]
        casualties = by_series.get(series, []) + nameless
        found = _stack_sources(series, stacks, casualties)
        sources += found
        reported.update(casualties if any(source.problem for source in found) else ())
    unreported = [casualty for casualty in findings.casualties if casualty not in reported]
    for (origin, _), lost in group_by(unreported, lambda each: (each.series, each.path.parent)).items():
        sources.append(_source(origin, [each.path for each in lost], "-damaged", problem=lost[0].problem))
    for (series, _), objects in group_by(findings.non_images, lambda each: (each.series, each.path.parent)).items():
        reason = f"not an image that eda reads ({objects[0].kind})"
        sources.append(_source(series, [each.path for each in objects], "-other", unsuitable=reason))
    return _with_unique_names(sources)


def _copies(frames: list[Frame]) -> list[list[Frame]]:
    """A series may be spread over folders. But if the same images are in two, each folder is a copy of its own."""
    by_instance = group_by(frames, lambda frame: frame.instance)

    def identity(instance: Instance) -> tuple[object, ...]:
        first = by_instance[instance][0]
        return instance.sop_uid, instance.number, first.position, first.orientation, first.kind, first.echo

    twins = [group for group in group_by(by_instance, identity).values() if len(group) > 1]
    if any(len({instance.path.parent for instance in group}) > 1 for group in twins):
        by_folder = group_by(frames, lambda frame: frame.instance.path.parent)
        return [copy for folder_frames in by_folder.values() for copy in _copies(folder_frames)]
    for group in twins:
        for identical in group_by(group, lambda instance: hash_file(instance.path)).values():
            for duplicate in identical[1:]:
                del by_instance[duplicate]
    return [[frame for kept in by_instance.values() for frame in kept]]


def _stack_sources(series: Series, stacks: list[Stack], casualties: list[Casualty]) -> list[Source]:
    stacks = sorted(stacks, key=lambda stack: (stack.frames[0].kind[2:], stack.frames[0].orientation))
    return [
        _stack_source(series, stack, f"-{number}" if len(stacks) > 1 else "", casualties)
        for number, stack in enumerate(stacks, 1)
    ]


def _stack_source(series: Series, stack: Stack, ending: str, casualties: list[Casualty]) -> Source:
    source = _source(series, [instance.path for instance in stack.by_instance], ending)
    first = stack.frames[0]
    unsuitable = first.unsuitable
    if series.modality == "MR" and not unsuitable:
        unsuitable = described_as_localizer(first.description, stack.shape[2], stack.volumes)
    problem = stack.problem and f"{source.name} in {source.path}: {stack.problem}"
    if casualties:
        problem = f"{source.name} may lack a slice, because {casualties[0].problem}"
    return replace(
        source,
        unsuitable=unsuitable,
        # What would be skipped anyway should not fail a batch. The stack keeps the problem, for the reader.
        problem=None if unsuitable else problem,
        is_output=first.instance.is_output,
        stack=replace(stack, problem=problem),
    )


def _source(
    series: Series | None, files: list[Path], ending: str, unsuitable: str | None = None, problem: str | None = None
) -> Source:
    name = "series"
    if series and series.number is not None:
        name += f"-{series.number:03}"
    if series and series.uid:
        name += f"-{hashlib.sha256(series.uid.encode()).hexdigest()[:8]}"
    return Source(
        path=Path(os.path.commonpath([file.parent for file in files])),
        files=tuple(files),
        format="dicom",
        suffix="",
        name=name + ending,
        series_number=series and series.number,
        series_uid=(series and series.uid) or None,
        modality=(series and series.modality) or None,
        unsuitable=unsuitable,
        problem=problem,
    )


def _with_unique_names(sources: list[Source]) -> list[Source]:
    """Series of different patients can share a number and a UID after a careless anonymisation."""

    def numbered(namesakes: list[Source]) -> Iterator[Source]:
        for number, source in enumerate(namesakes, 1):
            yield replace(source, name=f"{source.name}_{number}") if len(namesakes) > 1 else source

    groups = group_by(sources, lambda source: (source.path, source.name))
    return [source for key in sorted(groups) for source in numbered(groups[key])]


def listed_series(dicomdir: Path) -> list[list[Path]]:
    """The files of each series that the index lists."""
    series: list[list[Path]] = [[]]
    with reading(dicomdir):
        dataset = read_header(dicomdir)
        listing = dataset.get_item("DirectoryRecordSequence", keep_deferred=True)
        if isinstance(listing, RawDataElement):
            check_room(dicomdir, listing.value_tell + listing.length, dicomdir.stat().st_size)
        for record in dataset.DirectoryRecordSequence:
            if record.DirectoryRecordType == "SERIES":
                series.append([])
            elif parts := record.get("ReferencedFileID"):
                series[-1].append(_locate(dicomdir, Path(parts) if isinstance(parts, str) else Path(*parts)))
    return series


def lost_files(listed: list[list[Path]], findings: Findings) -> list[Casualty]:
    """The listed files that are gone from a series which is otherwise there."""
    series_of = {frame.instance.path: frame.instance.series for frame in findings.frames}
    casualties = []
    for files in listed:
        if series := next((series_of[file] for file in files if file in series_of), None):
            casualties += [
                Casualty(file, f"{file} is in the DICOMDIR, but missing; copy the whole disc again", series)
                for file in files
                if not file.exists()
            ]
    return casualties


def _locate(dicomdir: Path, name: Path) -> Path:
    if name.is_absolute() or ".." in name.parts:
        raise damaged(dicomdir, "it lists a file outside its own folder")
    # Discs are often mounted with their names in lower case.
    file, lower = dicomdir.parent / name, dicomdir.parent / str(name).lower()
    return lower if lower.exists() and not file.exists() else file


def strays_among(stacks: list[Stack]) -> Iterator[Casualty]:
    """Each stray twice: against the series that it continues, and against the one that it claims."""
    alone = group_by((stack.frames[0] for stack in stacks if len(stack.frames) == 1), _place)
    for stack in stacks:
        if len(stack.frames) < 2 or stack.volumes > 1 or stack.problem:
            continue
        for end, inner in (stack.frames[:2], stack.frames[:-3:-1]):
            for frame in alone.get(_place(end), ()):
                if _continues(frame, end, inner):
                    path = frame.instance.path
                    error = damaged(path, "it is the next slice of a stack, but its tags differ from the others'")
                    yield from (Casualty(path, str(error), each.instance.series) for each in (end, frame))


def _place(frame: Frame) -> tuple[object, ...]:
    return frame.instance.path.parent, frame.size


def _continues(frame: Frame, end: Frame, inner: Frame) -> bool:
    if frame.number is None or end.number is None or inner.number is None:
        return False
    if frame.number - end.number != end.number - inner.number:
        return False
    if len(frame.position) != 3:
        return frame.instance.series == end.instance.series and not frame.unsuitable
    step = np.subtract(end.position, inner.position)
    return bool(np.linalg.norm(np.subtract(frame.position, end.position) - step) <= _TOLERANCE * np.linalg.norm(step))
