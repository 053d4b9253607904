"""Quick access to attribute values. The slices of a series repeat most of theirs, so each is parsed only once."""

from functools import cache, lru_cache
from typing import Any

from pydicom.dataelem import RawDataElement, convert_raw_data_element
from pydicom.dataset import Dataset
from pydicom.multival import MultiValue
from pydicom.tag import BaseTag, Tag

MARKER_TAG = Tag(0x00ED, 0x0010)
RECORD_TAG = Tag(0x00ED, 0x1001)

tag_of = cache(Tag)


def values(dataset: Dataset, key: str | int) -> tuple[Any, ...]:
    """The values of an attribute that is not a sequence; none if it is absent or empty."""
    element = dataset.get_item(tag_of(key))
    if element is None:
        return ()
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


def hint(dataset: Dataset, key: str | int) -> float | None:
    """A number that the image is sound without, so that a malformed one counts as absent."""
    try:
        return next(iter(numbers(dataset, key)), None)
    except (TypeError, ValueError):
        return None


def first_item(dataset: Dataset, keyword: str) -> Dataset | None:
    """The first item of a sequence, if it has one."""
    tag = tag_of(keyword)
    return dataset[tag].value[0] if tag in dataset and dataset[tag].value else None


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
