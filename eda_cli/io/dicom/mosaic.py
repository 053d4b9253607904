"""Volumes that are stored as one sheet of tiles: Siemens mosaics and United Imaging grids."""

import math
import warnings
from typing import NamedTuple

import numpy as np
from pydicom.dataset import Dataset
from pydicom.values import convert_SQ

from eda_cli.io.dicom import tags

_SIEMENS_COUNT = 0x0019100A
_UIH_TILES = 0x00651051


class Sheet(NamedTuple):
    size: tuple[int, int]
    """Rows and columns of one tile."""
    tiles: list[tuple[tuple[int, int], tuple[float, ...]]]
    """The first row and column of each tile, and its position in the patient."""


def is_tiled(dataset: Dataset) -> bool:
    if {"MOSAIC", "VFRAME"} & set(tags.terms(dataset, "ImageType")):
        return True
    return tags.text(dataset, 0x00190010) == "SIEMENS MR HEADER" and _SIEMENS_COUNT in dataset


def unpack(dataset: Dataset, size: tuple[int, int]) -> Sheet | None:
    """None where the private tags that give the tiles' number and order are gone."""
    is_uih = "VFRAME" in tags.terms(dataset, "ImageType")
    positions = _uih_positions(dataset) if is_uih else _siemens_positions(dataset, size)
    if not positions:
        return None
    across = _tiles_across(len(positions))
    down = math.ceil(len(positions) / across) if is_uih else across
    if size[0] % down or size[1] % across:
        return None
    rows, columns = size[0] // down, size[1] // across
    corners = [(index // across * rows, index % across * columns) for index in range(len(positions))]
    return Sheet((rows, columns), list(zip(corners, positions, strict=True)))


def _tiles_across(count: int) -> int:
    return math.ceil(math.sqrt(count))


def _uih_positions(dataset: Dataset) -> list[tuple[float, ...]]:
    if _UIH_TILES not in dataset:
        return []
    tiles = dataset[_UIH_TILES].value
    if isinstance(tiles, bytes):  # Implicit VR does not say that it is a sequence
        tiles = convert_SQ(tiles, is_implicit_VR=True, is_little_endian=True)
    return [tags.numbers(item, "ImagePositionPatient") for item in tiles or ()]


def _siemens_positions(dataset: Dataset, size: tuple[int, int]) -> list[tuple[float, ...]]:
    warnings.filterwarnings("ignore", "The DICOM readers are highly experimental")
    from nibabel.nicom import csareader

    header = csareader.get_csa_header(dataset, "image")
    if header is None:
        return []
    count, normal = csareader.get_n_mosaic(header), csareader.get_slice_normal(header)
    step = tags.hint(dataset, "SpacingBetweenSlices")
    if not count or count > math.prod(size) or normal is None or not step:
        return []
    # The stated position is that of a sheet-sized image around the first tile's centre.
    along_row, along_column = np.reshape(tags.numbers(dataset, "ImageOrientationPatient"), (2, 3))
    down, across = np.array(size) * (1 - 1 / _tiles_across(count)) / 2 * tags.numbers(dataset, "PixelSpacing")
    first = np.array(tags.numbers(dataset, "ImagePositionPatient")) + down * along_column + across * along_row
    return [tuple((first + index * abs(step) * normal).tolist()) for index in range(count)]
