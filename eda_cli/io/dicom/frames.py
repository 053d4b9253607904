"""The slices in one file, each with its own geometry and rescale: classic, multi-frame, enhanced or tiled."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from pydicom.dataset import Dataset

from eda_cli.io.dicom import tags
from eda_cli.io.dicom.content import Content, clock_of, has_contrast, identify
from eda_cli.io.dicom.instance import Instance
from eda_cli.io.dicom.tags import Groups, Private, Vendor
from eda_cli.io.guards import damaged
from eda_cli.io.values import Scale

Point = tuple[float, ...]
_IN_TIME = {tags.tag_of("FrameTime"), tags.tag_of("FrameTimeVector")}


@dataclass(frozen=True, eq=False)
class Frame:
    """One slice. Lengths are in millimetres, and directions in LPS."""

    instance: Instance
    index: int
    """Its place among the file's frames."""
    corner: tuple[int, int]
    """Its first row and column in that frame; zero unless it is a tile."""
    size: tuple[int, int]
    position: Point
    """Like `orientation` and `spacing`, empty if the file does not say."""
    orientation: tuple[float, ...]
    spacing: tuple[float, ...]
    thickness: float
    scale: Scale
    states_scale: bool
    kind: tuple[str, ...]
    """Frames of different kinds never share a stack."""
    content: Content
    number: float | None
    """The slice's number, which tells a missing slice from an uneven step."""
    acquisition: float
    clock: float | None
    """When it was acquired, in seconds."""
    repetition_ms: float | None
    has_contrast: bool | None
    unsuitable: str | None
    """Why it seems to be no image to restore."""
    problem: str | None = None
    """Why it cannot be read."""
    note: str | None = None

    @property
    def region(self) -> tuple[int, slice, slice]:
        """Where it lies among the pixels of its file."""
        (row, column), (rows, columns) = self.corner, self.size
        return self.index, slice(row, row + rows), slice(column, column + columns)

    @property
    def has_geometry(self) -> bool:
        """Whether it has a place in the patient."""
        is_complete = (len(self.position), len(self.orientation), len(self.spacing)) == (3, 6, 2)
        return is_complete and min(self.spacing) > 0 and _is_orthonormal(self.orientation)

    @property
    def axes(self) -> np.ndarray:
        """Along a row, along a column and through the slice, as rows."""
        along_row, along_column = np.reshape(self.orientation, (2, 3))
        return np.array([along_row, along_column, np.cross(along_row, along_column)])


@lru_cache(maxsize=256)
def _is_orthonormal(orientation: tuple[float, ...]) -> bool:
    axes = np.reshape(orientation, (2, 3))
    return np.allclose(axes @ axes.T, np.eye(2), atol=0.02)


def frames_of(dataset: Dataset, instance: Instance, vendor: Vendor) -> list[Frame]:
    """The file's slices, in the order in which it stores them."""
    if "PerFrameFunctionalGroupsSequence" in dataset:
        items = dataset.PerFrameFunctionalGroupsSequence
        if len(items) != instance.shape[0]:
            raise damaged(instance.path, f"it describes {len(items)} of its {instance.shape[0]} frames")
        return [_frame(Groups(dataset, item), instance, index, vendor) for index, item in enumerate(items)]
    groups = Groups(dataset)
    frame = _frame(groups, instance, 0, vendor)
    if instance.shape[0] > 1:
        return _frames_of_volume(frame, groups)
    image_type = tags.terms(dataset, "ImageType")
    if "VFRAME" in image_type:
        slices = [
            replace(
                frame, position=tags.numbers(tile, "ImagePositionPatient"), clock=clock_of(Groups(tile)) or frame.clock
            )
            for tile in vendor.values(Private.UIH_TILES)
        ]
        return _tiles(frame, slices, is_square=False)
    if "MOSAIC" in image_type or vendor.values(Private.SIEMENS_TILES):
        slices = [replace(frame, position=point) for point in _mosaic_positions(frame, dataset)]
        return _tiles(frame, slices, is_square=True)
    return [frame]


