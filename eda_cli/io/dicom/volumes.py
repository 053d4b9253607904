"""Sorting the frames that share each position into volumes: by what they show, and only then by counters."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import NamedTuple, get_args

import numpy as np

from eda_cli.image import Volume, VolumeKind
from eda_cli.io.dicom.content import DAY, DIXON, Content
from eda_cli.io.dicom.frames import Frame
from eda_cli.io.dicom.instance import group_by

Table = list[list[Frame]]
"""Either the frames at each position, or those of each volume."""
_Key = tuple[float | tuple[float, ...], ...]

_KINDS = (None, *get_args(VolumeKind))
_JITTER = 0.1
"""The share by which the echo time or b-value of one volume can vary from slice to slice."""
_SAME_GRADIENT = 0.01


class Unsortable(Exception):
    """The frames make no whole volumes. The message gives the cause and the remedy."""


class _Label(NamedTuple):
    place: _Key
    """What gives a volume its place in the image."""
    setting: _Key
    """What tells volumes apart, but not which came first."""


def sort_into_volumes(planes: Table) -> tuple[Table, bool]:
    """The volumes, and whether their order is the scanner's. Each plane holds the frames of one position."""
    counts = sorted({len(plane) for plane in planes})
    if len(counts) > 1:
        cause = f"slices are missing or repeated: some positions have {counts[-1]} images and others {counts[0]}"
        raise Unsortable(f"{cause}; copy the whole series again")
    volumes, is_in_order = [], True
    if counts == [1]:
        volumes.append([plane[0] for plane in planes])
    else:
        labels = _labels(planes)
        for run in _split(planes, lambda frame: labels[frame].place):
            counted = _by_counter(run, lambda frame: labels[frame].setting)
            is_in_order &= counted is not None
            volumes += counted or _by_setting(run, lambda frame: labels[frame].setting)
    _check_unmixed(volumes)
    return volumes, is_in_order


def missing_volume(volumes: Table) -> str | None:
    """What shows that a volume is missing from between the others, or that the slices of one are."""
    for volume in volumes:
        times = {frame.content.time_point for frame in volume}
        if volume[0].instance.series.modality == "MR" and 1 < len(times) < len(volume):  # some number each slice
            return f"its slices are from {len(times)} time points, each of which lacks the others'"
    contents = [volume[0].content for volume in volumes]
    numbered = {
        "time point": [content.time_point for content in contents],
        "diffusion volume": [content.diffusion_order for content in contents],
        "echo": [content.echo_number for content in contents if not content.kind],
    }
    for name, numbers in numbered.items():
        values = sorted({number for number in numbers if number is not None})
        steps = set(np.diff(values).tolist())
        if steps - {1} and (len(steps) > 1 or len(values) == 2):
            return f"{name} {next(before for before, after in pairwise(values) if after - before > 1) + 1:g} is missing"
    echoes = Counter(content.echo_number for content in contents if not content.kind)
    if len(set(echoes.values())) > 1 and not any(content.b_value for content in contents):
        return f"one echo has {max(echoes.values())} volumes and another {min(echoes.values())}"
    if len({(content.time_point, content.diffusion_order) for content in contents}) > 1:
        return None
    runs = group_by(volumes, lambda volume: (volume[0].content.echo_number, volume[0].content.kind))
    return next(filter(None, map(_skipped_count, runs.values())), None)


def describe(volumes: Table) -> tuple[Volume, ...]:
    """What the frames say of each volume."""
    starts = _clocks(volumes).min(axis=1)
    has_times = np.isfinite(starts).all() and np.ptp(starts) > 0
    is_diffusion = any(volume[0].content.b_value for volume in volumes)  # vendors state a zero for any other scan
    return tuple(
        Volume(
            b_value=(content.b_value or 0.0) if is_diffusion else None,
            echo_time=content.echo_time,
            inversion_time=content.inversion_time,
            flip_angle=content.flip_angle,
            time_point=None if content.time_point is None else int(content.time_point),
            seconds=round(float(start - starts.min()), 4) if has_times else None,
            kind=content.kind,
            has_contrast=any(frame.has_contrast for frame in volume) or volume[0].has_contrast,
        )
        for volume, start in zip(volumes, starts, strict=True)
        for content in [volume[0].content]
    )


