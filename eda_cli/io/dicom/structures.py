"""An RT Structure Set or a Segmentation as a mask on a scan's grid. Points are in LPS millimetres."""

import math
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
from pydicom import uid
from pydicom.dataset import Dataset

from eda_cli.errors import EdaError
from eda_cli.image import MASK_CUTOFF, Image
from eda_cli.io.dicom import tags
from eda_cli.io.dicom.drawings import Drawing, Grid, Layer, distinct, drawn_on, enclosed, normal_of
from eda_cli.io.dicom.frames import Frame, frames_of
from eda_cli.io.dicom.instance import PIXEL_DATA, instance_of, read_header, sop_class_of
from eda_cli.io.dicom.reader import decode
from eda_cli.io.dicom.stack import Stack
from eda_cli.io.formats import PHOTO_FORMATS
from eda_cli.io.guards import check_room, damaged, reading
from eda_cli.io.source import Header, Source

_CLASSES = (uid.RTStructureSetStorage, uid.SegmentationStorage, "1.2.840.10008.5.1.4.1.1.66.7")  # the last: label map
_FARTHEST = 1e5


def structure_file(path: Path, sources: list[Source]) -> Path | None:
    """The structure set or segmentation among the DICOM `sources` at `path`, if there is one."""
    files = {file for each in sources if each.modality not in ("CT", "MR") or path.is_file() for file in each.files}
    found = sorted(filter(_holds_structures, files))
    if len(found) > 1:
        names = ", ".join(str(file.relative_to(path if path.is_dir() else path.parent)) for file in found)
        raise EdaError(f"{path} holds {len(found)} structure sets or segmentations ({names}); name one file")
    return found[0] if found else None


def _holds_structures(file: Path) -> bool:
    with reading(file):
        return sop_class_of(read_header(file)) in _CLASSES


@dataclass(frozen=True)
class Structures:
    """The structures in one file, and those that the user chose."""

    path: Path
    dataset: Dataset
    names: dict[int, str]
    """By number."""
    chosen: list[int]

    @classmethod
    def read(cls, path: Path, roi: str | None) -> "Structures":
        """`roi` is a name or a number. A backslash, which no DICOM name can hold, separates several."""
        with reading(path):
            dataset = read_header(path)
            if sop_class_of(dataset) == uid.RTStructureSetStorage:
                named = [(each.ROINumber, each.get("ROIName")) for each in dataset.get("StructureSetROISequence", ())]
            else:
                background = dataset.get("PixelPaddingValue", 0) if _is_label_map(dataset) else None
                segments = (each for each in dataset.get("SegmentSequence", ()) if each.SegmentNumber != background)
                named = [(each.SegmentNumber, each.get("SegmentLabel")) for each in segments]
            names = {int(number): str(name or "").strip() for number, name in named}
        if not names or len(names) < len(named):
            raise damaged(path, "two structures share a number" if names else "it lists no structure")
        if roi is None and len(names) > 1:
            raise EdaError(f"{path} holds {len(names)} structures; pick with --roi: {_listed(names)}")
        chosen = names if roi is None else {_number_of(name.strip(), names, path) for name in roi.split("\\")}
        return cls(path, dataset, names, sorted(chosen))

    def mask_on(self, scan: Image) -> np.ndarray:
        """The chosen structures together, as a boolean mask on the 3-D grid of `scan`."""
        frames = _frames_of_scan(scan, self.path)
        grid, mask = Grid(scan, frames), np.zeros(scan.voxels.shape[:3], bool, order="F")
        read = _read_contours if sop_class_of(self.dataset) == uid.RTStructureSetStorage else _read_segment
        for number in self.chosen:
            label = f"the structure {self.names[number]!r} in {self.path}"
            with reading(self.path):
                self._check_same_space(number, frames, label)
                drawing, was_drawn_on_it = read(self, number, grid, label), self._was_drawn_on(frames, grid)
            marked = drawn_on(drawing, grid, was_drawn_on_it)
            if not marked.any():
                raise EdaError(f"{label} lies outside the scan; give the scan on which it was drawn")
            mask |= marked
        return mask

    def _check_same_space(self, number: int, frames: Sequence[Frame], label: str) -> None:
        rois = [roi for roi in self.dataset.get("StructureSetROISequence", ()) if number == roi.ROINumber]
        holders = (self.dataset, *self.dataset.get("ReferencedFrameOfReferenceSequence", ()))
        own = {tags.text(roi, "ReferencedFrameOfReferenceUID") for roi in rois} - {""}
        own = own or {tags.text(holder, "FrameOfReferenceUID") for holder in holders} - {""}
        scan = {frame.instance.frame_of_reference for frame in frames} - {""}
        patients = {tags.text(self.dataset, "PatientID"), *(frame.instance.series.patient[0] for frame in frames)}
        remedy = "give the scan on which it was drawn, or register it and export it again"
        if own and scan and not own & scan:
            raise EdaError(f"{label} is in another frame of reference than the scan; {remedy}")
        if not own & scan and len(patients - {""}) > 1:
            raise EdaError(f"{label} has another patient ID than the scan; {remedy}")

    def _was_drawn_on(self, frames: Sequence[Frame], grid: Grid) -> bool:
        """By the series that the file refers to. After conversion or anonymising, only its length is left to tell."""
        series = [*self.dataset.get("ReferencedSeriesSequence", ())]
        for space in self.dataset.get("ReferencedFrameOfReferenceSequence", ()):
            for study in space.get("RTReferencedStudySequence", ()):
                series += study.get("RTReferencedSeriesSequence", ())
        return any(
            (frames and tags.text(each, "SeriesInstanceUID") == frames[0].instance.series.uid != "")
            or len(each.get("ContourImageSequence") or each.get("ReferencedInstanceSequence", ())) == grid.shape[2]
            for each in series
        )


