"""Several paths that a user names at once."""

from collections.abc import Sequence
from pathlib import Path

from eda_cli.io.discover import find_sources, is_dicom
from eda_cli.io.formats import scan_module
from eda_cli.io.source import Source


def group_slices(paths: Sequence[Path]) -> list[list[Path]]:
    """DICOM files from one folder belong together, as after `series/*.dcm`. Any other path stands alone."""
    groups: dict[object, list[Path]] = {}
    for position, path in enumerate(paths):
        groups.setdefault(path.parent if path.is_file() and is_dicom(path) else position, []).append(path)
    return list(groups.values())


def find_group(group: list[Path]) -> list[Source]:
    return find_sources(group[0]) if len(group) == 1 else scan_module("dicom").sources_of_files(group, [])
