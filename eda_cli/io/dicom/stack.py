"""Sorting the frames of one series into stacks, by geometry and never by name."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise, permutations

import numpy as np

from eda_cli.geometry import LPS_TO_RAS
from eda_cli.io.dicom.frames import Frame
from eda_cli.io.dicom.instance import Instance, group_by
from eda_cli.io.dicom.volumes import Table, Unsortable, missing_volume, sort_into_volumes

_SAME_PLACE = 0.02
"""In millimetres, unless the voxels are so small that `_same_place` is less."""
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
    doubt: str | None = None
    """Why it seems incomplete, although what is there makes an image."""
    notes: tuple[str, ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        """(x, y, z) or (x, y, z, volume)."""
        rows, columns = self.frames[0].size
        return (columns, rows, len(self.frames) // self.volumes) + ((self.volumes,) if self.volumes > 1 else ())

    @property
    def by_volume(self) -> Table:
        """The frames of each volume."""
        slices = self.shape[2]
        return [self.frames[start : start + slices] for start in range(0, len(self.frames), slices)]

    @cached_property
    def by_instance(self) -> dict[Instance, list[int]]:
        """The indices in `frames` that each file holds."""
        return group_by(range(len(self.frames)), lambda index: self.frames[index].instance)


def stacks_of(frames: list[Frame]) -> Iterator[Stack]:
    """Echoes, time points and Dixon images share a stack. Orientations, matrices and kinds of image do not."""
    by_kind = group_by(frames, lambda frame: (frame.kind, frame.size, frame.unsuitable, frame.has_geometry))
    for alike in (space for kind in by_kind.values() for space in _by_frame_of_reference(kind)):
        if problem := next(filter(None, (frame.problem for frame in alike)), None):
            yield Stack(alike, problem=problem)
        elif not alike[0].has_geometry:
            yield _without_geometry(alike)
        else:
            for station in (station for parallel in _parallel_sets(alike) for station in _stations(parallel)):
                yield from _whole_or_by_acquisition(station)


def _by_frame_of_reference(frames: list[Frame]) -> list[list[Frame]]:
    """Some anonymisers give each file a UID of its own, which then says nothing."""
    spaces = list(group_by(frames, lambda frame: frame.instance.frame_of_reference).values())
    instances = {frame.instance for frame in frames}
    is_per_file = len(spaces) == len(instances) == len({instance.number for instance in instances})
    return [frames] if is_per_file or len(spaces) == len(frames) else spaces


def _without_geometry(frames: list[Frame]) -> Stack:
    lack, first = "no valid position, orientation or pixel size", frames[0]
    spacing = first.spacing if len(first.spacing) == 2 and min(first.spacing) > 0 else (1, 1)
    is_one_volume = first.note and all(frame.instance is first.instance for frame in frames)
    return Stack(
        frames,
        affine=LPS_TO_RAS @ np.diag([*spacing[::-1], first.thickness if is_one_volume else 1, 1]),
        no_affine=f"the image has {lack}",
        problem=None if len(frames) == 1 or is_one_volume else f"its slices have {lack}; export it again",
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


def _parallel_sets(frames: list[Frame]) -> list[list[Frame]]:
    """Orientations agree to a thousandth, and pixel sizes to a micron or, if they are tiny, half a percent."""
    unit = min(1, 5 * min(min(frame.spacing) for frame in frames))
    return _cluster(frames, lambda frame: (*frame.orientation, *(size / unit for size in frame.spacing)), 1e-3)


def _same_place(frame: Frame) -> float:
    return min(_SAME_PLACE, 0.1 * min(*frame.spacing, frame.thickness))


def _distances(frames: list[Frame]) -> np.ndarray:
    return np.array([frame.position for frame in frames]) @ frames[0].axes[2]


def _planes(frames: list[Frame]) -> Table:
    """The frames that lie in each plane, in order along the normal."""
    distances = _distances(frames)
    order = np.argsort(distances, kind="stable")
    starts = np.flatnonzero(np.diff(distances[order]) > _same_place(frames[0])) + 1
    return [[frames[index] for index in plane] for plane in np.split(order, starts)]


def _stations(frames: list[Frame]) -> list[list[Frame]]:
    """Frames that share a plane, but lie side by side in it, are not time points of each other."""
    tolerance = min(frames[0].spacing) / 2
    repeats = (plane for plane in _planes(frames) if len(plane) > 1)
    if all(np.ptp([frame.position for frame in plane], axis=0).max() <= tolerance for plane in repeats):
        return [frames]
    in_plane = frames[0].axes[:2] / tolerance
    return _cluster(frames, lambda frame: tuple((in_plane @ frame.position).round(2)), 1)


def _whole_or_by_acquisition(frames: list[Frame]) -> list[Stack]:
    """One series can hold several scans over ranges that meet or overlap, such as the phases of a CT."""
    whole = _assemble(_planes(frames))
    acquisitions = list(group_by(frames, lambda frame: frame.acquisition).values())
    if not (whole.problem or whole.no_affine) or len(acquisitions) == 1 or min(map(len, acquisitions)) < 2:
        return [whole]
    parts = [_assemble(_planes(acquisition)) for acquisition in acquisitions]
    if any(part.problem or part.no_affine or part.shape[2] == 1 for part in parts):
        return [whole]
    normal, same = frames[0].axes[2], _same_place(frames[0])
    parts.sort(key=lambda part: float(part.frames[0].position @ normal))
    ranges = np.array([[part.frames[0].position, part.frames[-1].position] for part in parts]) @ normal
    if not any(first[0] - same <= second[0] < first[1] - same for first, second in permutations(ranges, 2)):
        meet = (np.abs(ranges[1:, 0] - ranges[:-1, 1]) <= same).any()
        return [_end_to_end(parts) if meet and len({part.volumes for part in parts}) == 1 else whole]
    # A scan that shares an end with another may just be that one again, less some slices.
    share_an_end = any(np.diff(np.sort(ends)).min() <= same for ends in ranges.T)
    return [whole] if share_an_end and not _are_whole_phases(parts) else parts


def _end_to_end(parts: list[Stack]) -> Stack:
    """Acquisitions that follow each other, and both hold the slice where they meet."""
    planes = [list(plane) for part in parts for plane in zip(*part.by_volume, strict=True)]
    stack = _assemble(planes)
    return replace(stack, no_affine="two acquisitions both hold the slice where they meet")


def _are_whole_phases(parts: list[Stack]) -> bool:
    """Whether a CT's numbers run from 1 without a gap, and end in its longest scan, so that none can be missing."""
    frames = sorted((frame for part in parts for frame in part.frames), key=lambda frame: frame.instance.number)
    longest = max(len(part.frames) for part in parts)
    return (
        frames[0].instance.series.modality == "CT"
        and [frame.instance.number for frame in frames] == list(range(1, len(frames) + 1))
        and sum(before.acquisition != after.acquisition for before, after in pairwise(frames)) == len(parts) - 1
        and frames[-longest].acquisition == frames[-1].acquisition
    )


