"""Which files make one series, where UIDs mislead: files received twice, and a new series UID in each file."""

import hashlib
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from eda_cli.errors import EdaError
from eda_cli.io.dicom.frames import Frame
from eda_cli.io.dicom.instance import Instance, Series, group_by
from eda_cli.io.dicom.losses import are_in_step
from eda_cli.io.dicom.reader import decode

Files = dict[Instance, list[Frame]]


class Copy(NamedTuple):
    """One whole copy of a series."""

    series: Series
    frames: list[Frame]
    repeats: list[Instance]
    """The files that hold nothing but what `frames` hold."""


def copies_in(frames: list[Frame]) -> Iterator[Copy]:
    """Each series once for each time that it is there in a folder of its own."""
    by_series = group_by(_reunited(frames), lambda frame: frame.instance.series)
    for series, members in by_series.items():
        yield from _copies(series, group_by(members, lambda frame: frame.instance))


def _reunited(frames: list[Frame]) -> list[Frame]:
    """Gives one identity to series of a single file that are the slices of one stack."""
    files = group_by(frames, lambda frame: frame.instance)
    sizes = Counter(instance.series for instance in files)
    lone = [instance for instance in files if sizes[instance.series] == 1 and not instance.is_output]

    def likeness(instance: Instance) -> tuple[object, ...]:
        first, series = files[instance][0], instance.series._replace(uid="", study_uid="")
        return series, instance.path.parent, instance.description, instance.shape, first.orientation, first.spacing

    for alike in group_by(lone, likeness).values():
        if len(alike) > 1 and _is_one_stack({instance: files[instance] for instance in alike}):
            series = min(alike, key=lambda instance: (instance.number, instance.series.uid)).series
            for instance in alike:
                member = replace(instance, series=series)
                files[instance] = [replace(frame, instance=member) for frame in files[instance]]
    return [frame for members in files.values() for frame in members]


def _is_one_stack(files: Files) -> bool:
    by_position = group_by((frame for frames in files.values() for frame in frames), lambda frame: frame.position)
    studies = {instance.series.study_uid for instance in files}
    if len(studies) == 1 and "" not in studies and next(iter(files)).series.number is not None:
        are_numbered = len({instance.number for instance in files}) == len(files)
        return len(by_position) > 1 and (are_numbered or len(by_position) == len(files) > 2)
    # Slices of unrelated scans can lie side by side under one blank name.
    firsts = [min(frames, key=lambda frame: frame.instance.number) for frames in by_position.values()]
    end = min(frame.instance.number for frame in firsts) + len(firsts)  # a later volume fills in for a lost slice
    return are_in_step(firsts) or are_in_step([frame for frame in firsts if frame.instance.number < end])


def _copies(series: Series, files: Files) -> Iterator[Copy]:
    """A series may be spread over folders. But each folder is a copy if they hold the same slices, or rival ones."""
    folders = group_by(files, lambda instance: instance.path.parent)
    pixels = cache(_fingerprint)
    if len(folders) > 1 and (twins := _twins_across_folders(files)):
        holdings = {frozenset(_subject(files[instance]) for instance in members) for members in folders.values()}
        if len(holdings) == 1 or any(len(set(map(pixels, group))) > 1 for group in twins):
            for members in folders.values():
                yield from _copies(series, {instance: files[instance] for instance in members})
            return
    ranked = sorted(files, key=lambda instance: (-len(folders[instance.path.parent]), instance.number))
    kept = _first_of_equals(group_by(ranked, lambda each: (_exposure(files[each]), each.number)).values(), pixels)
    repeated = list(group_by(filter(kept.__contains__, ranked), lambda each: _exposure(files[each])).values())
    fullest = max(repeated, key=len)  # if any position holds a renumbered copy, this one does
    if len(_first_of_equals([fullest], pixels)) < len(fullest):
        fewer = _first_of_equals(repeated, pixels)
        # Equal pixels can also be the blank slices of a time series.
        kept = fewer if _is_level([frame for instance in fewer for frame in files[instance]]) else kept
    frames = [frame for instance in files if instance in kept for frame in files[instance]]
    yield Copy(series, frames, [instance for instance in files if instance not in kept])


def _subject(frames: list[Frame]) -> Hashable:
    places = tuple((frame.position, frame.orientation, frame.spacing, frame.kind, frame.content) for frame in frames)
    return frames[0].instance.frame_of_reference, frames[0].size, places


def _exposure(frames: list[Frame]) -> Hashable:
    return _subject(frames), frames[0].clock, frames[0].acquisition, frames[0].scale


def _twins_across_folders(files: Files) -> list[list[Instance]]:
    by_time = group_by(files, lambda each: (each.number, _exposure(files[each])))
    by_uid = group_by(files, lambda each: (each.number, _subject(files[each]), each.sop_uid or each))
    groups = (*by_time.values(), *by_uid.values())
    return [group for group in groups if len({instance.path.parent for instance in group}) > 1]


def _first_of_equals(groups: Iterable[list[Instance]], pixels: Callable[[Instance], Hashable]) -> set[Instance]:
    """Pixels are read only where a group has several files."""
    return {same[0] for group in groups for same in (group_by(group, pixels).values() if group[1:] else [group])}


def _is_level(frames: list[Frame]) -> bool:
    """Whether all positions of a kind have equally many frames."""
    kinds = group_by(frames, lambda frame: (frame.kind, frame.orientation)).values()
    return all(len(set(Counter(frame.position for frame in kind).values())) == 1 for kind in kinds)


def _fingerprint(instance: Instance) -> Hashable:
    """Equal for equal pixels, in any transfer syntax."""
    try:
        return hashlib.sha256(decode(instance).tobytes()).digest()
    except EdaError:  # reading the stack will say why
        return instance
