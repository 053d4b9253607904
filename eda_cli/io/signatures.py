"""What a file holds, by its first bytes, since names can mislead."""

import re
import zlib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

GZIP = b"\x1f\x8b"
_HEAD = 544
"""Bytes: a NIfTI-2 header."""

_FORMATS = {
    "dicom": rb".{128}DICM|(?=[\x02\x08]\0.\0).{0,119}1\.2\.840\.10008",  # old files have no preamble
    "nifti": rb"(\x5c\x01\0\0|\0\0\x01\x5c).{340}n\+1\0|.{4}n\+2\0",
    "mgz": rb"\0\0\0\x01(\0\0(?!\0\0)..){4}\0\0\0[\0\x01\x03\x04\x0a]",
    "nrrd": rb"NRRD000\d",
    "metaimage": rb"(ObjectType *= *Image|NDims *= *\d)",
    "png": rb"\x89PNG\r\n",
    "jpeg": rb"\xff\xd8\xff",
    "tiff": rb"II[*+]\0|MM\0[*+]",
    "webp": rb"RIFF....WEBP",
    "bmp": rb"BM.{4}\0{4}..\0\0[\x0c\x28\x34\x38\x6c\x7c]\0\0\0",
    "gif": rb"GIF8[79]a",
    "avif": rb"....ftypavi[fs]",
    "jpeg2000": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
}
_FOREIGN = {
    "a HEIF photo": rb"....ftyp(hei[cxms]|hev[cx])",
    "a JPEG XL photo": rb"\0\0\0\x0cJXL ",
    "a Radiance photo": rb"#\?R(ADIANCE|GBE)",
    "an Interfile or ENVI header": rb"!INTERFILE|ENVI\s",
    "an MRtrix image": rb"mrtrix image",
    "a MINC or HDF5 file": rb"CDF[\x01\x02]|\x89HDF\r\n",
    "an archive": rb"PK\x03\x04|7z\xbc\xaf|Rar!\x1a|.{257}ustar",
    "a compressed file": rb"\x1f\x8b\x08|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd",
    "a pointer to a file in Git LFS or git-annex": rb"version https://git-lfs|/annex/objects/",
}
_READ_GZIPPED = ("nifti", "mgz")


class Content(NamedTuple):
    """What the start of a file shows."""

    format: str | None
    foreign: str | None
    """What it is, in words, if that is something that eda does not read."""
    head: bytes
    """The first bytes, after any gzip."""


def content_of(path: Path) -> Content:
    """Neither field is set for a file without a signature, which may be damaged."""
    with path.open("rb") as file:
        head = file.read(_HEAD)
        if is_gzipped := head.startswith(GZIP) and not re.match(_FORMATS["dicom"], head, re.DOTALL):
            packed, head = head + file.read(2**13), b""
            with suppress(zlib.error):
                head = zlib.decompressobj(wbits=31).decompress(packed, _HEAD)
    format, foreign = (
        next((name for name, start in table.items() if re.match(start, head, re.DOTALL)), None)
        for table in (_FORMATS, _FOREIGN)
    )
    if is_gzipped and format and format not in _READ_GZIPPED:
        return Content(None, f"a compressed {format} file", head)
    return Content(format, None if format else foreign, head)


def nifti_facts(head: bytes) -> tuple[int, int]:
    """The intent code and the bits a voxel, without the cost of loading nibabel. Zeros if it is no NIfTI header."""
    if head[344:348] in (b"n+1\0", b"ni1\0"):
        intent, bits = head[68:70], head[72:74]
    elif head[4:8] in (b"n+2\0", b"ni2\0"):
        intent, bits = head[504:508], head[14:16]
    else:
        return 0, 0
    step = -1 if head[0] else 1  # a big-endian header's length starts with a zero
    return int.from_bytes(intent[::step]), int.from_bytes(bits[::step])