def _labels(planes: Table) -> dict[Frame, _Label]:
    """Measured values count by their rank at each position, since they can drift from slice to slice."""
    echoes = _ranks(planes, lambda content: (content.echo_time or 0,))
    b_values = _ranks(planes, lambda content: (content.b_value or 0,))
    phases = _ranks(planes, lambda content: (content.phase or 0,))
    gradients, labels = _alike({frame.content.gradient for frame in echoes}), {}
    for frame in echoes:
        content = frame.content
        kind = _KINDS.index(content.kind)
        place = (
            kind if content.kind in DIXON.values() else 0,
            echoes[frame],
            content.echo_number or 0,
            content.time_point or 0,
            kind,
            phases[frame],
            content.diffusion_order or 0,
        )
        labels[frame] = _Label(place, (b_values[frame], gradients[content.gradient]))

    def refine(value: Callable[[Content], tuple[float, ...]], is_place: bool) -> None:
        ranks = _ranks(planes, value)
        finer = {
            frame: _Label((*place, ranks[frame]), setting) if is_place else _Label(place, (*setting, ranks[frame]))
            for frame, (place, setting) in labels.items()
        }
        if _agree(planes, finer):
            labels.update(finer)

    if not _agree(planes, labels):
        raise Unsortable("slices are missing from an echo, b-value or time point; copy the whole series again")
    refine(lambda content: content.dimensions, is_place=True)
    refine(lambda content: content.diffusion_numbers, is_place=True)
    refine(lambda content: (content.inversion_time or 0,), is_place=False)
    refine(lambda content: (content.flip_angle or 0,), is_place=False)
    return labels


def _alike(gradients: set[tuple[float, ...]]) -> dict[tuple[float, ...], tuple[float, ...]]:
    """For each gradient, the first of those that differ from it by noise alone."""
    firsts: dict[tuple[float, ...], tuple[float, ...]] = {}
    for gradient in sorted(gradients):
        near = (first for first in firsts.values() if math.dist(first, gradient) < _SAME_GRADIENT)
        firsts[gradient] = next(near, gradient)
    return firsts


def _ranks(planes: Table, value: Callable[[Content], tuple[float, ...]]) -> dict[Frame, int]:
    ranks: dict[Frame, int] = {}
    for plane in planes:
        groups = group_by(plane, lambda frame: value(frame.content))
        ranks |= {frame: rank for rank, key in enumerate(sorted(groups)) for frame in groups[key]}
    return ranks


def _agree(planes: Table, labels: dict[Frame, _Label]) -> bool:
    first, *others = (Counter(labels[frame] for frame in plane) for plane in planes)
    return all(other == first for other in others)


def _split(planes: Table, key: Callable[[Frame], _Key]) -> list[Table]:
    """One table of planes for each key, in the keys' order."""
    groups = [group_by(plane, key) for plane in planes]
    return [[group[value] for group in groups] for value in sorted(groups[0])]


def _by_setting(planes: Table, setting: Callable[[Frame], _Key]) -> Table:
    volumes = []
    for repeats in _split(planes, setting):
        if (counted := _by_counter(repeats, setting)) is None:
            raise Unsortable(
                f"{len(repeats[0])} images share each position, and neither their tags nor their numbers tell "
                "which belong together; export the series again with all its tags"
            )
        volumes += counted
    return volumes


def _by_counter(planes: Table, setting: Callable[[Frame], _Key]) -> Table | None:
    """The volumes by the first counter that runs through all positions alike, and mixes no settings."""
    if len(planes[0]) == 1:
        return [[plane[0] for plane in planes]]
    for counter in (_clocks, _triggers, _acquisitions, _instance_numbers, _frame_numbers):
        counts = counter(planes)
        # Each slice of a cine has the triggers of its own heartbeat.
        if _is_regular(counts) or (counter is _triggers and (np.diff(np.sort(counts)) > 0).all()):
            ordered = ([plane[index] for index in order] for plane, order in zip(planes, counts.argsort(), strict=True))
            volumes = [list(volume) for volume in zip(*ordered, strict=True)]
            if all(len(set(map(setting, volume))) == 1 for volume in volumes):
                return volumes
    return None


