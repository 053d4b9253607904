"""From outlines and pixels in planes to a mask on a scan's grid. Points are in LPS millimetres."""

import math
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from eda_cli.geometry import LPS_TO_RAS
from eda_cli.image import Image
from eda_cli.io.dicom.frames import Frame

_THICKEST_SLICE = 10.5
"""In millimetres. Contours that lie further apart were not drawn on neighbouring slices."""
_ON_PATH = 0.02
"""In pixels. DICOM counts a contour's own path as inside, and many programs lead it through pixel centres."""
_HALF = 0.501
"""For rounding, so that noise does not decide between two voxels."""


class Layer(NamedTuple):
    """A structure's pixels in one plane."""

    pixels: np.ndarray
    origin: np.ndarray
    axes: np.ndarray
    """The step along each axis of `pixels`, as rows."""


class Drawing(NamedTuple):
    """A structure, in the parallel planes where it was drawn."""

    layers: list[Layer]
    planes: np.ndarray
    """A point in each plane that the file shows to be a slice, whichever structure lies in it."""
    thickness: float = 0
    """Zero where the file does not say."""
    lines: Sequence[np.ndarray] = ()


class Grid:
    """Where a scan's voxels lie. DICOM slices keep their own positions, which may be uneven."""

    def __init__(self, scan: Image, frames: Sequence[Frame]) -> None:
        self.shape, (*steps, self.origin) = scan.voxels.shape[:3], (LPS_TO_RAS @ scan.affine)[:3].T
        self.steps, numbers = np.array(steps), np.arange(self.shape[2])
        even = self.origin + numbers[:, None] * steps[2]
        self.corners = np.array([frame.position for frame in frames[: len(numbers)]]) if frames else even
        self._inverse = np.linalg.inv(self.steps)
        self.normals = self._inverse.T / np.linalg.norm(self._inverse, axis=0)[:, None]
        self.tolerance = min(0.2, min(scan.spacing) / 4)
        """In millimetres: what rounding does to a position."""
        inner = (self.corners - self.origin) @ self._inverse
        self._slices = np.r_[[[0, 0, -1e9]], inner, [[0, 0, 1e9]]].T
        self._numbers = np.r_[-1e9, numbers, 1e9]
        self._finest = min((gap for gap in np.diff(inner[:, 2]) if gap > 0.05), default=1)

    def index(self, points: np.ndarray) -> np.ndarray:
        """The fractional voxel index of each point."""
        x, y, z = ((points - self.origin) @ self._inverse).T
        shift_x, shift_y, number = (np.interp(z, self._slices[2], each) for each in (*self._slices[:2], self._numbers))
        return np.stack([x - shift_x, y - shift_y, number], axis=1)

    def depth(self, normal: np.ndarray) -> float:
        """How thick the thinnest voxel is in this direction."""
        return float(1 / np.linalg.norm(normal @ self._inverse / (1, 1, self._finest)))

    def slices_at(self, points: np.ndarray, normal: np.ndarray) -> np.ndarray | None:
        """The numbers of its slices, along any axis, if they are the planes through these points."""
        axis = np.abs(self.normals @ normal).argmax()
        places = self.index(points)[:, axis]
        is_aligned = abs(self.normals[axis] @ normal) > 1 - 1e-5 and np.abs(places - places.round()).max() < 0.1
        return np.unique(places.round()) if is_aligned else None


def enclosed(outlines: list[np.ndarray], shape: tuple[int, ...], is_xor: bool) -> np.ndarray:
    """The pixels of one plane. An outline inside another is a hole; those that only overlap add up, unless `is_xor`."""
    inside, on_path = np.zeros(shape, bool), np.zeros(shape, bool)
    unique = {np.unique(points, axis=0).tobytes(): points for points in outlines}  # a copy would undo its original
    paths = []
    for points in sorted(unique.values(), key=lambda points: -np.ptp(points, axis=0).sum()):
        ends = np.roll(points, -1, axis=0)
        samples, edge = _along(points, ends)
        centres, step = samples.round(), (ends - points)[edge]
        share = ((centres - points[edge]) * step).sum(axis=1) / np.maximum((step**2).sum(axis=1), 1e-12)
        away = np.linalg.norm(points[edge] + share.clip(0, 1)[:, None] * step - centres, axis=1)
        on_path[_within(centres[away <= _ON_PATH], shape)[0]] = True
        filled = _filled(points, ends, shape)
        is_nested = not (filled & ~inside & ~on_path).any()
        inside = inside ^ filled if is_xor or is_nested else inside | filled
        paths.append(samples)
    inside |= on_path
    inside[_missed(inside, np.concatenate(paths))] = True
    return inside


