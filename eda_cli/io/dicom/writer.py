"""Writing an image as a derived series: one new file for each file of its source."""

from collections.abc import Iterator

import numpy as np
from pydicom.dataelem import DataElement
from pydicom.dataset import Dataset

from eda_cli.errors import EdaError
from eda_cli.image import Image
from eda_cli.io.dicom import derivation, enhanced, pixel_tags, storage
from eda_cli.io.dicom.encode import Elements, Encoder, copied_elements, encode, sequence_of_one
from eda_cli.io.dicom.frames import Frame
from eda_cli.io.dicom.instance import Instance
from eda_cli.io.dicom.stack import Stack
from eda_cli.io.dicom.tags import tag_of
from eda_cli.io.guards import reading
from eda_cli.io.hashing import hash_arrays
from eda_cli.io.output import Output
from eda_cli.io.sidecar import output_files
from eda_cli.io.values import Scale

_STALE = [int(tag_of(keyword)) for keyword in derivation.STALE.split()]
_INHERITED = [int(tag_of(keyword)) for keyword in derivation.INHERITED.split()]


def write(image: Image, output: Output) -> None:
    stack: Stack = image.header.source.stack
    if not output.is_result or image.voxels.shape != stack.shape:
        raise EdaError(f"cannot write {output.destination}: a field or a mask is no scan; choose a name like .nii.gz")
    volumes = image.voxels.T if image.voxels.ndim == 4 else [image.voxels.T]
    slices = [values for volume in volumes for values in volume]
    plan = storage.plan(slices, stack.frames, output.dtype, output.destination)
    record = output.seal(hash_arrays(plan.read_back(values, index) for index, values in enumerate(slices)))

    files = output_files(output.destination, len(stack.by_instance))
    contents = _contents(stack, slices, plan, derivation.Derivation(output.description, record))
    output.write_all(zip(files, contents, strict=True))


def _contents(
    stack: Stack, slices: list[np.ndarray], plan: storage.Storage, origin: derivation.Derivation
) -> Iterator[bytes]:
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
        self._common: dict[tuple[object, ...], Elements] = {}
        self._references: dict[str, Elements] = {}

    def file(self, instance: Instance, frames: dict[int, tuple[Frame, Scale]], pixels: np.ndarray) -> bytes:
        frame, scale = next(iter(frames.values()))
        dataset = elements = None
        if instance.layout is not None and not pixel_tags.changes_meaning(frame, scale, self._dtype):
            elements = copied_elements(instance.header_bytes(), instance.layout)
        if elements is None:
            dataset = self._adjusted(instance.read_attributes(), frames)
            elements = self._encoder.elements(dataset)
        for tag in _STALE:
            elements.pop(tag, None)
        elements |= self._series_elements(dataset, elements, frame, scale)
        sop_uid = derivation.new_uid()
        elements |= _uid_element("SOPInstanceUID", sop_uid) | self._reference(instance)
        return self._encoder.file(elements, derivation.sop_class(instance), sop_uid, pixels)

    def _adjusted(self, dataset: Dataset, frames: dict[int, tuple[Frame, Scale]]) -> Dataset:
        frame, scale = next(iter(frames.values()))
        if "PerFrameFunctionalGroupsSequence" in dataset:
            enhanced.derive(dataset, frames, self._dtype, self._origin.explanation)
        elif pixel_tags.changes_meaning(frame, scale, self._dtype):
            pixel_tags.drop_value_mappings(dataset)
            if scale != frame.scale:
                pixel_tags.set_rescale(dataset, scale, frame.instance.series.modality)
        return dataset

    def _series_elements(self, dataset: Dataset | None, elements: Elements, frame: Frame, scale: Scale) -> Elements:
        instance = frame.instance
        padding = instance.padding and (instance.padding, frame.scale, scale)
        key = (*map(elements.get, _INHERITED), instance.sop_class, instance.syntax, padding)
        if key not in self._common:
            changes = derivation.series_attributes(dataset or instance.read_attributes(), instance, self._origin)
            changes.update(pixel_tags.pixel_attributes(frame, scale, self._dtype))
            self._common[key] = Encoder().elements(changes)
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
