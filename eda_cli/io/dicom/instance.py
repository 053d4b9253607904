"""One DICOM file: whose it is, and where its pixels lie."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import pydicom
from pydicom import uid
from pydicom.dataelem import RawDataElement
from pydicom.dataset import Dataset
from pydicom.valuerep import EXPLICIT_VR_LENGTH_32

from eda_cli.errors import EdaError
from eda_cli.io.dicom import tags
from eda_cli.io.dicom.tags import Private, Vendor
from eda_cli.io.guards import MAX_PIXELS, check_no_surplus, check_room, check_size, damaged
from eda_cli.io.output import DICOM_MARKER

PIXEL_DATA = tags.tag_of("PixelData")
SCAN_CLASSES = {
    uid.CTImageStorage: "CT",
    uid.EnhancedCTImageStorage: "CT",
    uid.LegacyConvertedEnhancedCTImageStorage: "CT",
    uid.XRay3DCraniofacialImageStorage: "CT",
    uid.MRImageStorage: "MR",
    uid.EnhancedMRImageStorage: "MR",
    uid.LegacyConvertedEnhancedMRImageStorage: "MR",
}
CAMERA_CLASSES = (uid.VLPhotographicImageStorage, uid.DermoscopicPhotographyImageStorage)
_CAPTURE_CLASSES = (uid.SecondaryCaptureImageStorage, uid.MultiFrameTrueColorSecondaryCaptureImageStorage)
CAMERA_MODALITIES = ("XC", "DMS", "OT", "SC", "DOC", "")
"""A capture in a scanner's modality is a picture of a screen."""
_UNDEFINED_LENGTH = 0xFFFFFFFF

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)


class Series(NamedTuple):
    """What files must share to belong together. It holds patient data, and never goes into a name or a record."""

    patient: tuple[str, str]
    study_uid: str
    uid: str
    number: int | None
    modality: str
    folder: Path | None
    """Stands in for a UID that an anonymiser has removed."""


class Extent(NamedTuple):
    """The size of a series, as one of its files states it. Zero where it does not."""

    images: int = 0
    positions: int = 0
    time_points: int = 0
    files: int = 0


@dataclass(frozen=True, eq=False)
class Instance:
    """What a file's header says of the whole file."""

    path: Path
    stamp: tuple[int, int]
    """Size and modification time."""
    series: Series
    frame_of_reference: str
    description: str
    is_derived: bool
    extent: Extent
    sop_uid: str
    number: float
    sop_class: uid.UID
    syntax: uid.UID
    shape: tuple[int, int, int]
    """Frames, rows and columns."""
    is_grey: bool
    is_signed: bool
    bits_stored: int
    plain_offset: int | None
    """Where the pixels start, if they are plain little-endian 16-bit numbers."""
    padding: tuple[int, ...]
    """PixelPaddingValue, and PixelPaddingRangeLimit if there is one."""
    is_output: bool
    layout: np.ndarray | None
    """Each element's tag and first byte, if the file is a classic one whose bytes can be copied into the output."""

    @property
    def is_photo(self) -> bool:
        """Whether the file holds one picture from a camera."""
        is_capture = self.sop_class in _CAPTURE_CLASSES and self.series.modality in CAMERA_MODALITIES
        return self.shape[0] == 1 and (self.sop_class in CAMERA_CLASSES or (is_capture and not self.is_grey))

    def check_unchanged(self) -> None:
        """Refuses a file that is no longer the one whose header was read."""
        if _stamp(self.path) != self.stamp:
            raise EdaError(f"{self.path} changed while eda was working on it; wait for the transfer, and run again")

    def header_bytes(self) -> bytes:
        """The file up to its plain pixels, or else all of it."""
        self.check_unchanged()
        with self.path.open("rb") as file:
            return file.read(self.plain_offset)

    def read_attributes(self) -> Dataset:
        """All that comes before the pixels."""
        return pydicom.dcmread(BytesIO(self.header_bytes()), force=True, stop_before_pixels=True)


def read_header(path: Path) -> Dataset:
    """The file's attributes. Long values, such as the pixels, load on first use."""
    return pydicom.dcmread(path, force=True, defer_size=1024)


def sop_class_of(dataset: Dataset) -> uid.UID:
    """The SOP class; empty if the file does not say."""
    found = tags.values(dataset, "SOPClassUID") or tags.values(dataset.file_meta, "MediaStorageSOPClassUID")
    return found[0] if found else uid.UID("")


def series_of(dataset: Dataset, path: Path) -> Series:
    """The series that the file claims."""
    series_uid, number = tags.text(dataset, "SeriesInstanceUID"), tags.hint(dataset, "SeriesNumber")
    return Series(
        patient=(tags.text(dataset, "PatientID"), tags.text(dataset, "PatientName")),
        study_uid=tags.text(dataset, "StudyInstanceUID"),
        uid=series_uid,
        number=None if number is None else int(number),
        modality=tags.text(dataset, "Modality").upper() or SCAN_CLASSES.get(sop_class_of(dataset), ""),
        folder=None if series_uid else path.parent,
    )


