"""Sorting the frames of one series into stacks, by geometry and never by name."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import permutations
from typing import TypeVar

import numpy as np

from eda_cli.geometry import LPS_TO_RAS
from eda_cli.io.dicom.frames import Frame
from eda_cli.io.dicom.instance import Instance

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)

SAME_PLACE = 0.02
"""In millimetres."""
_ROUNDING = 0.11
"""Some scanners round positions to a tenth of a millimetre."""


@dataclass(frozen=True, eq=False)
class Stack:
    """Parallel slices that make one 3-D or 4-D image."""

    frames: list[Frame]
    """Slice by slice, then volume by volume."""
    volumes: int = 1
    affine: np.ndarray = field(default_factory=LPS_TO_RAS.copy)
    no_affine: str | None = None
    """Why `affine` is only an approximation."""
    problem: str | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        rows, columns = self.frames[0].size
        return (columns, rows, len(self.frames) // self.volumes) + ((self.volumes,) if self.volumes > 1 else ())

    @cached_property
    def by_instance(self) -> dict[Instance, list[int]]:
        """The indices in `frames` that each file holds."""
        return group_by(range(len(self.frames)), lambda index: self.frames[index].instance)


def group_by(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    """The items under each key, in their order."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def stacks_of(frames: list[Frame]) -> Iterator[Stack]:
    """Echoes and time points share a stack. Orientations, matrices and kinds of image do not."""
    for alike in group_by(
        frames, lambda frame: (frame.kind, frame.size, frame.unsuitable, frame.has_geometry)
    ).values():
        if not alike[0].has_geometry:
            yield _without_geometry(alike)
            continue
        for parallel in _cluster(alike, lambda frame: (*frame.orientation, *frame.spacing), 1e-3):
            for station in _stations(parallel):
                yield from _whole_or_by_acquisition(station)


def _without_geometry(frames: list[Frame]) -> Stack:
    lack = "no valid position, orientation or pixel size"
    spacing = frames[0].spacing if len(frames[0].spacing) == 2 and min(frames[0].spacing) > 0 else (1, 1)
    return Stack(
        frames,
        affine=LPS_TO_RAS @ np.diag([*spacing[::-1], 1, 1]),
        no_affine=f"the image has {lack}",
        problem=f"its slices have {lack}; export it again" if len(frames) > 1 else None,
    )


def _cluster(frames: list[Frame], point: Callable[[Frame], tuple[float, ...]], tolerance: float) -> list[list[Frame]]:
    centres: list[tuple[float, ...]] = []
    clusters: list[list[Frame]] = []
    for centre, members in sorted(group_by(frames, point).items(), key=lambda group: group[0]):
        near = np.flatnonzero(np.abs(np.reshape(centres, (-1, len(centre))) - centre).max(axis=1) <= tolerance)
        if near.size:
            clusters[near[0]] += members
        else:
            centres.append(centre)
            clusters.append(members)
    return clusters


def _axes(frame: Frame) -> np.ndarray:
    """Along a row, along a column and through the slice, as rows."""
    along_row, along_column = np.reshape(frame.orientation, (2, 3))
    return np.array([along_row, along_column, np.cross(along_row, along_column)])


def _planes(frames: list[Frame]) -> list[list[Frame]]:
    """The frames that lie in each plane, in order along the normal."""
    distances = np.array([frame.position for frame in frames]) @ _axes(frames[0])[2]
    order = np.argsort(distances, kind="stable")
    starts = np.flatnonzero(np.diff(distances[order]) > SAME_PLACE) + 1
    return [[frames[index] for index in plane] for plane in np.split(order, starts)]


def _stations(frames: list[Frame]) -> list[list[Frame]]:
    """Frames that share a plane, but lie side by side in it, are not time points of each other."""
    tolerance = min(frames[0].spacing) / 2
    repeats = (plane for plane in _planes(frames) if len(plane) > 1)
    if all(np.ptp([frame.position for frame in plane], axis=0).max() <= tolerance for plane in repeats):
        return [frames]
    in_plane = _axes(frames[0])[:2]
    return _cluster(frames, lambda frame: tuple((in_plane @ frame.position).round(2)), tolerance)


def _whole_or_by_acquisition(frames: list[Frame]) -> list[Stack]:
    """One series can hold several scans over ranges that overlap, such as the phases of a CT."""
    whole = _assemble(frames)
    acquisitions = list(group_by(frames, lambda frame: frame.acquisition).values())
    if not (whole.problem or whole.no_affine) or len(acquisitions) == 1 or min(map(len, acquisitions)) < 2:
        return [whole]
    parts = [_assemble(acquisition) for acquisition in acquisitions]
    if any(part.problem or part.no_affine for part in parts):
        return [whole]
    normal = _axes(frames[0])[2]
    ranges = [np.array([part.frames[0].position, part.frames[-1].position]) @ normal for part in parts]
    overlap = any(first[0] <= second[0] < first[1] for first, second in permutations(ranges, 2))
    # A scan that shares an end with another may just be that one again, less some slices.
    share_an_end = any(np.diff(np.sort(ends)).min() <= SAME_PLACE for ends in np.transpose(ranges))
    return parts if overlap and not share_an_end else [whole]


