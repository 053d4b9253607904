"""The slices in one file, each with its own geometry, rescale and kind: classic, enhanced or tiled."""

import math
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from pydicom.dataset import Dataset
from pydicom.values import convert_SQ

from eda_cli.io import kinds
from eda_cli.io.dicom import tags
from eda_cli.io.dicom.instance import SCAN_CLASSES, Instance
from eda_cli.io.guards import damaged
from eda_cli.io.values import Scale

Lookup = Callable[[str], Dataset]
"""From a functional group's keyword to the dataset that holds its attributes for one frame."""

_SIEMENS_COUNT = 0x0019100A
_UIH_TILES = 0x00651051

_GE_COMPONENTS = {1: "PHASE", 2: "REAL", 3: "IMAGINARY"}
_LOCALIZER = re.compile(r"locali[sz]er|scout|smartbrain|3.?pl(ane)?.?loc", re.IGNORECASE)
_LOCALIZER_IF_FEW_SLICES = re.compile(r"survey|pilot|(?<![a-z])loc(?![a-z])", re.IGNORECASE)
_ECHO_TERM = re.compile(r"TE\d+")

_by_image_type = lru_cache(maxsize=256)(kinds.by_image_type)


@dataclass(frozen=True, eq=False)
class Frame:
    """One slice. Lengths are in millimetres, and directions in LPS."""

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
    """The file's slices, in the order in which it stores them."""
    if "PerFrameFunctionalGroupsSequence" in dataset:
        items = dataset.PerFrameFunctionalGroupsSequence
        if len(items) != instance.shape[0]:
            raise damaged(instance.path, f"it describes {len(items)} of its {instance.shape[0]} frames")
        return [_frame(dataset, instance, index, group_lookup(dataset, item)) for index, item in enumerate(items)]
    frame = _frame(dataset, instance, 0, lambda _: dataset)
    if instance.shape[0] > 1:
        return [replace(frame, unsuitable=frame.unsuitable or "a multi-frame image without a position for each frame")]
    if not _is_tiled(dataset):
        return [frame]
    if (sheet := _unpack(dataset, instance.shape[1:])) is None:
        return [replace(frame, unsuitable="a mosaic that lacks the private tags needed to unpack it")]
    return [
        replace(frame, corner=corner, size=sheet.size, position=position, number=None)
        for corner, position in sheet.tiles
    ]


def group_lookup(dataset: Dataset, per_frame: Dataset) -> Lookup:
    """Finds a frame's attributes in its own groups, then the shared ones, then the dataset."""
    shared = tags.first_item(dataset, "SharedFunctionalGroupsSequence") or Dataset()
    return lambda keyword: tags.first_item(per_frame, keyword) or tags.first_item(shared, keyword) or dataset


def frame_type_group(dataset: Dataset, group: Lookup) -> Dataset:
    """The dataset that holds FrameType."""
    return group("CTImageFrameTypeSequence" if tags.text(dataset, "Modality") == "CT" else "MRImageFrameTypeSequence")


def _frame(dataset: Dataset, instance: Instance, index: int, group: Lookup) -> Frame:
    content, measures = group("FrameContentSequence"), group("PixelMeasuresSequence")
    rescale, typed = group("PixelValueTransformationSequence"), frame_type_group(dataset, group)
    image_type = tags.terms(typed, "FrameType") or tags.terms(dataset, "ImageType")
    component = _component_of(dataset, typed)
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
            *_distinguishing_terms(image_type, instance.series.modality),
        ),
        number=tags.hint(content, "InstanceNumber" if is_classic else "InStackPositionNumber"),
        echo=(echo_time or 0, tags.hint(dataset, "EchoNumbers") or 0),
        time_point=tags.hint(content, "TemporalPositionIdentifier" if is_classic else "TemporalPositionIndex") or 0,
        acquisition=tags.hint(dataset, "AcquisitionNumber") or 0,
        clock=tags.text(dataset, "AcquisitionDate") + tags.text(dataset, "AcquisitionTime"),
        repetition_ms=tags.hint(group("MRTimingAndRelatedParametersSequence"), "RepetitionTime"),
        description=tags.text(dataset, "SeriesDescription"),
        unsuitable=_why_unsuitable(dataset, instance, image_type, component, tags.text(rescale, "RescaleType")),
    )
    if not math.isfinite(sum((*given, *frame.position, *frame.orientation, *frame.spacing))):
        raise damaged(instance.path, "its position or rescale is not a number")
    return frame


class Sheet(NamedTuple):
    """How slices are tiled in one image."""

    size: tuple[int, int]
    """Rows and columns of one tile."""
    tiles: list[tuple[tuple[int, int], tuple[float, ...]]]
    """The first row and column of each tile, and its position in the patient."""


