"""What NRRD and MetaImage share: a text header before the voxels, and SimpleITK as the decoder."""

import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import SimpleITK as sitk

from eda_cli.errors import EdaError
from eda_cli.geometry import LPS_TO_RAS, directions_of, spacing_of
from eda_cli.image import Image
from eda_cli.io.formats import files_named_by, format_of
from eda_cli.io.guards import DEFLATE_RATIO, check_no_surplus, check_room, check_size
from eda_cli.io.output import Output
from eda_cli.io.records import hash_voxels
from eda_cli.io.source import Header, Source
from eda_cli.io.streams import check_deflated, open_to_write
from eda_cli.io.values import as_voxels, cast

Packing = Literal["raw", "raw within", "deflated", "other"]
"""How voxels are stored: "raw" ones fill the file, and "raw within" ones have other bytes before them."""

RECORD_KEY = "eda_provenance"
MAX_HEADER = 2**22
_MODALITY_KEYS = ("modality", "0008|0060")
_MODALITIES = {"CT": "CT", "MET_MOD_CT": "CT", "MR": "MR", "MET_MOD_MR": "MR"}

sitk.ProcessObject.SetGlobalWarningDisplay(False)


@dataclass(frozen=True)
class TextHeader:
    """A header's fields, and how they say that the voxels are stored."""

    path: Path
    image_io: str
    """The name of ITK's decoder."""
    entries: list[tuple[str, str]]
    """Each line's name and value, as the file spells them."""
    size: int
    """In bytes."""
    data_name: str
    """Empty if the voxels follow the header."""

    @property
    def data_files(self) -> tuple[Path, ...]:
        """The file of a detached header's voxels."""
        name, data = self.data_name, self.path.parent / self.data_name
        if name.upper().startswith("LIST") or ("%" in name and not data.exists()):
            raise EdaError(f"{self.path} spreads its data over a list of files; convert it to a single file first")
        return (data,) if name else ()

    @property
    def modality(self) -> str | None:
        """CT or MR, under the keys and codes that MetaIO, Teem, and ITK's DICOM reader use."""
        stated = (value.lstrip(":=").strip() for name, value in self.entries if name.lower() in _MODALITY_KEYS)
        return next(filter(None, map(_MODALITIES.get, stated)), None)


@dataclass(frozen=True)
class _ItkHeader(Header):
    text: TextHeader


def shape(header: TextHeader) -> tuple[int, ...]:
    """The size of each axis, as ITK reads the header."""
    return _shape_of(_open(header))


def read(source: Source, header: TextHeader, packing: Packing, skipped: int = 0) -> Image:
    """The scan, whose voxels start `skipped` bytes after the header or into the data file."""
    reader, data = _open(header), source.files[-1]
    check_size(source.path, _shape_of(reader))
    needed, room = _data_size(reader), data.stat().st_size
    check_room(source.path, needed, room * (DEFLATE_RATIO if packing in ("deflated", "other") else 1))
    # ITK prints to stderr about short or damaged data, and can go on to return an image.
    start = skipped + (0 if header.data_name else header.size)
    if packing == "deflated":
        check_deflated(data, start, needed)
    elif packing != "other":
        check_room(data, needed, room - start)
    if packing == "raw":
        check_no_surplus(data, needed, room - start, 2 * reader.GetSize()[0])
    voxels, affine = _decode(source, reader)
    return Image(voxels, affine, header=_ItkHeader(source, voxels.shape, affine, header))


def sealed(image: Image, output: Output) -> tuple[np.ndarray, str, list[tuple[str, str]]]:
    """The voxels to store, their record, and the source's entries if they describe what is being written."""
    stored = cast(image.voxels, output.dtype or image.voxels.dtype, output.destination)
    record, own = output.seal(hash_voxels(stored)), image.header
    if isinstance(own, _ItkHeader) and own.source.format == format_of(output.destination):
        return stored, record, own.text.entries if output.is_result and own.shape == stored.shape else []
    return stored, record, []


def _open(header: TextHeader) -> Any:
    reader: Any = sitk.ImageFileReader()
    reader.SetImageIO(header.image_io)
    reader.SetFileName(str(header.path))
    reader.ReadImageInformation()
    return reader


def _decode(source: Source, reader: Any) -> tuple[np.ndarray, np.ndarray]:
    """The voxels and their affine."""
    file = reader.Execute()
    values = sitk.GetArrayFromImage(file).T
    if values.ndim > file.GetDimension():
        values = np.moveaxis(values, 0, -1).reshape(_shape_of(reader))
    dimension, affine = file.GetDimension(), np.eye(4)
    spatial = min(dimension, 3)
    axes = np.reshape(file.GetDirection(), (dimension, dimension)) * file.GetSpacing()
    affine[:spatial, :spatial] = axes[:spatial, :spatial]
    affine[:spatial, 3] = file.GetOrigin()[:spatial]
    return as_voxels(values, source.path), LPS_TO_RAS @ affine


def _shape_of(reader: Any) -> tuple[int, ...]:
    """A voxel's components, such as the gradients of a diffusion scan, become volumes."""
    components = reader.GetNumberOfComponents()
    return (*reader.GetSize(), 1)[: max(3, reader.GetDimension())] + ((components,) if components > 1 else ())


def _data_size(reader: Any) -> int:
    """In bytes, uncompressed."""
    return int(math.prod(_shape_of(reader)) * sitk.Image([1, 1], reader.GetPixelID()).GetSizeOfPixelComponent())


def lps_grid(image: Image) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each axis's direction as a row, the spacings and the origin."""
    affine = LPS_TO_RAS @ image.affine
    return directions_of(affine).T, spacing_of(affine), affine[:3, 3]


def store(output: Output, header: str, stored: np.ndarray, gzipped: bool = False) -> None:
    """Writes the text header and the little-endian voxels, to one file or two."""
    header_file, *detached = files_named_by(output.destination)
    preamble = os.fsencode(header)
    if detached:
        output.write_bytes(preamble, header_file)
    with open_to_write(output.staged(*detached), gzipped, b"" if detached else preamble) as stream:
        for part in stored.T:
            stream.write(part.astype(part.dtype.newbyteorder("<"), copy=False).tobytes())


def joined(values: Any, separator: str = " ") -> str:
    """Numbers as text that reads back exactly."""
    return separator.join(repr(value + 0) for value in np.ravel(values).tolist())