def is_non_image(dataset: Dataset) -> bool:
    """Whether the file rightly has no integer pixels, as a report does, and has not just lost them."""
    if PIXEL_DATA in dataset:
        return False
    sop_class = sop_class_of(dataset)
    return bool(sop_class) and "Image Storage" not in sop_class.name and "SeriesInstanceUID" in dataset


def instance_of(dataset: Dataset, path: Path, vendor: Vendor) -> Instance:
    """Describes the file, and refuses one whose pixels cannot be what it claims."""
    pixels = dataset.get_item(PIXEL_DATA, keep_deferred=True)
    if not isinstance(pixels, RawDataElement):
        raise damaged(path, "it has no pixel data")
    stamp, syntax = _stamp(path), _syntax_of(dataset)
    rows, columns, bits, samples = (
        int(tags.hint(dataset, keyword) or 0) for keyword in ("Rows", "Columns", "BitsAllocated", "SamplesPerPixel")
    )
    shape = (int(tags.hint(dataset, "NumberOfFrames") or 1), rows, columns)
    check_size(path, shape[1:], MAX_PIXELS)
    check_size(path, shape)
    if pixels.length != _UNDEFINED_LENGTH:
        room = pixels.length if syntax == uid.DeflatedExplicitVRLittleEndian else stamp[0] - pixels.value_tell
        needed = math.prod(shape) * bits // 8
        check_room(path, needed, min(room, pixels.length))
        if samples == 1:
            check_no_surplus(path, needed, pixels.length, 2 * min(rows, columns))
    is_plain = syntax in (uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian) and (bits, samples) == (16, 1)
    is_signed = tags.hint(dataset, "PixelRepresentation") == 1
    is_derived = tags.terms(dataset, "ImageType")[:1] == ("DERIVED",)
    return Instance(
        path=path,
        stamp=stamp,
        series=series_of(dataset, path),
        frame_of_reference=tags.text(dataset, "FrameOfReferenceUID"),
        description=tags.text(dataset, "SeriesDescription"),
        is_derived=is_derived,
        extent=_extent(dataset, vendor, is_derived),
        sop_uid=tags.text(dataset, "SOPInstanceUID") or tags.text(dataset.file_meta, "MediaStorageSOPInstanceUID"),
        number=tags.hint(dataset, "InstanceNumber") or 0,
        sop_class=sop_class_of(dataset),
        syntax=syntax,
        shape=shape,
        is_grey=samples == 1 and tags.text(dataset, "PhotometricInterpretation") != "PALETTE COLOR",
        is_signed=is_signed,
        bits_stored=int(tags.hint(dataset, "BitsStored") or bits),
        plain_offset=pixels.value_tell if is_plain and pixels.length != _UNDEFINED_LENGTH else None,
        padding=_padding(dataset, is_signed),
        is_output=tags.text(dataset, tags.MARKER_TAG) == DICOM_MARKER,
        layout=_layout(dataset) if syntax == uid.ExplicitVRLittleEndian else None,
    )


def _extent(dataset: Dataset, vendor: Vendor, is_derived: bool) -> Extent:
    files = int(tags.hint(dataset, "InConcatenationTotalNumber") or 0)
    if is_derived:  # a reformat inherits the counts of its source
        return Extent(files=files)
    is_slab = tags.text(dataset, "MRAcquisitionType") == "3D"  # of which GE counts the slices before interpolation
    positions = vendor.hint(Private.PHILIPS_POSITIONS) or (None if is_slab else vendor.hint(Private.GE_POSITIONS))
    images = tags.hint(dataset, "ImagesInAcquisition") or tags.hint(dataset, "NumberOfSlices")
    times = tags.hint(dataset, "NumberOfTemporalPositions")
    return Extent(int(images or 0), int(positions or 0), int(times or 0), files)


def _layout(dataset: Dataset) -> np.ndarray | None:
    if dataset.original_encoding != (False, True) or "PerFrameFunctionalGroupsSequence" in dataset:
        return None
    starts = []
    for element in dataset.values():
        if element.VR is None:  # some writers switch to implicit VR halfway
            return None
        value_start = element.value_tell if isinstance(element, RawDataElement) else element.file_tell or 0
        starts.append(value_start - (12 if element.VR in EXPLICIT_VR_LENGTH_32 else 8))
    keys = list(dataset.keys())
    return np.array([keys, starts], np.uint32)[:, : list(map(int, keys)).index(int(PIXEL_DATA)) + 1]


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def _syntax_of(dataset: Dataset) -> uid.UID:
    if stated := tags.values(dataset.file_meta, "TransferSyntaxUID"):
        return stated[0]
    is_implicit, is_little = dataset.original_encoding
    if is_implicit:
        return uid.ImplicitVRLittleEndian
    return uid.ExplicitVRLittleEndian if is_little else uid.ExplicitVRBigEndian


def _padding(dataset: Dataset, is_signed: bool) -> tuple[int, ...]:
    """Read by the pixels' own sign, since files often give these attributes the other one."""
    found = []
    for value in (*tags.values(dataset, "PixelPaddingValue"), *tags.values(dataset, "PixelPaddingRangeLimit")):
        word = value[:2] if isinstance(value, bytes) else (int(value) % 2**16).to_bytes(2, "little")
        found.append(int.from_bytes(word, "little", signed=is_signed))
    return tuple(found)


def group_by(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    """The items under each key, in their order."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)
