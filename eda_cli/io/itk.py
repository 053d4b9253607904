"""What NRRD and MetaImage share: a text header before the voxels, and SimpleITK as the decoder."""

import math
import os
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from eda_cli.errors import EdaError
from eda_cli.geometry import LPS_TO_RAS, directions_of, spacing_of
from eda_cli.image import Image
from eda_cli.io.formats import files_named_by
from eda_cli.io.guards import DEFLATE_RATIO, check_no_surplus, check_room, check_size
from eda_cli.io.output import Output
from eda_cli.io.source import Source
from eda_cli.io.streams import open_to_write
from eda_cli.io.values import as_voxels

RECORD_KEY = "eda_provenance"
MAX_HEADER = 2**22
_MODALITY_KEYS = ("modality", "0008|0060")
_MODALITIES = {"CT": "CT", "MET_MOD_CT": "CT", "MR": "MR", "MET_MOD_MR": "MR"}

sitk.ProcessObject.SetGlobalWarningDisplay(False)


def open_header(path: Path, image_io: str) -> Any:
    reader: Any = sitk.ImageFileReader()
    reader.SetImageIO(image_io)
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    return reader


def shape_of(reader: Any) -> tuple[int, ...]:
    """A voxel's components, such as the gradients of a diffusion scan, become volumes."""
    components = reader.GetNumberOfComponents()
    return (*reader.GetSize(), 1)[: max(3, reader.GetDimension())] + ((components,) if components > 1 else ())


def data_size(reader: Any) -> int:
    """In bytes, uncompressed."""
    return int(math.prod(shape_of(reader)) * sitk.Image([1, 1], reader.GetPixelID()).GetSizeOfPixelComponent())


def check_claim(source: Source, reader: Any, is_compressed: bool) -> None:
    check_size(source.path, shape_of(reader))
    room = sum(file.stat().st_size for file in source.files[1:] or source.files)
    check_room(source.path, data_size(reader), room * (DEFLATE_RATIO if is_compressed else 1))


def check_raw(data: Path, start: int, reader: Any) -> None:
    """Uncompressed voxels from `start` on must fill the file."""
    room = data.stat().st_size - start
    check_room(data, data_size(reader), room)
    check_no_surplus(data, data_size(reader), room, 2 * reader.GetSize()[0])


def decode(source: Source, reader: Any) -> tuple[np.ndarray, np.ndarray]:
    """The voxels and their affine."""
    file = reader.Execute()
    values = sitk.GetArrayFromImage(file).T
    if values.ndim > file.GetDimension():
        values = np.moveaxis(values, 0, -1).reshape(shape_of(reader))
    dimension, affine = file.GetDimension(), np.eye(4)
    spatial = min(dimension, 3)
    axes = np.reshape(file.GetDirection(), (dimension, dimension)) * file.GetSpacing()
    affine[:spatial, :spatial] = axes[:spatial, :spatial]
    affine[:spatial, 3] = file.GetOrigin()[:spatial]
    return as_voxels(values, source.path), LPS_TO_RAS @ affine


def lps_grid(image: Image) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each axis's direction as a row, the spacings and the origin."""
    affine = LPS_TO_RAS @ image.affine
    return directions_of(affine).T, spacing_of(affine), affine[:3, 3]


def check_data_name(name: str, path: Path) -> Path:
    if name.upper().startswith("LIST") or ("%" in name and not (path.parent / name).exists()):
        raise EdaError(f"{path} spreads its data over a list of files; convert it to a single file first")
    return path.parent / name


def modality_in(fields: dict[str, str]) -> str | None:
    """CT or MR, under the keys and codes that MetaIO, Teem, and ITK's DICOM reader use."""
    stated = (value for name, value in fields.items() if name.lower() in _MODALITY_KEYS)
    return next(filter(None, map(_MODALITIES.get, stated)), None)


def store(output: Output, header: str, stored: np.ndarray, gzipped: bool = False) -> None:
    """Writes the text header and the little-endian voxels, to one file or two."""
    header_file, *detached = files_named_by(output.destination)
    preamble = os.fsencode(header)
    if detached:
        output.write_bytes(preamble, header_file)
    with open_to_write(output.staged(*detached), gzipped, b"" if detached else preamble) as stream:
        for part in stored.T:
            stream.write(part.astype(part.dtype.newbyteorder("<"), copy=False).tobytes())


def own_header(image: Image, format: str, output: Output) -> Any:
    """The source's fields, if they describe what is being written."""
    header = image.header
    is_same = header and header.source.format == format and header.shape == image.voxels.shape
    return header.native if is_same and output.is_result else None


def joined(values: Any, separator: str = " ") -> str:
    return separator.join(repr(value + 0) for value in np.ravel(values).tolist())
