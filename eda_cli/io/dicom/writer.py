"""Writing an image as a derived series: one new file for each file of its source."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydicom.dataelem import DataElement
from pydicom.dataset import Dataset

from eda_cli.errors import EdaError
from eda_cli.image import Image
from eda_cli.io.dicom import derivation
from eda_cli.io.dicom.encoder import Elements, Encoder, copied_elements, encode, sequence_of_one
from eda_cli.io.dicom.frames import Frame
from eda_cli.io.dicom.instance import Instance, group_by
from eda_cli.io.dicom.reader import real_type, stack_of, to_real
from eda_cli.io.dicom.stack import Stack
from eda_cli.io.dicom.tags import tag_of
from eda_cli.io.guards import reading
from eda_cli.io.output import Output
from eda_cli.io.records import hash_arrays, output_files
from eda_cli.io.source import Header
from eda_cli.io.values import Scale, finite_range, fits, shift_int16

_STALE = [int(tag_of(keyword)) for keyword in derivation.STALE.split()]
_INHERITED = [int(tag_of(keyword)) for keyword in derivation.INHERITED.split()]

STORED_TYPES = ("int16", "uint16")


@dataclass(frozen=True)
class Storage:
    """The plan for writing: the source's own rescale wherever the values fit, so that unchanged ones are exact."""

    dtype: np.dtype
    scales: list[Scale]
    real_type: np.dtype
    padding: list[float | None]
    """For each slice, the one real value that marks padding, unless it is stored as zero like the background."""

    def stored(self, values: np.ndarray, index: int) -> np.ndarray:
        """The slice's real values as stored ones."""
        scale = self.scales[index]
        if values.dtype.kind in "iu" and scale.slope == 1 and scale.is_whole:
            return shift_int16(values, Scale(1, -scale.intercept)).view(self.dtype)
        stored = np.rint(scale.stored(values))
        if (padding := self.padding[index]) is not None:  # tissue that has come to equal it moves a step towards zero
            mark = np.rint(scale.stored(padding))
            stored[(stored == mark) & (values != np.float32(padding))] -= np.sign(mark)
        return stored.astype(self.dtype)

    def read_back(self, values: np.ndarray, index: int) -> np.ndarray:
        """The real values that a reader will get."""
        scale = self.scales[index]
        if values.dtype == self.real_type == np.int16 and scale.slope == 1:
            return values
        return to_real(self.stored(values, index), scale, self.real_type)


def write(image: Image, output: Output) -> None:
    """Stages the image's files, and seals their record."""
    assert isinstance(image.header, Header)
    stack = stack_of(image.header.source)
    if not output.is_result or image.voxels.shape != stack.shape:
        raise EdaError(f"cannot write {output.destination}: a field or a mask is no scan; choose a name like .nii.gz")
    volumes = image.voxels.T if image.voxels.ndim == 4 else [image.voxels.T]
    slices = [values for volume in volumes for values in volume]
    plan = _plan_storage(slices, stack.frames, output.dtype, output.destination)
    record = output.seal(hash_arrays(plan.read_back(values, index) for index, values in enumerate(slices)))

    files = output_files(output.destination, len(stack.by_instance))
    contents = _contents(
        stack, slices, plan, derivation.Derivation.of(stack.frames[0].instance, output.description, record)
    )
    output.write_all(zip(files, contents, strict=True))


def _contents(stack: Stack, slices: list[np.ndarray], plan: Storage, origin: derivation.Derivation) -> Iterator[bytes]:
    series = _SeriesEncoder(origin, plan.dtype)
    for instance, indices in stack.by_instance.items():
        frames = dict(sorted({stack.frames[i].index: (stack.frames[i], plan.scales[i]) for i in indices}.items()))
        places = {index: place for place, index in enumerate(frames)}
        pixels = np.zeros((len(frames), *instance.shape[1:]), plan.dtype.newbyteorder("<"))
        for index in indices:
            frame_index, rows, columns = stack.frames[index].region
            pixels[places[frame_index], rows, columns] = plan.stored(slices[index], index)
        with reading(instance.path):
            content = series.file(instance, frames, pixels)
        yield content


