"""Reading and writing an image, whatever its format, and refusing early what cannot be written."""

import math
import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from eda_cli.errors import EdaError, UnsuitableError
from eda_cli.geometry import is_invertible
from eda_cli.image import Image, Photo
from eda_cli.io.discovery import find_sources
from eda_cli.io.formats import PHOTO_FORMATS, check_output_name, files_named_by, format_of, rival_headers, scan_module
from eda_cli.io.guards import damaged, reading, unwritable_part, writing
from eda_cli.io.metadata import volumes_beside
from eda_cli.io.output import publishing
from eda_cli.io.records import output_files, sidecar_of
from eda_cli.io.source import Header, Source
from eda_cli.io.values import check_dtype
from eda_cli.provenance import Record

_LONGEST_NAME = 255
"""Bytes, on most file systems."""


def read_image(source: Source, *, window: tuple[float, float] | None = None) -> Image:
    """A scan in real-world values. `window` is the (level, width) in HU that a grey picture's range stands for."""
    if source.problem:
        raise EdaError(source.problem)
    if window and source.format not in PHOTO_FORMATS:
        raise EdaError(f"--window is for pictures such as PNG, and {source.path} has its own units; leave it out")
    with reading(source.path):
        if window:
            from eda_cli.io import picture_slice

            image = picture_slice.read(source, window)
        else:
            image = scan_module(source.format).read(source)
    if not is_invertible(image.affine):
        raise damaged(source.path, "its voxel sizes or directions are zero or not finite")
    return replace(image, volumes=image.volumes or volumes_beside(source.path, math.prod(image.voxels.shape[3:])))


def read_photo(source: Source) -> Photo:
    """A photo, turned the way that viewers display it."""
    from eda_cli.io import picture

    if not source.is_photo:
        raise UnsuitableError(f"{source.path} is a {source.format} scan, not a photo; give one such as a PNG or JPEG")
    if source.problem:
        raise EdaError(source.problem)
    with reading(source.path):
        if source.wraps_photo:
            from eda_cli.io.dicom import photo

            return photo.read(source)
        return picture.read(source.path)


def holds_photo(source: Source) -> bool:
    """Whether it is a picture, and not a TIFF that can only be read as a scan."""
    if source.format != "tiff" or source.problem:
        return source.is_photo
    from eda_cli.io import picture_slice

    with reading(source.path):
        return picture_slice.stack_shape(source) is None


def only_source(path: Path) -> Source:
    """The image at a path that must hold exactly one."""
    sources = find_sources(path)
    if len(sources) != 1:
        raise EdaError(f"{path} holds {len(sources)} images; name exactly one")
    return sources[0]


def shape_of(source: Source) -> tuple[int, ...]:
    """From the header alone."""
    if source.problem:
        raise EdaError(source.problem)
    with reading(source.path):
        return tuple(map(int, scan_module(source.format).shape(source)))


def grid_of(source: Source) -> tuple[float, ...]:
    """Equal for NIfTI files whose voxels lie in the same places. From the header alone."""
    from eda_cli.io import nifti

    with reading(source.path):
        return *shape_of(source)[:3], *nifti.affine(source).round(2).flat


def check_writable(like: Source, destination: Path, dtype: str | None) -> None:
    """Refuses, before any computing, a destination that cannot take the result of `like`."""
    _check_format(like, destination, dtype)
    if format_of(destination) in PHOTO_FORMATS and not holds_photo(like) and not like.problem:
        with reading(like.path):
            _check_single_slice(scan_module(like.format).shape(like), like, destination)
    _check_place(destination, like.files)


def check_can_hold(like: Source, destination: Path, *, is_photo: bool, is_result: bool, is_map: bool) -> None:
    """Refuses, before any computing, a format that is not for this kind of output. A map has fractions."""
    format = format_of(destination) or "dicom"
    if format == "dicom" and not is_result:
        cause = "only the result can be DICOM"
    elif is_photo and format not in PHOTO_FORMATS and not (format == "dicom" and like.wraps_photo):
        cause = "a photo's outputs are pictures"
    elif is_photo and is_map and format == "jpeg":
        cause = "JPEG would change its values"
    elif not is_photo and is_map and format in PHOTO_FORMATS and (format != "tiff" or not _is_stack(like)):
        cause = "a picture holds only whole numbers"
    else:
        return
    raise EdaError(
        f"cannot write {destination}: {cause}; choose {'.png or .tif' if is_photo else 'a name like .nii.gz'}"
    )


