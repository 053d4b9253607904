"""The slices in one file, each with its own geometry and rescale: classic, enhanced or tiled."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from pydicom.dataset import Dataset

from eda_cli.io.dicom import mosaic, suitability, tags
from eda_cli.io.dicom.instance import Instance
from eda_cli.io.guards import damaged
from eda_cli.io.values import Scale

Lookup = Callable[[str], Dataset]
"""From a functional group's keyword to the dataset that holds its attributes for one frame."""


@dataclass(frozen=True, eq=False)
class Frame:
    instance: Instance
    index: int
    """Its place among the file's frames."""
    corner: tuple[int, int]
    """Its first row and column in that frame; zero unless it is a tile."""
    size: tuple[int, int]
    position: tuple[float, ...]
    """Like `orientation` and `spacing`, empty if the file does not say."""
    orientation: tuple[float, ...]
    spacing: tuple[float, ...]
    thickness: float
    scale: Scale
    states_scale: bool
    kind: tuple[str, ...]
    """Frames of different kinds never share a stack."""
    number: float | None
    """The slice's number, which tells a missing slice from an uneven step."""
    echo: tuple[float, float]
    time_point: float
    acquisition: float
    clock: str
    repetition_ms: float | None
    description: str
    unsuitable: str | None

    @property
    def region(self) -> tuple[int, slice, slice]:
        """Where it lies among the pixels of its file."""
        (row, column), (rows, columns) = self.corner, self.size
        return self.index, slice(row, row + rows), slice(column, column + columns)

    @property
    def has_geometry(self) -> bool:
        is_complete = (len(self.position), len(self.orientation), len(self.spacing)) == (3, 6, 2)
        return is_complete and min(self.spacing) > 0 and _is_orthonormal(self.orientation)


@lru_cache(maxsize=256)
def _is_orthonormal(orientation: tuple[float, ...]) -> bool:
    axes = np.reshape(orientation, (2, 3))
    return np.allclose(axes @ axes.T, np.eye(2), atol=0.02)


def frames_of(dataset: Dataset, instance: Instance) -> list[Frame]:
    if "PerFrameFunctionalGroupsSequence" in dataset:
        items = dataset.PerFrameFunctionalGroupsSequence
        if len(items) != instance.shape[0]:
            raise damaged(instance.path, f"it describes {len(items)} of its {instance.shape[0]} frames")
        return [_frame(dataset, instance, index, group_lookup(dataset, item)) for index, item in enumerate(items)]
    frame = _frame(dataset, instance, 0, lambda _: dataset)
    if instance.shape[0] > 1:
        return [replace(frame, unsuitable=frame.unsuitable or "a multi-frame image without a position for each frame")]
    if not mosaic.is_tiled(dataset):
        return [frame]
    if (sheet := mosaic.unpack(dataset, instance.shape[1:])) is None:
        return [replace(frame, unsuitable="a mosaic that lacks the private tags needed to unpack it")]
    return [
        replace(frame, corner=corner, size=sheet.size, position=position, number=None)
        for corner, position in sheet.tiles
    ]


def group_lookup(dataset: Dataset, per_frame: Dataset) -> Lookup:
    shared = tags.first_item(dataset, "SharedFunctionalGroupsSequence") or Dataset()
    return lambda keyword: tags.first_item(per_frame, keyword) or tags.first_item(shared, keyword) or dataset


def frame_type_group(dataset: Dataset, group: Lookup) -> Dataset:
    return group("CTImageFrameTypeSequence" if tags.text(dataset, "Modality") == "CT" else "MRImageFrameTypeSequence")


def _frame(dataset: Dataset, instance: Instance, index: int, group: Lookup) -> Frame:
    content, measures = group("FrameContentSequence"), group("PixelMeasuresSequence")
    rescale, typed = group("PixelValueTransformationSequence"), frame_type_group(dataset, group)
    image_type = tags.terms(typed, "FrameType") or tags.terms(dataset, "ImageType")
    component = suitability.component_of(dataset, typed)
    is_classic = content is dataset
    echo_time = (
        tags.hint(dataset, "EchoTime") if is_classic else tags.hint(group("MREchoSequence"), "EffectiveEchoTime")
    )
    given = (*tags.numbers(rescale, "RescaleSlope"), *tags.numbers(rescale, "RescaleIntercept"))
    frame = Frame(
        instance=instance,
        index=index,
        corner=(0, 0),
        size=instance.shape[1:],
        position=tags.numbers(group("PlanePositionSequence"), "ImagePositionPatient"),
        orientation=tags.numbers(group("PlaneOrientationSequence"), "ImageOrientationPatient"),
        spacing=tags.numbers(measures, "PixelSpacing"),
        thickness=abs(tags.hint(measures, "SpacingBetweenSlices") or tags.hint(measures, "SliceThickness") or 1),
        scale=Scale(tags.hint(rescale, "RescaleSlope") or 1.0, tags.hint(rescale, "RescaleIntercept") or 0.0),
        states_scale=len(given) == 2,
        kind=(
            tags.text(dataset, "FrameOfReferenceUID"),
            "" if is_classic else tags.text(content, "StackID"),
            component,
            *suitability.distinguishing_terms(image_type, instance.series.modality),
        ),
        number=tags.hint(content, "InstanceNumber" if is_classic else "InStackPositionNumber"),
        echo=(echo_time or 0, tags.hint(dataset, "EchoNumbers") or 0),
        time_point=tags.hint(content, "TemporalPositionIdentifier" if is_classic else "TemporalPositionIndex") or 0,
        acquisition=tags.hint(dataset, "AcquisitionNumber") or 0,
        clock=tags.text(dataset, "AcquisitionDate") + tags.text(dataset, "AcquisitionTime"),
        repetition_ms=tags.hint(group("MRTimingAndRelatedParametersSequence"), "RepetitionTime"),
        description=tags.text(dataset, "SeriesDescription"),
        unsuitable=suitability.of_frame(dataset, instance, image_type, component, tags.text(rescale, "RescaleType")),
    )
    if not math.isfinite(sum((*given, *frame.position, *frame.orientation, *frame.spacing))):
        raise damaged(instance.path, "its position or rescale is not a number")
    return frame
