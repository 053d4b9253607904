"""SHA-256 of files and of voxels."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from eda_cli.image import Photo


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_arrays(arrays: Iterable[np.ndarray]) -> str:
    """Over the little-endian values of each array in turn, last axis fastest."""
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).data)
    return digest.hexdigest()


def hash_voxels(voxels: np.ndarray) -> str:
    """In the order of a NIfTI file: first axis fastest."""
    return hash_arrays(voxels.T)


def hash_photo(photo: Photo) -> str:
    return hash_arrays([photo.pixels] if photo.alpha is None else [photo.pixels, photo.alpha])