def _assemble(planes: Table) -> Stack:
    frames = [frame for plane in planes for frame in plane]
    if frames[0].instance.series.modality == "CT" and len({frame.states_scale for frame in frames}) > 1:
        return Stack(frames, problem="some slices have lost their rescale to HU; export the series again")
    try:
        volumes, is_in_order = sort_into_volumes(planes)
    except Unsortable as error:
        return Stack(frames, problem=str(error))
    first = volumes[0]
    points, distances = np.array([frame.position for frame in first]), _distances(first)
    is_even = _is_even(points)
    notes = [first[0].note] if first[0].note else []
    if not is_in_order:
        notes.append("the scanner's order of the volumes is lost; they are sorted by b-value, inversion or flip angle")
    times = {frame.content.time_point or 0 for frame in frames}
    if len(volumes) > 1 and len(times) > 1 and min(times) > 1:
        notes.append(f"the series starts at time point {min(times):g}")
    return Stack(
        frames=[frame for volume in volumes for frame in volume],
        volumes=len(volumes),
        affine=_affine(first[0], points),
        no_affine=None if is_even else _describe_steps(distances),
        problem=None if is_even else _spacing_problem(distances, first),
        doubt=missing_volume(volumes),
        notes=tuple(notes),
    )


def _spacing_problem(distances: np.ndarray, frames: list[Frame]) -> str | None:
    """Of two slices in one place, the second is left out, and the numbers are closed up."""
    is_new = np.r_[True, np.diff(distances) > _same_place(frames[0])]
    numbers = np.array([frame.number for frame in frames], float)
    numbers -= np.cumsum(~is_new) * np.sign(numbers[-1] - numbers[0])
    steps = np.diff(distances[is_new])
    if (gap := _find_gap(steps, numbers[is_new])) is None:
        return None
    return (
        f"slices are missing: there is a gap of {steps[gap]:.4g} mm after slice {gap + 1} of {len(frames)}, "
        f"where the smallest step is {steps.min():.4g} mm; copy the whole series again"
    )


def _affine(first: Frame, points: np.ndarray) -> np.ndarray:
    axes, affine = first.axes, np.eye(4)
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


def _find_gap(steps: np.ndarray, numbers: np.ndarray) -> int | None:
    """The index of a step in which slices are missing; None if the scanner itself chose these steps."""
    if len(steps) < 2:
        return None
    usual = float(np.sort(steps)[(len(steps) - 1) // 2])
    multiples = steps / usual
    is_multiple = _is_whole(multiples) & (multiples > 1.5)
    is_usual = np.abs(multiples - 1) < 0.15

    jumps = np.diff(numbers)  # NaN, for a slice without a number, fails both tests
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
