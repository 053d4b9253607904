"""Quick access to attribute values. The slices of a series repeat most of theirs, so each is parsed only once."""

import math
from enum import Enum
from functools import cache, lru_cache
from typing import Any

from pydicom.dataelem import RawDataElement, convert_raw_data_element
from pydicom.dataset import Dataset
from pydicom.errors import BytesLengthException
from pydicom.multival import MultiValue
from pydicom.tag import BaseTag, Tag
from pydicom.values import convert_SQ

MARKER_TAG = Tag(0x00ED, 0x0010)
RECORD_TAG = Tag(0x00ED, 0x1001)

tag_of = cache(Tag)


class Private(Enum):
    """A vendor's own attribute: its usual tag, its creator, and its VR, which many archives drop."""

    GE_GRADIENT_X = 0x001910BB, "GEMS_ACQU_01", "DS"
    GE_GRADIENT_Y = 0x001910BC, "GEMS_ACQU_01", "DS"
    GE_GRADIENT_Z = 0x001910BD, "GEMS_ACQU_01", "DS"
    GE_POSITIONS = 0x0021104F, "GEMS_RELA_01", "SS"
    GE_COMPONENT = 0x0043102F, "GEMS_PARM_01", "SS"
    GE_B_VALUE = 0x00431039, "GEMS_PARM_01", "IS"
    PHILIPS_B_VALUE = 0x20011003, "PHILIPS IMAGING DD 001", "FL"
    PHILIPS_PHASE = 0x20011008, "PHILIPS IMAGING DD 001", "IS"
    PHILIPS_POSITIONS = 0x20011018, "PHILIPS IMAGING DD 001", "SL"
    PHILIPS_GRADIENT_X = 0x200510B0, "PHILIPS MR IMAGING DD 001", "FL"
    PHILIPS_GRADIENT_Y = 0x200510B1, "PHILIPS MR IMAGING DD 001", "FL"
    PHILIPS_GRADIENT_Z = 0x200510B2, "PHILIPS MR IMAGING DD 001", "FL"
    PHILIPS_FRAME = 0x2005140F, "PHILIPS MR IMAGING DD 005", "SQ"
    PHILIPS_B_NUMBER = 0x20051412, "PHILIPS MR IMAGING DD 005", "IS"
    PHILIPS_GRADIENT_NUMBER = 0x20051413, "PHILIPS MR IMAGING DD 005", "IS"
    PHILIPS_LABEL = 0x20051429, "PHILIPS MR IMAGING DD 005", "CS"
    PHILIPS_DIFFUSION_ORDER = 0x20051596, "PHILIPS MR IMAGING DD 006", "IS"
    SIEMENS_TILES = 0x0019100A, "SIEMENS MR HEADER", "US"
    SIEMENS_B_VALUE = 0x0019100C, "SIEMENS MR HEADER", "IS"
    SIEMENS_GRADIENT = 0x0019100E, "SIEMENS MR HEADER", "FD"
    SIEMENS_FRAME = 0x002111FE, "SIEMENS MR SDI 02", "SQ"
    SIEMENS_IMAGE_TYPE = 0x00211175, "SIEMENS MR SDI 02", "CS"
    UIH_B_VALUE = 0x0065100A, "IMAGE PRIVATE HEADER", "FD"
    UIH_GRADIENT = 0x00651037, "IMAGE PRIVATE HEADER", "FD"
    UIH_TILES = 0x00651051, "IMAGE PRIVATE HEADER", "SQ"

    def __init__(self, tag: int, creator: str, vr: str) -> None:
        self.tag, self.creator, self.vr = tag, creator, vr