def _is_tiled(dataset: Dataset) -> bool:
    """Whether the image is a sheet of slices: a Siemens mosaic or a United Imaging grid."""
    if {"MOSAIC", "VFRAME"} & set(tags.terms(dataset, "ImageType")):
        return True
    return tags.text(dataset, 0x00190010) == "SIEMENS MR HEADER" and _SIEMENS_COUNT in dataset


def _unpack(dataset: Dataset, size: tuple[int, int]) -> Sheet | None:
    """None where the private tags that give the tiles' number and order are gone."""
    is_uih = "VFRAME" in tags.terms(dataset, "ImageType")
    positions = _uih_positions(dataset) if is_uih else _siemens_positions(dataset, size)
    if not positions:
        return None
    across = _tiles_across(len(positions))
    down = math.ceil(len(positions) / across) if is_uih else across
    if size[0] % down or size[1] % across:
        return None
    rows, columns = size[0] // down, size[1] // across
    corners = [(index // across * rows, index % across * columns) for index in range(len(positions))]
    return Sheet((rows, columns), list(zip(corners, positions, strict=True)))


def _tiles_across(count: int) -> int:
    return math.ceil(math.sqrt(count))


def _uih_positions(dataset: Dataset) -> list[tuple[float, ...]]:
    if _UIH_TILES not in dataset:
        return []
    tiles = dataset[_UIH_TILES].value
    if isinstance(tiles, bytes):  # Implicit VR does not say that it is a sequence
        tiles = convert_SQ(tiles, is_implicit_VR=True, is_little_endian=True)
    return [tags.numbers(item, "ImagePositionPatient") for item in tiles or ()]


def _siemens_positions(dataset: Dataset, size: tuple[int, int]) -> list[tuple[float, ...]]:
    warnings.filterwarnings("ignore", "The DICOM readers are highly experimental")
    from nibabel.nicom import csareader

    header = csareader.get_csa_header(dataset, "image")
    if header is None:
        return []
    count, normal = csareader.get_n_mosaic(header), csareader.get_slice_normal(header)
    step = tags.hint(dataset, "SpacingBetweenSlices")
    if not count or count > math.prod(size) or normal is None or not step:
        return []
    # The stated position is that of a sheet-sized image around the first tile's centre.
    along_row, along_column = np.reshape(tags.numbers(dataset, "ImageOrientationPatient"), (2, 3))
    down, across = np.array(size) * (1 - 1 / _tiles_across(count)) / 2 * tags.numbers(dataset, "PixelSpacing")
    first = np.array(tags.numbers(dataset, "ImagePositionPatient")) + down * along_column + across * along_row
    return [tuple((first + index * abs(step) * normal).tolist()) for index in range(count)]


def _component_of(dataset: Dataset, frame_type: Dataset) -> str:
    """PHASE, REAL or IMAGINARY, where an attribute other than ImageType says so."""
    if tags.text(dataset, 0x00430010) == "GEMS_PARM_01" and tags.text(dataset, "Modality") == "MR":
        code = next(iter(tags.values(dataset, 0x0043102F)), 0)
        code = int.from_bytes(code, "little") if isinstance(code, bytes) else code
        if code in _GE_COMPONENTS:
            return _GE_COMPONENTS[code]
    component = tags.text(frame_type, "ComplexImageComponent")
    return component if component in _GE_COMPONENTS.values() else ""


def _distinguishing_terms(image_type: tuple[str, ...], modality: str) -> tuple[str, ...]:
    """The part of ImageType that all slices of one stack share. CT scanners vary the later values within a scan."""
    if modality == "CT":
        return (*image_type[:3], _by_image_type(image_type, modality) or "")
    return tuple(term for term in image_type if not _ECHO_TERM.fullmatch(term))


def _why_unsuitable(
    dataset: Dataset, instance: Instance, image_type: tuple[str, ...], component: str, units: str
) -> str | None:
    modality = instance.series.modality
    if reason := kinds.by_modality(modality or None) or _by_image_type(image_type, modality):
        return reason
    if component:
        return f"{kinds.PHASE if component == 'PHASE' else kinds.COMPLEX_PART} (component {component})"
    if instance.sop_class and instance.sop_class not in SCAN_CLASSES:
        return f"no CT or MR image ({instance.sop_class.name})"
    if not instance.is_grey:
        return "a colour image"
    if "ModalityLUTSequence" in dataset:
        return "an image whose values pass through a lookup table"
    if modality == "CT" and not units.upper().startswith(("HU", "US", "HOUNSFIELD")) and units:
        return f"{kinds.MAP} (in {units}, not HU)"
    return None


def described_as_localizer(description: str, slices: int, volumes: int) -> str | None:
    """MR localizers rarely say so in ImageType. A "functional localizer" has many volumes, and is a real scan."""
    found = _LOCALIZER.search(description) or (slices <= 9 and _LOCALIZER_IF_FEW_SLICES.search(description))
    return f'{kinds.LOCALIZER} (described as "{found.group()}")' if found and volumes == 1 else None