def _is_stack(source: Source) -> bool:
    return source.format == "tiff" and not holds_photo(source)


def write_image(
    image: Image,
    destination: Path,
    *,
    dtype: str | None = None,
    record: Record,
    description: str,
    overwrite: bool,
) -> None:
    """Writes the image and its record. A destination without an image extension is a DICOM series' folder."""
    inputs = image.header.files if image.header else ()
    voxels = np.asfortranarray(image.voxels, np.uint8 if image.voxels.dtype == bool else None)  # as files store them
    header = _header_if_valid(image)
    image = replace(image, voxels=voxels, header=header)
    format = format_of(destination) or "dicom"
    _check_format(header.source if header else None, destination, dtype)
    if format in PHOTO_FORMATS:
        _check_single_slice(image.voxels.shape, header.source if header else None, destination)
    _check_place(destination, inputs)
    with publishing(destination, len(inputs), record, overwrite) as output:
        output.dtype, output.description = dtype, description
        scan_module(format).write(image, output)


def write_photo(photo: Photo, destination: Path, *, record: Record, overwrite: bool, description: str = "EDA") -> None:
    """Writes the photo and its record. Only one that came from DICOM can be written as DICOM."""
    from eda_cli.io import picture

    write = picture.write
    if format_of(destination) in ("dicom", None):
        from eda_cli.io.dicom import photo as dicom_photo

        write = dicom_photo.write if isinstance(photo.header, dicom_photo.DicomPhotoHeader) else write
    if write is picture.write and format_of(destination) not in PHOTO_FORMATS:
        raise EdaError(f"cannot write a photo to {destination}; choose a name that ends in .png, .jpg or .tif")
    _check_place(destination, photo.header.files if photo.header else ())
    with publishing(destination, 1, record, overwrite) as output:
        output.description = description
        write(photo, output)


def _header_if_valid(image: Image) -> Header | None:
    """A header describes the grid that it was read with, and would misplace any other."""
    header = image.header
    if isinstance(header, Header) and header.shape[:3] == image.voxels.shape[:3]:
        return header if np.array_equal(header.affine, image.affine) else None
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


def _check_single_slice(shape: tuple[int, ...], like: Source | None, destination: Path) -> None:
    """A TIFF could hold any other volume too, but not its position and orientation."""
    if like and like.format == format_of(destination) == "tiff":
        return
    if sum(size > 1 for size in shape[:3]) > 2 or any(size > 1 for size in shape[3:]):
        size = "x".join(map(str, shape))
        raise EdaError(f"{destination} can hold one slice, not {size} voxels; choose a name like .nii.gz")


def _check_place(destination: Path, inputs: tuple[Path, ...]) -> None:
    with writing(destination):
        _check_name(destination)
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


def _check_name(destination: Path) -> None:
    if format_of(destination):  # a folder may mirror one of any name
        check_output_name(destination)
    if len(os.fsencode(sidecar_of(destination).name)) > _LONGEST_NAME:
        raise EdaError(f"cannot write {destination}: with .eda.json added, its name is too long; choose a shorter one")
    is_detached = format_of(destination) in ("nrrd", "metaimage") and len(files_named_by(destination)) > 1
    if is_detached and any(character in destination.name for character in "\r\n"):
        raise EdaError(
            f"cannot write {destination}: a header cannot name a file with a line break; choose another name"
        )


def _check_data_file_is_free(destination: Path) -> None:
    """`overwrite` is for the output that was named, not for another image's voxels."""
    data = files_named_by(destination)[-1]
    for header in filter(Path.is_file, rival_headers(destination)):
        if data.exists() and data in find_sources(header)[0].files:
            raise EdaError(f"{destination} would overwrite {data}, the voxels of {header}; choose another name")


def _identity(file: Path) -> tuple[int, int]:
    status = file.stat()
    return status.st_dev, status.st_ino