class Vendor:
    """The private attributes of one dataset. A malformed one counts as absent."""

    def __init__(self, dataset: Dataset, manufacturer: str) -> None:
        self.dataset, self._manufacturer = dataset, manufacturer.upper()
        creators = [tag for tag in dataset.keys() if tag & 0x1FF00 == 0x10000]  # noqa: SIM118
        self._blocks = {(tag >> 16, text(dataset, tag).upper()): tag & 0xFF for tag in creators}

    def values(self, attribute: Private) -> tuple[Any, ...]:
        """Wherever its block has been moved; in its usual place if an anonymiser has removed the creator."""
        tag = attribute.tag
        if block := self._blocks.get((tag >> 16, attribute.creator)):
            tag = tag & 0xFFFF00FF | block << 8
        elif not self._is_unclaimed(attribute):
            return ()
        element = self.dataset.get_item(tag_of(tag))
        try:
            if element is None or element.VR not in (None, "UN", "OB") or not element.value:
                return tuple(self.dataset[tag].value) if element and element.VR == "SQ" else values(self.dataset, tag)
            if attribute.vr == "SQ":
                return tuple(convert_SQ(element.value, is_implicit_VR=True, is_little_endian=True))
            return _parse(element.tag, attribute.vr, element.value, False, True)
        except (ValueError, OSError, BytesLengthException):
            return ()

    def numbers(self, *attributes: Private) -> tuple[float, ...]:
        """The values of these attributes, one after the other."""
        return _finite(tuple(value for attribute in attributes for value in self.values(attribute)))

    def hint(self, attribute: Private) -> float | None:
        """The attribute's first number."""
        return next(iter(_finite(self.values(attribute)[:1])), None)

    def within(self, sequence: Private) -> "Vendor | None":
        """The private attributes of the sequence's first item."""
        return next((Vendor(item, self._manufacturer) for item in self.values(sequence)), None)

    def _is_unclaimed(self, attribute: Private) -> bool:
        is_theirs = self._manufacturer.startswith(attribute.name.partition("_")[0])
        return is_theirs and tag_of(attribute.tag & 0xFFFF0000 | attribute.tag >> 8 & 0xFF) not in self.dataset


def values(dataset: Dataset, key: str | int) -> tuple[Any, ...]:
    """The values of an attribute that is not a sequence; none if it is absent or empty."""
    tag = tag_of(key)
    if int(tag) not in dataset.keys():  # noqa: SIM118  (most are absent, and this is by far the quickest test)
        return ()
    element = dataset.get_item(tag)
    if isinstance(element, RawDataElement):
        return _parse(element.tag, element.VR, element.value, element.is_implicit_VR, element.is_little_endian)
    return _as_tuple(element.value)


def text(dataset: Dataset, key: str | int) -> str:
    """For codes and comparisons only: the character set is not applied."""
    return "\\".join(map(str, values(dataset, key))).strip()


def terms(dataset: Dataset, keyword: str) -> tuple[str, ...]:
    """The values of a coded attribute, in upper case."""
    return tuple(str(term).strip().upper() for term in values(dataset, keyword))


def numbers(dataset: Dataset, key: str | int) -> tuple[float, ...]:
    """The values of a numeric attribute."""
    return tuple(map(float, values(dataset, key)))


def hints(dataset: Dataset, key: str | int) -> tuple[float, ...]:
    """Numbers that the image is sound without, so that malformed ones count as absent."""
    try:
        return _finite(values(dataset, key))
    except (TypeError, ValueError, BytesLengthException):
        return ()


def hint(dataset: Dataset, key: str | int) -> float | None:
    """The first of an attribute's `hints`."""
    found = hints(dataset, key)
    return found[0] if found else None


def first_item(dataset: Dataset, keyword: str) -> Dataset | None:
    """The first item of a sequence, if it has one."""
    tag = tag_of(keyword)
    return dataset[tag].value[0] if tag in dataset and dataset[tag].value else None


class Groups:
    """Where one frame's attributes are: in its own functional groups, the shared ones, or else the dataset."""

    def __init__(self, dataset: Dataset, per_frame: Dataset | None = None) -> None:
        self.dataset, self.per_frame = dataset, per_frame
        shared = first_item(dataset, "SharedFunctionalGroupsSequence")
        self._holders = [holder for holder in (per_frame, shared) if holder]

    def __getitem__(self, keyword: str) -> Dataset:
        for holder in self._holders:
            if item := first_item(holder, keyword):
                return item
        return self.dataset

    @property
    def frame_type(self) -> Dataset:
        """The dataset that holds FrameType."""
        found = (self[f"{kind}FrameTypeSequence"] for kind in ("MRImage", "CTImage", "XRay3D"))
        return next((group for group in found if group is not self.dataset), self.dataset)


@lru_cache(maxsize=4096)
def _parse(tag: BaseTag, vr: str | None, value: bytes | None, is_implicit: bool, is_little: bool) -> tuple[Any, ...]:
    if not value:
        return ()
    return _as_tuple(
        convert_raw_data_element(RawDataElement(tag, vr, len(value), value, 0, is_implicit, is_little)).value
    )


def _as_tuple(value: Any) -> tuple[Any, ...]:
    if value is None or value == "":
        return ()
    return tuple(value) if isinstance(value, MultiValue | list) else (value,)


def _finite(found: tuple[Any, ...]) -> tuple[float, ...]:
    try:
        parsed = tuple(map(float, found))
    except (TypeError, ValueError):
        return ()
    return parsed if math.isfinite(sum(parsed)) else ()
