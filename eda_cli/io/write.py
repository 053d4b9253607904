"""Writing an image, whatever its format, and refusing early what cannot be written."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from eda_cli.errors import EdaError
from eda_cli.image import Image, Photo
from eda_cli.io.discover import find_sources
from eda_cli.io.formats import PHOTO_FORMATS, files_named_by, format_of, rival_headers, scan_module
from eda_cli.io.guards import reading, unwritable_part, writing
from eda_cli.io.output import publishing
from eda_cli.io.sidecar import output_files, sidecar_of
from eda_cli.io.source import Header, Source
from eda_cli.io.values import check_dtype


def check_writable(like: Source, destination: Path, dtype: str | None) -> None:
    """Refuses, before any computing, a destination that cannot take the result of `like`."""
    _check_format(like, destination, dtype)
    if format_of(destination) in PHOTO_FORMATS and like.format not in PHOTO_FORMATS and not like.problem:
        with reading(like.path):
            _check_single_slice(scan_module(like.format).shape(like), destination)
    _check_place(destination, like.files)


def write_image(
    image: Image,
    destination: Path,
    *,
    dtype: str | None = None,
    record: dict[str, Any],
    description: str,
    overwrite: bool,
) -> None:
    """Writes the image and its record. A destination without an image extension is a DICOM series' folder."""
    inputs = image.header.source.files if image.header else ()
    voxels = np.asfortranarray(image.voxels, np.uint8 if image.voxels.dtype == bool else None)  # as files store them
    image = replace(image, voxels=voxels, header=_header_if_valid(image))
    format = format_of(destination) or "dicom"
    _check_format(image.header.source if image.header else None, destination, dtype)
    if format in PHOTO_FORMATS:
        _check_single_slice(image.voxels.shape, destination)
    _check_place(destination, inputs)
    with publishing(destination, len(inputs), record, overwrite) as output:
        output.dtype, output.description = dtype, description
        scan_module(format).write(image, output)


def write_photo(photo: Photo, destination: Path, *, record: dict[str, Any], overwrite: bool) -> None:
    from eda_cli.io import picture

    if format_of(destination) not in PHOTO_FORMATS:
        raise EdaError(f"cannot write a photo to {destination}; choose a name that ends in .png, .jpg or .tif")
    _check_place(destination, (photo.header.path,) if photo.header else ())
    with publishing(destination, 1, record, overwrite) as output:
        picture.write(photo, output)


def _header_if_valid(image: Image) -> Header | None:
    """A header describes the grid that it was read with, and would misplace any other."""
    header: Header | None = image.header
    if header and header.shape[:3] == image.voxels.shape[:3] and np.array_equal(header.affine, image.affine):
        return header
    return None


def _check_format(like: Source | None, destination: Path, dtype: str | None) -> None:
    format = format_of(destination) or "dicom"
    stack = like.stack if like else None
    if dtype:
        check_dtype(dtype, scan_module(format).STORED_TYPES, destination)
    if format == "dicom":
        if like is None or like.format != "dicom":
            raise EdaError(f"cannot write {destination}: DICOM output needs a DICOM input; choose a name like .nii.gz")
        if format_of(destination) and len(like.files) > 1:
            raise EdaError(f"{destination} is one file, but the series has {len(like.files)}; give a folder instead")
    elif stack and stack.no_affine and format not in PHOTO_FORMATS:
        raise EdaError(f"cannot write {destination}: {stack.no_affine}; write DICOM by giving a folder")


def _check_single_slice(shape: tuple[int, ...], destination: Path) -> None:
    if sum(size > 1 for size in shape[:3]) > 2 or any(size > 1 for size in shape[3:]):
        size = "x".join(map(str, shape))
        raise EdaError(f"{destination} can hold one slice, not {size} voxels; choose a name like .nii.gz")


def _check_place(destination: Path, inputs: tuple[Path, ...]) -> None:
    with writing(destination):
        is_folder = format_of(destination) is None
        if destination.exists() and destination.is_dir() != is_folder:
            found, wanted = ("file", "folder") if is_folder else ("folder", "file")
            raise EdaError(f"{destination} is a {found}, but the output is a {wanted}; choose another output")
        taken = {_identity(file) for file in output_files(destination, len(inputs)) if file.exists()}
        if taken and any(_identity(file) in taken for file in inputs if file.exists()):
            raise EdaError(f"{destination} would overwrite the input; choose another output")
        _check_data_file_is_free(destination)
        beside = sidecar_of(destination).absolute().parent
        for place in (beside, destination) if destination.is_dir() else (beside,):
            if folder := unwritable_part(place):
                raise EdaError(f"cannot write {destination}: {folder} is not a writable folder; choose another output")


def _check_data_file_is_free(destination: Path) -> None:
    """`overwrite` is for the output that was named, not for another image's voxels."""
    data = files_named_by(destination)[-1]
    for header in filter(Path.is_file, rival_headers(destination)):
        if data.exists() and data in find_sources(header)[0].files:
            raise EdaError(f"{destination} would overwrite {data}, the voxels of {header}; choose another name")


def _identity(file: Path) -> tuple[int, int]:
    status = file.stat()
    return status.st_dev, status.st_ino