def _number_of(wanted: str, names: dict[int, str], path: Path) -> int:
    found = (
        {number: name for number, name in names.items() if name == wanted}
        or {number: name for number, name in names.items() if _folded(name) == _folded(wanted)}
        or {number: name for number, name in names.items() if str(number) == wanted}
    )
    if not found:
        raise EdaError(f"{path} has no structure {wanted!r}; pick with --roi: {_listed(names)}")
    if len(found) > 1:
        raise EdaError(f"{path} has {len(found)} structures named {wanted!r}; give --roi a number: {_listed(found)}")
    return min(found)


def _listed(names: dict[int, str]) -> str:
    return ", ".join(f"{name!r} ({number})" for number, name in names.items())


def _folded(name: str) -> list[str]:
    return unicodedata.normalize("NFKC", name).casefold().split()


def _frames_of_scan(scan: Image, path: Path) -> Sequence[Frame]:
    """Empty unless the scan is DICOM."""
    if not isinstance(scan.header, Header):
        return []
    source = scan.header.source
    frames = source.stack.frames if isinstance(source.stack, Stack) else []
    if source.format in PHOTO_FORMATS or not scan.header.is_placed or not all(frame.has_geometry for frame in frames):
        raise EdaError(f"the scan has no position in the patient, so {path} cannot be placed on it; give a mask image")
    return frames