class _SeriesEncoder:
    """Builds the files of one derived series, and keeps what they have in common."""

    def __init__(self, origin: derivation.Derivation, dtype: np.dtype) -> None:
        self._origin, self._dtype = origin, dtype
        self._encoder = Encoder()
        self._common: dict[tuple[object, ...], tuple[Elements, Elements]] = {}
        self._references: dict[str, Elements] = {}

    def file(self, instance: Instance, frames: dict[int, tuple[Frame, Scale]], pixels: np.ndarray) -> bytes:
        frame, scale = next(iter(frames.values()))
        dataset = elements = None
        if instance.layout is not None and not derivation.changes_meaning(frame, scale, self._dtype):
            elements = copied_elements(instance.header_bytes(), instance.layout)
        if elements is None:
            dataset = self._adjusted(instance.read_attributes(), frames)
            elements = self._encoder.elements(dataset)
        for tag in _STALE:
            elements.pop(tag, None)
        blanks, changes = self._series_elements(dataset, elements, frame, scale)
        elements = blanks | elements | changes
        sop_uid = derivation.new_uid()
        elements |= _uid_element("SOPInstanceUID", sop_uid) | self._reference(instance)
        return self._encoder.file(elements, derivation.sop_class(instance), sop_uid, pixels)

    def _adjusted(self, dataset: Dataset, frames: dict[int, tuple[Frame, Scale]]) -> Dataset:
        frame, scale = next(iter(frames.values()))
        if "PerFrameFunctionalGroupsSequence" in dataset:
            derivation.derive_enhanced(dataset, frames, self._dtype, self._origin.explanation)
        elif derivation.changes_meaning(frame, scale, self._dtype):
            derivation.drop_value_mappings(dataset)
            if scale != frame.scale:
                derivation.set_rescale(dataset, scale, frame.instance.series.modality)
        return dataset

    def _series_elements(
        self, dataset: Dataset | None, elements: Elements, frame: Frame, scale: Scale
    ) -> tuple[Elements, Elements]:
        """What stands in for lost attributes, and what replaces the source's."""
        instance = frame.instance
        padding = instance.padding and (instance.padding, frame.scale, scale)
        key = (*map(elements.get, _INHERITED), instance.sop_class, instance.syntax, padding)
        if key not in self._common:
            source = dataset or instance.read_attributes()
            changes = derivation.series_attributes(source, instance, self._origin)
            changes.update(derivation.pixel_attributes(frame, scale, self._dtype))
            self._common[key] = Encoder().elements(derivation.blanks(source, instance)), Encoder().elements(changes)
        return self._common[key]

    def _reference(self, instance: Instance) -> Elements:
        if not instance.sop_uid:
            return {}
        if instance.sop_class not in self._references:
            self._references[instance.sop_class] = Encoder().elements(derivation.source_image(instance))
        item = self._references[instance.sop_class] | _uid_element("ReferencedSOPInstanceUID", instance.sop_uid)
        tag = tag_of("SourceImageSequence")
        return {int(tag): sequence_of_one(tag, item)}


def _uid_element(keyword: str, value: str) -> Elements:
    return {int(tag_of(keyword)): encode(DataElement(tag_of(keyword), "UI", value))}


def _plan_storage(
    slices: Sequence[np.ndarray], frames: Sequence[Frame], dtype: str | None, destination: Path
) -> Storage:
    ranges = np.array([finite_range(values, destination) for values in slices])
    needed = {}
    for scale, members in group_by(range(len(frames)), lambda index: frames[index].scale).items():
        padding = {value for index in members for value in frames[index].instance.padding}
        ends = [*np.rint(scale.stored(np.array([ranges[members].min(), ranges[members].max()]))), *padding]
        needed[scale] = (min(ends), max(ends))
    stored_type = np.dtype(dtype or _best_type(frames[0].instance.is_signed, list(needed.values())))
    fitted = {scale: _fitted(scale, low, high, stored_type) for scale, (low, high) in needed.items()}
    scales = [fitted[frame.scale] for frame in frames]
    stored_ranges = [np.rint(scale.stored(ends)).tolist() for scale, ends in zip(scales, ranges, strict=True)]
    marks = [_padding_mark(frame) for frame in frames]
    return Storage(stored_type, scales, real_type(stored_type, scales, stored_ranges), marks)


def _padding_mark(frame: Frame) -> float | None:
    padding = frame.instance.padding
    return float(frame.scale.real(padding[0])) if len(padding) == 1 and padding[0] else None


def _best_type(is_signed: bool, ranges: list[tuple[float, float]]) -> str:
    own, other = STORED_TYPES if is_signed else STORED_TYPES[::-1]
    low, high = np.min(ranges), np.max(ranges)
    if fits(low, high, own):
        return own
    return other if fits(low, high, other) else "uint16" if low >= 0 else "int16"


def _fitted(scale: Scale, low: float, high: float, dtype: np.dtype) -> Scale:
    """A scale that holds the stored range [low, high]: moved by whole steps if that is enough, else coarser too."""
    if fits(low, high, dtype):
        return scale
    limits = np.iinfo(dtype)
    low = min(low, 0)  # zero stays a value that can be stored
    if low == 0 and scale.intercept == 0:
        factor, shift = math.ceil(high / limits.max), 0
    else:
        factor = math.ceil((high - low + 2) / (limits.max - limits.min))
        shift = (math.floor(low / factor) - limits.min) * factor
    slope, intercept = scale.slope * factor, scale.intercept + shift * scale.slope
    return Scale(float(derivation.decimal_string(slope)), float(derivation.decimal_string(intercept)))
