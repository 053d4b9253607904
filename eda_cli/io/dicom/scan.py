"""Reading the headers of many files, and noticing those that are damaged."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from pydicom import uid

from eda_cli.errors import EdaError
from eda_cli.io.dicom.frames import Frame, frames_of
from eda_cli.io.dicom.instance import Series, instance_of, is_non_image, read_header, series_of, sop_class_of
from eda_cli.io.guards import damaged, reading


class Casualty(NamedTuple):
    path: Path
    problem: str
    series: Series | None = None
    """None if too little is left of the file to tell."""


class NonImage(NamedTuple):
    path: Path
    series: Series
    kind: str


@dataclass
class Findings:
    frames: list[Frame] = field(default_factory=list)
    non_images: list[NonImage] = field(default_factory=list)
    casualties: list[Casualty] = field(default_factory=list)


def scan(paths: Iterable[Path]) -> Findings:
    findings = Findings()
    for path in paths:
        series = None
        try:
            with reading(path):
                dataset = read_header(path)
                if sop_class_of(dataset) == uid.MediaStorageDirectoryStorage:
                    continue
                if is_non_image(dataset):
                    findings.non_images.append(NonImage(path, series_of(dataset, path), sop_class_of(dataset).name))
                    continue
                if "Rows" in dataset:  # it comes after all that identifies the series, so none of that is cut off
                    series = series_of(dataset, path)
                findings.frames += frames_of(dataset, instance_of(dataset, path))
        except EdaError as error:
            findings.casualties.append(Casualty(path, str(error), series))
    return findings


def lookalikes(dicom_files: Iterable[Path], other_files: Iterable[Path]) -> list[Casualty]:
    """Files named like the DICOM files beside them, without being DICOM: what a failed transfer leaves."""
    patterns = set(map(_name_pattern, dicom_files))
    return [
        Casualty(path, str(damaged(path, "it is named like the slices beside it, but is not DICOM")))
        for path in other_files
        if _name_pattern(path) in patterns
    ]


def _name_pattern(path: Path) -> tuple[Path, str]:
    return path.parent, re.sub(r"[0-9a-fA-F]*\d[0-9a-fA-F]*", "#", path.name)