def _read_contours(file: Structures, number: int, grid: Grid, label: str) -> Drawing:
    contours = _contours_by_structure(file)
    own = contours.get(number, [])
    closed = [_points_of(each, file.path) for each in own if _is_closed(each)]
    is_xor = any(tags.text(each, "ContourGeometricType") == "CLOSEDPLANAR_XOR" for each in own)
    if not closed:
        cause = "has only points or open lines, which enclose nothing" if own else "is empty"
        raise EdaError(f"{label} {cause}; outline it, or pick another with --roi")
    steps = _steps_for(closed, grid, label)
    inverse, normal = np.linalg.inv(steps), normal_of(steps[:2])
    heights = np.array([(points @ normal).mean() for points in closed])
    levels = distinct(heights, grid.tolerance)
    plane_of = np.searchsorted(levels, heights, side="right") - 1
    box = np.array(list(product(*((-1, size) for size in grid.shape)))) @ grid.steps @ inverse[:, :2]
    layers = []
    for plane in range(len(levels)):
        outlines = [(closed[index] - grid.origin) @ inverse for index in np.flatnonzero(plane_of == plane)]
        joined = np.concatenate(outlines)
        start = np.floor(np.clip(joined[:, :2].min(axis=0), box.min(axis=0), box.max(axis=0)))
        end = np.ceil(np.clip(joined[:, :2].max(axis=0), box.min(axis=0), box.max(axis=0))) + 1
        pixels = enclosed([each[:, :2] - start for each in outlines], tuple((end - start).astype(int)), is_xor)
        layers.append(Layer(pixels, grid.origin + np.r_[start, joined[:, 2].mean()] @ steps, steps[:2]))
    planes = [layer.origin for layer in layers]
    for others in (items for other, items in contours.items() if other != number):
        firsts = [_points_of(each, file.path, 1)[0] for each in others if _is_closed(each)]
        is_shared = np.abs(np.reshape(firsts, (-1, 3)) @ normal - levels[:, None]) <= grid.tolerance
        if firsts and 2 * is_shared.any(axis=1).sum() > min(len(levels), len(firsts)):  # drawn on the same slices
            planes += firsts
    return Drawing(
        layers, np.array(planes), lines=[_points_of(each, file.path) for each in own if not _is_closed(each)]
    )


def _is_closed(contour: Dataset) -> bool:
    return not tags.text(contour, "ContourGeometricType").startswith(("POINT", "OPEN"))


def _contours_by_structure(file: Structures) -> dict[int, list[Dataset]]:
    listing = file.dataset.get_item("ROIContourSequence")
    if listing is None:
        raise damaged(file.path, "it has no contours")
    if isinstance(listing.value, bytes):  # pydicom would parse whatever part of it is there
        check_room(file.path, getattr(listing, "length", 0), len(listing.value))
    contours: dict[int, list[Dataset]] = {}
    for roi in file.dataset.ROIContourSequence:
        drawn = [each for each in roi.get("ContourSequence") or () if getattr(each.get_item("ContourData"), "value", 0)]
        contours.setdefault(int(roi.ReferencedROINumber), []).extend(drawn)
    return contours


def _points_of(contour: Dataset, path: Path, most: int | None = None) -> np.ndarray:
    """From the bytes: that is far quicker, and a contour above 64 kB has lost its VR."""
    words = contour.get_item("ContourData").value.rstrip(b"\0 ").split(b"\\", 3 * most if most else -1)
    values = np.array(words[: most and 3 * most], float)
    if values.size % 3 or not (np.abs(values) < _FARTHEST).all():
        raise damaged(path, "a contour is not a list of points in the patient")
    return values.reshape(-1, 3)


def _steps_for(outlines: list[np.ndarray], grid: Grid, label: str) -> np.ndarray:
    """Two steps in the contours' planes and one across, as rows: the scan's own where they fit, or else finer ones."""

    def are_flat(normal: np.ndarray) -> bool:
        return all(np.ptp(points @ normal) <= grid.tolerance for points in outlines)

    for axis in (2, 1, 0):
        if are_flat(grid.normals[axis]):
            return np.roll(grid.steps, 2 - axis, axis=0)
    centred = np.concatenate([points - points.mean(axis=0) for points in outlines])
    directions = np.linalg.eigh(centred.T @ centred).eigenvectors.T[::-1]
    if not are_flat(directions[2]):
        raise EdaError(f"the contours of {label} do not lie in parallel planes; export it as a segmentation")
    return directions * np.linalg.norm(grid.steps, axis=1).min() / 3


def _is_label_map(dataset: Dataset) -> bool:
    return tags.text(dataset, "SegmentationType") == "LABELMAP"