def _is_regular(counts: np.ndarray) -> bool:
    """Whether (position, repeat) counts go volume by volume, or advance by the same steps at every position."""
    counts = np.sort(counts)
    steps = np.diff(counts)
    if not (steps > 0).all():
        return False
    is_in_blocks = (counts.max(axis=0)[:-1] < counts.min(axis=0)[1:]).all()
    return bool(is_in_blocks or np.ptp(counts - counts[:, :1], axis=0).max() < steps.min() / 2)


def _numbers(table: Table, value: Callable[[Frame], float | None]) -> np.ndarray:
    return np.array([list(map(value, row)) for row in table], float)  # None becomes NaN, which fails every test


def _clocks(table: Table) -> np.ndarray:
    clocks = _numbers(table, lambda frame: frame.clock)
    if DAY / 2 < np.ptp(clocks) < DAY:  # over midnight, under one date
        clocks[clocks < clocks.max() - DAY / 2] += DAY
    return clocks


def _triggers(table: Table) -> np.ndarray:
    return _numbers(table, lambda frame: frame.content.trigger)


def _acquisitions(table: Table) -> np.ndarray:
    return _numbers(table, lambda frame: frame.acquisition)


def _instance_numbers(table: Table) -> np.ndarray:
    return _numbers(table, lambda frame: frame.instance.number)


def _frame_numbers(table: Table) -> np.ndarray:
    longest = max(frame.instance.shape[0] for row in table for frame in row)
    is_one_file = len({frame.instance for row in table for frame in row}) == 1
    return _numbers(table, lambda frame: (0 if is_one_file else frame.instance.number * longest) + frame.index)


def _check_unmixed(volumes: Table) -> None:
    for volume in volumes:
        contents = [frame.content for frame in volume]
        mixed = {
            "echoes": len({content.echo_number or 1 for content in contents}) > 1,
            "Dixon or spin-labelling images": len({content.kind for content in contents}) > 1,
            "diffusion gradients": np.ptp([content.gradient for content in contents], axis=0).max()
            > 2 * _SAME_GRADIENT,
        }
        _refuse_mixed(name for name, is_mixed in mixed.items() if is_mixed)
    measured = {
        "echoes": _numbers(volumes, lambda frame: frame.content.echo_time),
        "b-values": _numbers(volumes, lambda frame: frame.content.b_value or 0),
    }
    _refuse_mixed(name for name, values in measured.items() if _drifts_too_far(values))


def _drifts_too_far(values: np.ndarray) -> bool:
    """Whether a row of (volume, position) values spreads by more than jitter, or halfway to another row's."""
    gaps = np.diff(np.sort(values, axis=0), axis=0)
    allowed = np.minimum(_JITTER * values.max(axis=1).clip(min=1), gaps[gaps > 0].min(initial=np.inf) / 2)
    return bool((np.ptp(values, axis=1) > np.abs(allowed)).any())


def _refuse_mixed(names: Iterable[str]) -> None:
    for name in names:
        raise Unsortable(f"slices are missing, so that a volume would mix {name}; copy the whole series again")


def _skipped_count(volumes: Table) -> str | None:
    """A counter that runs regularly through the volumes, but for whole steps."""
    planes = [list(plane) for plane in zip(*volumes, strict=True)]
    first, numbers = volumes[0][0].instance, _instance_numbers(planes)
    counters = {"instance": numbers}
    if first.series.modality == "MR" and not first.is_derived:  # CT counts its monitoring scans too
        counters["acquisition"] = _acquisitions(planes)
    has_hole = np.ptp(numbers) >= len(set(numbers.flat))
    for name, counts in counters.items():
        if len(volumes) > 1 and _is_regular(counts):
            starts = np.sort(counts).min(axis=0)
            steps = np.diff(starts)
            steps /= 1 if name == "acquisition" and len(steps) == 1 and has_hole else steps.min()
            if steps.max() > 1 and (steps % 1 == 0).all():
                gap = int(steps.argmax())
                return f"a volume is missing between the {name} numbers {starts[gap]:g} and {starts[gap + 1]:g}"
    return None