def _frame(groups: Groups, instance: Instance, index: int, vendor: Vendor) -> Frame:
    dataset, place, measures = groups.dataset, groups["FrameContentSequence"], groups["PixelMeasuresSequence"]
    rescale, identity, clock = (
        groups["PixelValueTransformationSequence"],
        identify(groups, instance, vendor),
        clock_of(groups),
    )
    is_classic = place is dataset
    given = (*tags.numbers(rescale, "RescaleSlope"), *tags.numbers(rescale, "RescaleIntercept"))
    has_table = tags.first_item(dataset, "ModalityLUTSequence") is not None
    frame = Frame(
        instance=instance,
        index=index,
        corner=(0, 0),
        size=instance.shape[1:],
        position=tags.numbers(groups["PlanePositionSequence"], "ImagePositionPatient"),
        orientation=tags.numbers(groups["PlaneOrientationSequence"], "ImageOrientationPatient"),
        spacing=tags.numbers(measures, "PixelSpacing"),
        thickness=abs(tags.hint(measures, "SpacingBetweenSlices") or tags.hint(measures, "SliceThickness") or 1),
        scale=Scale(tags.hint(rescale, "RescaleSlope") or 1.0, tags.hint(rescale, "RescaleIntercept") or 0.0),
        states_scale=len(given) == 2,
        kind=("" if is_classic else tags.text(place, "StackID"), *identity.kind),
        content=identity.content,
        number=tags.hint(place, "InstanceNumber" if is_classic else "InStackPositionNumber"),
        acquisition=tags.hint(place, "FrameAcquisitionNumber") or tags.hint(dataset, "AcquisitionNumber") or 0,
        clock=clock,
        repetition_ms=tags.hint(groups["MRTimingAndRelatedParametersSequence"], "RepetitionTime"),
        has_contrast=has_contrast(groups, clock),
        unsuitable=identity.unsuitable,
        problem="its values pass through a lookup table; export it with a rescale" if has_table else None,
    )
    if not math.isfinite(sum((*given, *frame.position, *frame.orientation, *frame.spacing))):
        raise damaged(instance.path, "its position or rescale is not a number")
    return frame


def _frames_of_volume(first: Frame, groups: Groups) -> list[Frame]:
    """A volume in one file that places only its first frame, as many cone-beam scanners write it."""
    dataset, measures, count = groups.dataset, groups["PixelMeasuresSequence"], first.instance.shape[0]
    if _IN_TIME & set(tags.values(dataset, "FrameIncrementPointer")):
        return [replace(first, index=index, number=None) for index in range(count)]
    listed = tags.hints(dataset, "GridFrameOffsetVector") or tags.hints(dataset, "SliceLocationVector")
    step = tags.hint(measures, "SpacingBetweenSlices") or tags.hint(measures, "SliceThickness")
    if len(listed) == count:
        offsets, note = np.subtract(listed, listed[0]), None
    elif step:
        offsets, note = (
            step * np.arange(count),
            f"the file places only its first slice; steps of {step:g} mm are assumed",
        )
    else:
        return [replace(first, problem="its frames have neither positions nor a spacing; export it as slices")]
    points = (first.position + offsets[:, None] * first.axes[2]).tolist() if first.has_geometry else [()] * count
    return [
        replace(first, index=index, position=tuple(point), number=index, note=note)
        for index, point in enumerate(points)
    ]


def _tiles(sheet: Frame, slices: list[Frame], is_square: bool) -> list[Frame]:
    """Gives each slice its tile in a Siemens mosaic, which is square, or in a United Imaging grid."""
    across = _tiles_across(len(slices))
    down = across if is_square or not across else math.ceil(len(slices) / across)
    if not slices or sheet.size[0] % down or sheet.size[1] % across:
        return [replace(sheet, problem="it is a mosaic that lacks the private tags to unpack it; export it with them")]
    rows, columns = size = sheet.size[0] // down, sheet.size[1] // across
    return [
        replace(tile, corner=(index // across * rows, index % across * columns), size=size, number=None)
        for index, tile in enumerate(slices)
    ]


def _tiles_across(count: int) -> int:
    return math.ceil(math.sqrt(count))


def _mosaic_positions(sheet: Frame, dataset: Dataset) -> list[Point]:
    from nibabel.nicom import csareader

    header = csareader.get_csa_header(dataset, "image")
    if header is None or not sheet.has_geometry:
        return []
    count, normal = csareader.get_n_mosaic(header), csareader.get_slice_normal(header)
    step = tags.hint(dataset, "SpacingBetweenSlices")
    if not count or count > math.prod(sheet.size) or normal is None or not step:
        return []
    # The stated position is that of a sheet-sized image around the first tile's centre.
    along_row, along_column, _ = sheet.axes
    down, across = np.array(sheet.size) * (1 - 1 / _tiles_across(count)) / 2 * sheet.spacing
    first = np.array(sheet.position) + down * along_column + across * along_row
    return [tuple((first + index * abs(step) * normal).tolist()) for index in range(count)]
