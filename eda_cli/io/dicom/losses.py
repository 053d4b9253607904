"""Signs that a series has lost files which leave no gap: an index, a leftover, a stray slice, a stated count."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydicom.dataelem import RawDataElement

from eda_cli.errors import EdaError
from eda_cli.io.dicom import tags
from eda_cli.io.dicom.frames import Frame
from eda_cli.io.dicom.instance import Extent, Series, group_by, read_header, series_of, sop_class_of
from eda_cli.io.dicom.stack import Stack
from eda_cli.io.formats import finished_path
from eda_cli.io.guards import check_room, damaged, reading

_TOLERANCE = 0.1
"""In steps between slices."""
_PACKED = (".gz", ".bz2", ".xz", ".zst")


class Casualty(NamedTuple):
    """A file that is damaged or lost."""

    path: Path
    problem: str
    series: Series | None = None
    """None if too little is left of the file to tell."""


class Shortfall(NamedTuple):
    """A series has less than its tags state."""

    message: str
    is_loss: bool
    """False for half or less: that is an excerpt, or the count covers other reconstructions too."""


def shortfall(stacks: list[Stack]) -> Shortfall | None:
    """Compares all the stacks of one series with the size that their files state."""
    frames = [frame for stack in stacks for frame in stack.frames]
    instances = {frame.instance for frame in frames}
    stated = Extent(*map(max, zip(*(instance.extent for instance in instances), strict=True)))
    if len(instances) < stated.files:
        return Shortfall(f"it has {len(instances)} of the {stated.files} files that its tags state", True)
    positions = len({(frame.position, frame.orientation) for frame in frames})
    volumes = max(stack.volumes for stack in stacks)
    counts = {
        "positions": (positions, 0 if stated.positions == len(frames) else stated.positions),
        "time points": (volumes, stated.time_points if volumes > 1 else 0),  # each can be a series of its own
        "images": (len(frames), stated.images),
    }
    for name, (found, whole) in counts.items():
        if found < whole:
            return Shortfall(f"it has {found} of the {whole} {name} that its tags state", 2 * found > whole)
    return None


def leftovers(dicom_files: list[Path], other_files: Iterable[Path], frames: list[Frame]) -> Iterator[Casualty]:
    """What a failed transfer leaves: unfinished files, and others that are named like slices without being DICOM."""
    patterns = set(map(_name_pattern, dicom_files))
    stems = [file.with_suffix("") for file in dicom_files if file.suffix[1:].isalpha()]  # 7.dcm may come as 7.part
    names, like_names = {*dicom_files, *stems}, patterns | set(map(_name_pattern, stems))
    arrived = {frame.instance.sop_uid for frame in frames} - {""}
    for path in other_files:
        if _name_pattern(path) in patterns:
            yield Casualty(path, str(damaged(path, "it is named like the slices beside it, but is not DICOM")))
        elif (finished := finished_path(path)) and finished not in names and path.is_file():
            series, sop_uid = claims_of(path)
            if sop_uid not in arrived and (series or _name_pattern(finished) in like_names):
                yield Casualty(path, f"{path} is an unfinished file; finish the transfer, or remove it", series)
        elif path.suffix in _PACKED and (bare := path.with_suffix("")) not in names and _name_pattern(bare) in patterns:
            yield Casualty(path, f"{path} is a compressed slice; unpack it, or remove it")


def claims_of(path: Path) -> tuple[Series | None, str]:
    """The series and the SOP instance UID of a damaged file, if enough of it is left."""
    with suppress(EdaError), reading(path):
        dataset = read_header(path)
        # Rows comes after all that identifies the series. What is left of a report is no lost slice.
        if "Rows" in dataset or ((known := sop_class_of(dataset).keyword) and "Image" not in known):
            return series_of(dataset, path), tags.text(dataset, "SOPInstanceUID")
    return None, ""


def _name_pattern(path: Path) -> tuple[Path, str]:
    return path.parent, re.sub(r"[0-9a-fA-F]*\d[0-9a-fA-F]*", "#", path.name)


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


def lost_files(listed: list[list[Path]], frames: list[Frame]) -> list[Casualty]:
    """The listed files that are gone from a series which is otherwise there."""
    series_by_file = {frame.instance.path: frame.instance.series for frame in frames}
    casualties = []
    for files in listed:
        if series := next((series_by_file[file] for file in files if file in series_by_file), None):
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
    """Lone slices that a wrong tag has parted from their stack, each against the series that it concerns."""
    alone = group_by((stack.frames[0] for stack in stacks if len(stack.frames) == 1), _place)
    for lone in alone.values():
        for parallel in group_by(lone, lambda frame: (frame.orientation, frame.unsuitable)).values():
            if are_in_step(parallel):
                for each in (frame.instance for frame in parallel):
                    error = damaged(each.path, "it is one slice of a stack, but its tags differ from the others'")
                    yield Casualty(each.path, str(error), each.series)
    for stack in stacks:
        if len(stack.frames) < 2 or stack.volumes > 1 or stack.problem:
            continue
        for end, inner in (stack.frames[:2], stack.frames[:-3:-1]):
            for frame in alone.get(_place(end), ()):
                if _continues(frame, end, inner):
                    path = frame.instance.path
                    error = damaged(path, "it is the next slice of a stack, but its tags differ from the others'")
                    yield from (Casualty(path, str(error), each.instance.series) for each in (end, frame))


def are_in_step(frames: list[Frame]) -> bool:
    """Whether three or more slices move evenly with their instance numbers, as those of one stack do."""
    numbers = np.array([frame.instance.number for frame in frames])
    if len(set(numbers)) < max(3, len(frames)) or not all(frame.has_geometry for frame in frames):
        return False
    order = numbers.argsort()
    points, numbers = np.array([frames[index].position for index in order]), numbers[order] - numbers.min()
    step = (points[-1] - points[0]) / numbers[-1]
    return bool(np.abs(points - points[0] - numbers[:, None] * step).max() < _TOLERANCE * np.linalg.norm(step))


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
