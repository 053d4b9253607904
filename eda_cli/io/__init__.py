"""Files in and out. Importing this is cheap: a format's library loads when that format is first used."""

from eda_cli.io.discovery import Survey, cases_in, find_group, find_sources, group_slices, survey
from eda_cli.io.formats import PHOTO_FORMATS, check_output_name, files_named_by, format_of, output_name, stem_of
from eda_cli.io.guards import exists_already, reading, unwritable_part
from eda_cli.io.images import (
    check_writable,
    grid_of,
    holds_photo,
    only_source,
    read_image,
    read_photo,
    shape_of,
    write_image,
    write_photo,
)
from eda_cli.io.kinds import is_guess
from eda_cli.io.masks import read_mask, read_photo_mask, structure_file_at, structures_at
from eda_cli.io.metadata import metadata_files, metadata_of
from eda_cli.io.output import check_can_write, replace_file
from eda_cli.io.records import (
    VOXELS_KEY,
    embedded_record,
    existing_record,
    find_record,
    hash_file,
    hash_files,
    hash_photo,
    hash_voxels,
    is_as_written,
    is_occupied,
    read_sidecar,
    sidecar_of,
    voxels_match,
)
from eda_cli.io.source import FOREIGN, UNREADABLE, Source, stated_modality

__all__ = [
    "FOREIGN",
    "PHOTO_FORMATS",
    "UNREADABLE",
    "VOXELS_KEY",
    "Source",
    "Survey",
    "cases_in",
    "check_can_write",
    "check_output_name",
    "check_writable",
    "embedded_record",
    "existing_record",
    "exists_already",
    "files_named_by",
    "find_group",
    "find_record",
    "find_sources",
    "format_of",
    "grid_of",
    "group_slices",
    "hash_file",
    "hash_files",
    "hash_photo",
    "hash_voxels",
    "holds_photo",
    "is_as_written",
    "is_guess",
    "is_occupied",
    "metadata_files",
    "metadata_of",
    "only_source",
    "output_name",
    "read_image",
    "read_mask",
    "read_photo",
    "read_photo_mask",
    "read_sidecar",
    "reading",
    "replace_file",
    "shape_of",
    "sidecar_of",
    "stated_modality",
    "stem_of",
    "structure_file_at",
    "structures_at",
    "survey",
    "unwritable_part",
    "voxels_match",
    "write_image",
    "write_photo",
]
