"""Files in and out. Importing this is cheap: a format's library loads when that format is first used."""

from eda_cli.io.discover import find_sources
from eda_cli.io.formats import PHOTO_FORMATS, format_of
from eda_cli.io.masks import read_mask, read_photo_mask
from eda_cli.io.read import read_image, read_photo, voxel_count
from eda_cli.io.sidecar import existing_record, is_occupied, sidecar_of
from eda_cli.io.source import Source
from eda_cli.io.values import DTYPES
from eda_cli.io.write import check_writable, write_image, write_photo

__all__ = [
    "DTYPES",
    "PHOTO_FORMATS",
    "Source",
    "check_writable",
    "existing_record",
    "find_sources",
    "format_of",
    "is_occupied",
    "read_image",
    "read_mask",
    "read_photo",
    "read_photo_mask",
    "sidecar_of",
    "voxel_count",
    "write_image",
    "write_photo",
]
