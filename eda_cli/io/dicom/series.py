"""From DICOM files to Sources: one for each stack of each series, with whatever shows that it lost a file."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from pydicom import uid

from eda_cli.errors import EdaError
from eda_cli.io.dicom import losses, tags
from eda_cli.io.dicom.content import described_as
from eda_cli.io.dicom.copies import Copy, copies_in
from eda_cli.io.dicom.frames import Frame, frames_of
from eda_cli.io.dicom.instance import (
    CAMERA_MODALITIES,
    Series,
    group_by,
    instance_of,
    is_non_image,
    read_header,
    series_of,
    sop_class_of,
)
from eda_cli.io.dicom.losses import Casualty
from eda_cli.io.dicom.stack import Stack, stacks_of
from eda_cli.io.guards import reading
from eda_cli.io.source import Source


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
        try:
            with reading(path):
                dataset = read_header(path)
                if sop_class_of(dataset) == uid.MediaStorageDirectoryStorage:
                    continue
                if is_non_image(dataset):
                    findings.non_images.append(NonImage(path, series_of(dataset, path), sop_class_of(dataset).name))
                    continue
                vendor = tags.Vendor(dataset, tags.text(dataset, "Manufacturer"))
                findings.frames += frames_of(dataset, instance_of(dataset, path, vendor), vendor)
        except EdaError as error:
            findings.casualties.append(Casualty(path, str(error), losses.claims_of(path)[0]))
    return findings


def sources_of_file(path: Path) -> list[Source]:
    """The stacks in one file, or in all the files that a DICOMDIR lists."""
    findings = scan([path])
    if findings.frames or findings.non_images or findings.casualties:
        return [replace(source, path=path) for source in _sources(findings)]
    return _sources(scan(sorted({file for files in losses.listed_series(path) for file in files})))


def sources_of_files(dicom_files: list[Path], other_files: list[Path]) -> list[Source]:
    """The stacks in `dicom_files`. `other_files` lie among them, and may be what is left of a slice."""
    findings = scan(dicom_files)
    findings.casualties += losses.leftovers(dicom_files, other_files, findings.frames)
    for index in (file for file in dicom_files if file.name.upper() == "DICOMDIR"):
        with suppress(EdaError):  # the files are sound without their index
            findings.casualties += losses.lost_files(losses.listed_series(index), findings.frames)
    return _sources(findings)


def _sources(findings: Findings) -> list[Source]:
    by_purpose = group_by(findings.frames, lambda frame: frame.instance.is_photo)
    copies = [(copy, list(stacks_of(copy.frames))) for copy in copies_in(by_purpose.get(False, []))]
    strays = losses.strays_among([stack for _, stacks in copies for stack in stacks])
    by_series = group_by([*findings.casualties, *strays], lambda casualty: casualty.series)
    # A file that cannot say which series it is from may be from any in its folder.
    by_folder = group_by(by_series.get(None, []), lambda casualty: casualty.path.parent)
    sources = [_photo_source(frame) for frame in by_purpose.get(True, [])]
    reported: set[Casualty] = set()
    for copy, stacks in copies:
        series = copy.series
        folders = {instance.path.parent for stack in stacks for instance in stack.by_instance} if by_folder else set()
        nameless = [each for folder in sorted(folders) for each in by_folder.get(folder, [])]
        casualties = by_series.get(series, []) + nameless
        found = _stack_sources(series, _with_remarks(stacks, copy), casualties)
        sources += found
        reported.update(casualties if any(source.problem for source in found) else ())
    unreported = [casualty for casualty in findings.casualties if casualty not in reported]
    for (origin, _), lost in group_by(unreported, lambda each: (each.series, each.path.parent)).items():
        source = _source(origin, [each.path for each in lost], "-damaged", problem=lost[0].problem)
        sources.append(replace(source, wraps_photo=origin is None or origin.modality in CAMERA_MODALITIES))
    for (series, _), objects in group_by(findings.non_images, lambda each: (each.series, each.path.parent)).items():
        reason = f"not an image that eda reads ({objects[0].kind})"
        sources.append(_source(series, [each.path for each in objects], "-other", unsuitable=reason))
    return _with_unique_names(sources)


def _photo_source(frame: Frame) -> Source:
    """Like a picture, it stands alone and keeps its file's name."""
    path, source = frame.instance.path, _source(frame.instance.series, [frame.instance.path], "", unsuitable="a photo")
    suffix = ".dcm" if path.suffix.lower() == ".dcm" else ""
    name = path.name if suffix else f"{path.name}.dcm"
    is_output, stack = frame.instance.is_output, Stack([frame])
    return replace(source, path=path, name=name, suffix=suffix, wraps_photo=True, is_output=is_output, stack=stack)


def _with_remarks(stacks: list[Stack], copy: Copy) -> list[Stack]:
    """Adds what is known of the whole series to each of its stacks."""
    notes, doubt = [], None
    if copy.repeats:
        notes.append(f"left out as a second copy: {len(copy.repeats)} of its files, such as {copy.repeats[0].path}")
    if shortfall := losses.shortfall(stacks):
        if shortfall.is_loss:
            doubt = shortfall.message
        else:
            notes.append(shortfall.message)
    return [replace(stack, notes=(*stack.notes, *notes), doubt=stack.doubt or doubt) for stack in stacks]


def _stack_sources(series: Series, stacks: list[Stack], casualties: list[Casualty]) -> list[Source]:
    stacks = sorted(
        stacks,
        key=lambda stack: (stack.frames[0].kind[1:], stack.frames[0].unsuitable or "", stack.frames[0].orientation),
    )
    return [
        _stack_source(series, stack, f"-{number}" if len(stacks) > 1 else "", casualties)
        for number, stack in enumerate(stacks, 1)
    ]


def _stack_source(series: Series, stack: Stack, ending: str, casualties: list[Casualty]) -> Source:
    source = _source(series, [instance.path for instance in stack.by_instance], ending)
    first = stack.frames[0]
    unsuitable = first.unsuitable
    if series.modality == "MR" and not unsuitable:
        unsuitable = described_as(first.instance.description, stack.shape[2], stack.volumes, first.instance.is_derived)
    problem = stack.problem and f"{source.name} in {source.path}: {stack.problem}"
    if casualties:
        problem = f"{source.name} may lack a slice, because {casualties[0].problem}"
    return replace(
        source,
        unsuitable=unsuitable,
        # What would be skipped anyway should not fail a batch. The stack keeps the problem, for the reader.
        problem=None if unsuitable else problem,
        doubt=stack.doubt and f"{source.name} in {source.path} seems incomplete: {stack.doubt}",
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
        patient=series and _patient_key(series),
        unsuitable=unsuitable,
        problem=problem,
    )


def _patient_key(series: Series) -> str | None:
    """The ID alone where there is one, since names are spelled differently from visit to visit."""
    known = next(filter(None, (*series.patient, series.study_uid)), None)
    return known and hashlib.sha256(known.encode()).hexdigest()[:16]


def _with_unique_names(sources: list[Source]) -> list[Source]:
    """Series of different patients can share a number and a UID after a careless anonymisation."""

    def numbered(namesakes: list[Source]) -> Iterator[Source]:
        for number, source in enumerate(namesakes, 1):
            yield replace(source, name=f"{source.name}_{number}") if len(namesakes) > 1 else source

    groups = group_by(sources, lambda source: (source.path, source.name))
    return [source for key in sorted(groups) for source in numbered(groups[key])]
