"""From DICOM files to Sources: one for each stack of each series of each patient."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from eda_cli.errors import EdaError
from eda_cli.io.dicom import dicomdir, suitability
from eda_cli.io.dicom.frames import Frame
from eda_cli.io.dicom.instance import Instance, Series
from eda_cli.io.dicom.scan import Casualty, Findings, lookalikes, scan
from eda_cli.io.dicom.stack import Stack, group_by, stacks_of
from eda_cli.io.dicom.strays import strays_among
from eda_cli.io.hashing import hash_file
from eda_cli.io.source import Source


def sources_of_file(path: Path) -> list[Source]:
    """The stacks in one file, or in all the files that a DICOMDIR lists."""
    findings = scan([path])
    if findings.frames or findings.non_images or findings.casualties:
        return [replace(source, path=path) for source in _sources(findings)]
    return _sources(scan(sorted({file for files in dicomdir.listed_series(path) for file in files})))


def sources_of_files(dicom_files: list[Path], other_files: list[Path]) -> list[Source]:
    findings = scan(dicom_files)
    findings.casualties += lookalikes(dicom_files, other_files)
    for index in (file for file in dicom_files if file.name.upper() == "DICOMDIR"):
        with suppress(EdaError):  # the files are sound without their index
            findings.casualties += dicomdir.lost_files(dicomdir.listed_series(index), findings)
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
        unsuitable = suitability.of_description(first.description, stack.shape[2], stack.volumes)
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