def _filled(starts: np.ndarray, ends: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The pixel centres with an odd number of edges before them in their row."""
    first, last = np.sort(np.ceil([starts[:, 0], ends[:, 0]]).clip(0, shape[0]).astype(int), axis=0)
    edge, count = _counted(last - first)
    rows, start, step = first[edge] + count, starts[edge], (ends - starts)[edge]
    columns = np.ceil(start[:, 1] + (rows - start[:, 0]) * step[:, 1] / step[:, 0]).clip(0, shape[1]).astype(int)
    crossings = np.zeros((shape[0], shape[1] + 1), bool)
    np.logical_xor.at(crossings, (rows, columns), True)
    return np.logical_xor.accumulate(crossings, axis=1)[:, :-1]


def _along(starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Points at most half a pixel apart on these edges, and the edge of each."""
    parts = np.ceil(2 * np.linalg.norm(ends - starts, axis=1)).astype(int).clip(min=1)
    edge, count = _counted(parts + 1)
    return starts[edge] + (count / parts[edge])[:, None] * (ends - starts)[edge], edge


def _counted(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each index as often as its count says, and 0, 1, ... within each."""
    index = np.repeat(np.arange(len(counts)), counts)
    return index, np.arange(len(index)) - (counts.cumsum() - counts)[index]


def drawn_on(drawing: Drawing, grid: Grid, was_drawn_on_it: bool) -> np.ndarray:
    """The voxels whose centres lie in the structure, and the nearest ones wherever it slips between the centres."""
    normal = normal_of(drawing.layers[0].axes)
    levels, depth = distinct(drawing.planes @ normal, grid.tolerance), grid.depth(normal)
    slices = grid.slices_at(drawing.planes, normal)
    if slices is not None and (was_drawn_on_it or 1 in np.diff(slices)):
        reach = np.full(len(levels) + 1, depth / 2)
    else:
        reach = _steps_between(np.diff(levels), drawing.thickness, depth, slices is not None) / 2
    mask, slabs = np.zeros(grid.shape, bool, order="F"), []
    for layer in drawing.layers:
        plane = np.abs(levels - (level := layer.origin @ normal)).argmin()
        # The nudge sends all the slices that lie just between two planes the same way.
        low, high = levels[plane] - level + (-reach[plane], reach[plane + 1]) + grid.tolerance / 10
        _mark_centres(mask, grid, layer, normal, low, high)
        count = math.ceil((high - low) / depth - 0.1)
        slabs.append(low + (np.arange(count) + 0.5) * (high - low) / count if count > 1 else [0])
    missed = []
    for layer, heights in zip(drawing.layers, slabs, strict=True):
        points = _samples_of(layer, float(np.linalg.norm(grid.steps, axis=1).min()))
        missed += [_missed(mask, grid.index(points + height * normal)) for height in heights]
    for line in map(grid.index, drawing.lines):
        missed.append(_within(np.floor(_along(line, np.r_[line[1:], line[-1:]])[0] + _HALF), grid.shape)[0])
    for voxels in missed:
        mask[voxels] = True
    return mask


def _samples_of(layer: Layer, voxel_size: float) -> np.ndarray:
    """Every point of its rim, and enough of the others to meet each voxel."""
    strides = np.maximum(0.7 * voxel_size // np.linalg.norm(layer.axes, axis=1), 1).astype(int)
    padded = np.pad(layer.pixels, 1)
    is_spare = padded[:-2, 1:-1] & padded[2:, 1:-1] & padded[1:-1, :-2] & padded[1:-1, 2:]
    is_spare[:: strides[0], :: strides[1]] = False
    return layer.origin + np.argwhere(layer.pixels & ~is_spare) @ layer.axes


def _steps_between(gaps: np.ndarray, stated: float, depth: float, is_aligned: bool) -> np.ndarray:
    """The slice step before, between and after a drawing's planes. A wider gap is one where nothing was drawn."""
    smallest = gaps.min(initial=np.inf)
    is_like_next = np.abs(np.diff(gaps)) < 0.05 * gaps[1:]
    is_regular = (np.r_[False, is_like_next] | np.r_[is_like_next, False])[: len(gaps)] & (gaps <= _THICKEST_SLICE)
    if stated:
        usual, is_regular = smallest if smallest < 1.9 * stated else stated, np.zeros_like(is_regular)
    else:  # one gap proves little: two seeds a few slices apart are not one thick structure
        usual = smallest if is_regular.any() or (not is_aligned and smallest <= _THICKEST_SLICE / 2) else depth
    return np.r_[usual, np.where(is_regular | (gaps < 1.5 * usual), gaps, usual), usual]


def _mark_centres(mask: np.ndarray, grid: Grid, layer: Layer, normal: np.ndarray, low: float, high: float) -> None:
    """Marks the voxel centres that lie from `low` to `high` millimetres above a pixel of the layer."""
    steps = np.r_[layer.axes, [normal]]
    ends = product(*((-0.5, size - 0.5) for size in layer.pixels.shape), (low, high))
    box, inverse = grid.index(layer.origin + np.array(list(ends)) @ steps), np.linalg.inv(steps)
    start, end = (np.clip(np.floor(each), 0, grid.shape).astype(int) for each in (box.min(0), box.max(0) + 1))
    x, y, z = map(np.arange, start, end)
    offsets = (np.outer(x, grid.steps[0]), np.outer(y, grid.steps[1]), grid.corners[z] - layer.origin)
    along_x, along_y, along_z = (offset @ inverse for offset in offsets)
    heights = along_x[:, None, 2] + along_y[None, :, 2]
    for number, corner in zip(z, along_z, strict=True):
        i, j = np.nonzero((low - corner[2] <= heights) & (heights < high - corner[2]))
        places = np.stack([along_x[i, axis] + along_y[j, axis] + corner[axis] for axis in (0, 1)], axis=1)
        pixels, is_within = _within(np.floor(places + _HALF), layer.pixels.shape)
        hits = np.flatnonzero(is_within)[layer.pixels[pixels]]
        mask[x[i[hits]], y[j[hits]], number] = True


def _missed(mask: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, ...]:
    """The nearest index to each fractional one that has no marked centre around it."""
    nearest, is_within = _within(np.floor(places + _HALF), mask.shape)
    unmarked = np.flatnonzero(~mask[nearest])
    places, last = places[np.flatnonzero(is_within)[unmarked]], np.subtract(mask.shape, 1)
    below, above = (each.clip(0, last).astype(int).T for each in (np.floor(places + 0.1), np.ceil(places - 0.1)))
    is_covered = np.any([mask[corner] for corner in product(*zip(below, above, strict=True))], axis=0)
    return tuple(index[unmarked[~is_covered]] for index in nearest)


def _within(indices: np.ndarray, shape: tuple[int, ...]) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
    """The rows of whole `indices` that lie in `shape`, ready to index with, and which rows those are."""
    is_within = np.all([(column >= 0) & (column < size) for column, size in zip(indices.T, shape, strict=True)], axis=0)
    return tuple(column[is_within].astype(int) for column in indices.T), is_within


def normal_of(axes: np.ndarray) -> np.ndarray:
    """The unit vector across two axes, given as rows."""
    normal = np.cross(*axes)
    return normal / np.linalg.norm(normal)


def distinct(heights: np.ndarray, tolerance: float) -> np.ndarray:
    """In order, the lowest of each cluster."""
    ordered = np.sort(heights)
    return ordered[np.r_[True, np.diff(ordered) > tolerance]]