def _read_segment(file: Structures, number: int, grid: Grid, label: str) -> Drawing:
    dataset = file.dataset
    vendor = tags.Vendor(dataset, "")
    frames = frames_of(dataset, instance_of(dataset, file.path, vendor), vendor)
    items = dataset.get("PerFrameFunctionalGroupsSequence")
    if not items or not all(frame.has_geometry for frame in frames):
        raise EdaError(f"{label} has no position in the patient; export it from the scan on which it was drawn")
    if "ConcatenationUID" in dataset:
        raise EdaError(f"{file.path} is one part of a segmentation; export it as a single file")
    normal = frames[0].axes[2]
    if any(abs(frame.axes[2] @ normal) < 1 - 1e-4 for frame in frames):
        raise EdaError(f"the frames of {file.path} do not lie in parallel planes; export it again")
    groups = [tags.Groups(dataset, item) for item in items]
    owners = [tags.hint(each["SegmentIdentificationSequence"], "ReferencedSegmentNumber") for each in groups]
    is_all = _is_label_map(dataset) or len(file.names) == 1
    if not is_all and None in owners:
        raise damaged(file.path, "a frame names no segment")
    chosen = [frame for frame, owner in zip(frames, owners, strict=True) if is_all or owner == number]
    chosen.sort(key=lambda frame: float(frame.position @ normal))
    layers = [
        _cropped(Layer(pixels, np.array(frame.position), frame.axes[1::-1] * np.array(frame.spacing)[:, None]))
        for frame, pixels in zip(chosen, _marked_in(chosen, dataset, number) if chosen else (), strict=True)
        if pixels.any()
    ]
    if not layers:
        raise EdaError(f"{label} is empty; draw it, or pick another with --roi")
    measures = groups[0]["PixelMeasuresSequence"]
    thickness = tags.hint(measures, "SpacingBetweenSlices") or tags.hint(measures, "SliceThickness") or 0
    return Drawing(layers, np.array([frame.position for frame in frames]), abs(thickness))


def _marked_in(frames: list[Frame], dataset: Dataset, number: int) -> Iterator[np.ndarray]:
    """The (row, column) mask of one segment in each of these frames."""
    instance, size = frames[0].instance, math.prod(frames[0].size)
    if tags.hint(dataset, "BitsAllocated") == 1 and not instance.syntax.is_encapsulated:
        data, padded = np.frombuffer(dataset[PIXEL_DATA].value, np.uint8), -(-size // 8)
        # Frames follow each other bit by bit, but some writers start each on a new byte.
        packed = -(-instance.shape[0] * size // 8)
        stride = 8 * padded if len(data) > packed + packed % 2 and len(data) >= instance.shape[0] * padded else size
        for byte, bit in (divmod(frame.index * stride, 8) for frame in frames):
            bits = np.unpackbits(data[byte : byte + padded + 1], bitorder="little")
            yield bits[bit : bit + size].reshape(frames[0].size) > 0
        return
    values = decode(instance)[[frame.index for frame in frames]]
    if tags.text(dataset, "SegmentationType") != "FRACTIONAL":
        yield from values == number if _is_label_map(dataset) else values > 0
    elif tags.text(dataset, "SegmentationFractionalType") == "OCCUPANCY":
        from scipy import ndimage

        # A wire fills less than half of any voxel, so each part is cut at half of its own peak.
        parts, count = ndimage.label(values, np.ones((3, 3, 3)))
        peaks = np.zeros(count + 1, values.dtype)
        np.maximum.at(peaks, parts[values > 0], values[values > 0])
        yield from (each > MASK_CUTOFF * peaks[part] for each, part in zip(values, parts, strict=True))
    else:
        yield from values > MASK_CUTOFF * (tags.hint(dataset, "MaximumFractionalValue") or 255)


def _cropped(layer: Layer) -> Layer:
    rows, columns = (np.flatnonzero(layer.pixels.any(axis=axis)) for axis in (1, 0))
    pixels = layer.pixels[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1].copy()
    return Layer(pixels, layer.origin + (rows[0], columns[0]) @ layer.axes, layer.axes)