def _volume_order(frame: Frame) -> tuple[object, ...]:
    return frame.echo, frame.time_point, frame.acquisition, frame.clock, frame.instance.number, frame.index


def _assemble(frames: list[Frame]) -> Stack:
    if frames[0].instance.series.modality == "CT" and len({frame.states_scale for frame in frames}) > 1:
        return Stack(frames, problem="some slices have lost their rescale to HU; export the series again")
    planes = [sorted(plane, key=_volume_order) for plane in _planes(frames)]
    counts = sorted({len(plane) for plane in planes})
    if len(counts) > 1:
        cause = f"slices are missing: some positions have {counts[-1]} images and others {counts[0]}"
        return Stack(frames, problem=f"{cause}; copy the whole series again")
    volumes = [list(volume) for volume in zip(*planes, strict=True)]
    if len(volumes) > 1 and any(len({(frame.echo[1], frame.time_point) for frame in each}) > 1 for each in volumes):
        return Stack(frames, problem="slices are missing from an echo or a time point; copy the whole series again")

    points, axes = np.array([frame.position for frame in volumes[0]]), _axes(volumes[0][0])
    distances = points @ axes[2]
    is_even = _is_even(points)
    return Stack(
        frames=[frame for volume in volumes for frame in volume],
        volumes=len(volumes),
        affine=_affine(volumes[0][0], points),
        no_affine=None if is_even else _describe_steps(distances),
        problem=None if is_even else _spacing_problem(distances, volumes[0]),
    )


def _spacing_problem(distances: np.ndarray, frames: list[Frame]) -> str | None:
    steps = np.diff(distances)
    if (gap := _find_gap(distances, [frame.number for frame in frames])) is None:
        return None
    return (
        f"slices are missing: there is a gap of {steps[gap]:.4g} mm after slice {gap + 1} of {len(frames)}, "
        f"where the smallest step is {steps.min():.4g} mm; copy the whole series again"
    )


def _affine(first: Frame, points: np.ndarray) -> np.ndarray:
    axes, affine = _axes(first), np.eye(4)
    between_rows, between_columns = first.spacing
    affine[:3, 0] = axes[0] * between_columns
    affine[:3, 1] = axes[1] * between_rows
    # The step between positions, not the normal: a tilted gantry shears the grid.
    affine[:3, 2] = _mean_step(points) if len(points) > 1 else axes[2] * first.thickness
    affine[:3, 3] = points[0]
    return LPS_TO_RAS @ affine


def _mean_step(positions: np.ndarray) -> np.ndarray:
    return (positions[-1] - positions[0]) / (len(positions) - 1)


def _is_even(positions: np.ndarray) -> bool:
    """Whether one affine holds these positions, which may be points or distances."""
    if len(positions) < 3:
        return True
    step = float(np.linalg.norm(_mean_step(positions)))
    tolerance = max(0.02 * step, min(_ROUNDING, 0.2 * step))
    return bool(np.abs(positions - np.linspace(positions[0], positions[-1], len(positions))).max() <= tolerance)


def _find_gap(distances: np.ndarray, numbers: Sequence[float | None]) -> int | None:
    """The index of a step in which slices are missing; None if the scanner itself chose these steps."""
    steps = np.diff(distances)
    if len(steps) < 2:
        return None
    usual = float(np.sort(steps)[(len(steps) - 1) // 2])
    multiples = steps / usual
    is_multiple = _is_whole(multiples) & (multiples > 1.5)
    is_usual = np.abs(multiples - 1) < 0.15

    jumps = np.diff(np.array(numbers, float))  # None becomes NaN, which fails both tests
    if (jumps > 0).all() or (jumps < 0).all():
        jumps = np.abs(jumps)
        # Consecutive numbers vouch for uneven steps, but not for one hole in a regular run: files get renumbered.
        is_between_usual = np.r_[False, is_usual[:-1]] & np.r_[is_usual[1:], False]
        missing = ((jumps > jumps.min()) & (steps > 1.2 * steps.min())) | (is_multiple & is_between_usual)
    else:
        missing = is_multiple | (_is_whole(steps / steps.min()).all() & (steps > 1.5 * steps.min()))
    missing |= multiples > 10
    return int(np.flatnonzero(missing)[0]) if missing.any() else None


def _is_whole(ratios: np.ndarray) -> np.ndarray:
    return np.abs(ratios - np.rint(ratios)) < 0.15


def _describe_steps(distances: np.ndarray) -> str:
    steps = np.diff(distances)
    if _is_even(distances):
        return "the slices do not lie on one straight line"
    return f"the slice spacing is uneven ({steps.min():.3g} to {steps.max():.3g} mm)"
