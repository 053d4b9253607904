"""Datasets as Explicit VR Little Endian. An element that repeats from slice to slice is encoded only once."""

from typing import Any

import numpy as np
from pydicom import uid
from pydicom.dataelem import DataElement, RawDataElement
from pydicom.dataset import Dataset
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_data_element
from pydicom.hooks import raw_element_vr
from pydicom.tag import BaseTag
from pydicom.valuerep import STR_VR

from eda_cli.io.dicom.instance import PIXEL_DATA
from eda_cli.io.dicom.tags import tag_of
from eda_cli.version import __version__

Elements = dict[int, bytes]
"""Encoded elements, by tag."""

_IMPLEMENTATION_UID = "2.25.187094331862459210736528410964372915053"
_PIXELS = int(PIXEL_DATA)
_WORD_SIZES = {"OW": 2, "OF": 4, "OL": 4, "OD": 8, "OV": 8}


class Encoder:
    """Encodes the files of one series."""

    def __init__(self) -> None:
        self._previous: dict[int, tuple[Any, bytes]] = {}

    def elements(self, dataset: Dataset) -> Elements:
        """Text keeps its bytes, so that no character set has to survive a round trip."""
        encoded, character_set = {}, dataset.get("SpecificCharacterSet")
        for tag, element in list(dataset.items()):
            number = int(tag)
            if not _is_kept(number):
                continue
            if not isinstance(element, RawDataElement):
                encoded[number] = encode(_explicit(dataset, tag), character_set)
                continue
            content = (element.VR, element.value, element.is_little_endian)
            if self._previous.get(number, (None,))[0] != content:
                self._previous[number] = (content, encode(_explicit(dataset, tag), character_set))
            encoded[number] = self._previous[number][1]
        return encoded

    def file(self, elements: Elements, sop_class: str, sop_uid: str, pixels: np.ndarray) -> bytes:
        """A whole file, with its preamble and meta group."""
        meta = b"".join(
            self._meta_element(keyword, vr, value)
            for keyword, vr, value in (
                ("FileMetaInformationVersion", "OB", b"\0\1"),
                ("MediaStorageSOPClassUID", "UI", sop_class),
                ("MediaStorageSOPInstanceUID", "UI", sop_uid),
                ("TransferSyntaxUID", "UI", uid.ExplicitVRLittleEndian),
                ("ImplementationClassUID", "UI", _IMPLEMENTATION_UID),
                ("ImplementationVersionName", "SH", f"EDA {__version__}"[:16]),
            )
        )
        start = [bytes(128), b"DICM", self._meta_element("FileMetaInformationGroupLength", "UL", len(meta)), meta]
        # Written here, which spares three copies of the pixels.
        vr, padding = b"OW" if pixels.itemsize > 1 else b"OB", bytes(pixels.nbytes % 2)
        pixel_tag = b"\xe0\x7f\x10\x00%b\0\0%b" % (vr, (pixels.nbytes + len(padding)).to_bytes(4, "little"))
        return b"".join([*start, *(elements[tag] for tag in sorted(elements)), pixel_tag, pixels.data, padding])

    def _meta_element(self, keyword: str, vr: str, value: Any) -> bytes:
        tag = tag_of(keyword)
        if self._previous.get(int(tag), (None,))[0] != value:
            self._previous[int(tag)] = (value, encode(DataElement(tag, vr, value)))
        return self._previous[int(tag)][1]


def copied_elements(header: bytes, layout: np.ndarray) -> Elements | None:
    """The elements of an Explicit VR Little Endian file, without parsing it again. None if it is oddly encoded."""
    words = np.frombuffer(header, np.uint8)[layout[1, :, None] + [2, 3, 0, 1]].view("<u4").ravel()
    if not np.array_equal(words, layout[0]) or (layout[1, 1:] <= layout[1, :-1]).any():
        return None
    tags, starts = layout.tolist()
    return {tag: header[start:end] for tag, start, end in zip(tags, starts, starts[1:], strict=False) if _is_kept(tag)}


def sequence_of_one(tag: BaseTag, item: Elements) -> bytes:
    """An encoded sequence with this item."""
    content = b"".join(item[key] for key in sorted(item))
    value = b"\xfe\xff\x00\xe0" + len(content).to_bytes(4, "little") + content
    return encode(RawDataElement(tag, "SQ", len(value), value, 0, False, True))


def _is_kept(tag: int) -> bool:
    """All but the command and meta groups, group lengths, and the old pixels with whatever follows them."""
    return 0x00030000 < tag < _PIXELS and tag & 0xFFFF != 0


def encode(element: DataElement | RawDataElement, character_set: Any = None) -> bytes:
    """One element, with its tag and length."""
    buffer = DicomBytesIO()
    buffer.is_little_endian, buffer.is_implicit_VR = True, False
    write_data_element(buffer, element, character_set)
    return bytes(buffer.getvalue())


def _explicit(dataset: Dataset, tag: BaseTag) -> DataElement | RawDataElement:
    element = dataset.get_item(tag, keep_deferred=True)
    if isinstance(element, RawDataElement):
        found: dict[str, Any] = {"VR": element.VR}
        if element.VR is None:
            raw_element_vr(element, found, ds=dataset)
        vr = found["VR"]
        has_same_bytes = element.is_little_endian and len(vr) == 2 and not (vr == "SQ" and element.is_implicit_VR)
        if has_same_bytes or vr in STR_VR or vr == "UN":
            return element._replace(VR=vr, value=element.value or b"")
    converted = dataset[tag]
    if dataset.original_encoding[1] is False:
        _swap_words(converted)
    return converted


def _swap_words(element: DataElement) -> None:
    """pydicom converts the numbers of a big-endian file, but not the words of its overlays and lookup tables."""
    if element.VR == "SQ":
        for item in element.value:
            for child in item:
                _swap_words(child)
    elif element.VR in _WORD_SIZES and element.value:
        element.value = np.frombuffer(element.value, f"u{_WORD_SIZES[element.VR]}").byteswap().tobytes()
