"""Where in an output folder each result goes."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from eda_cli import io, provenance
from eda_cli.batch.bids import Derivatives
from eda_cli.batch.finding import Found
from eda_cli.batch.request import Request
from eda_cli.errors import EdaError
from eda_cli.io import read_sidecar
from eda_cli.jobs import naming
from eda_cli.jobs.job import Job
from eda_cli.jobs.paths import absolute, relative


def common_folder(paths: Sequence[Path]) -> Path:
    return Path(os.path.commonpath([absolute(path if path.is_dir() else path.parent) for path in paths]))


def goes_straight_in(source: io.Source, paths: Sequence[Path], found: Found) -> bool:
    if source.format == "dicom":
        return len(paths) == 1 or (all(path.is_file() for path in paths) and len(found.everything) <= 1)
    return len(paths) == 1 and relative(source.path, common_folder(paths)) == Path(source.name)


def mirrored(request: Request, found: Found, root: Path, output: Path, derivatives: Derivatives | None) -> list[Job]:
    places = [relative(source.path, root) for source in found.everything]
    occupants = Counter(folder for place in places for folder in (place, *place.parents))
    jobs = []
    for source, was_named in found.suitable:
        place = relative(source.path, root)
        if source.format == "dicom":
            place = _dicom_place(source, place, occupants[place] > 1)
        elif derivatives:
            place = derivatives.renamed(place)
        jobs.append(Job(request.task, source, output / place, request.mask, side_output(request, place), was_named))
    return jobs


def side_output(request: Request, place: Path) -> Path | None:
    side = request.side_output
    return side if side is None or io.format_of(side) else naming.side_output_in(side, request.task, place)


def where_they_were(jobs: list[Job], root: Path, output: Path) -> Iterator[Job]:
    """A series' place depends on its neighbours. When those change it stays put, or a PACS would get it twice."""
    taken = {job.output for job in jobs}
    for job in jobs:
        earlier = None
        if job.source.format == "dicom" and job.source.path.is_dir():
            mirror = output / relative(job.source.path, root)
            places = (place for place in (output, mirror, mirror / job.source.name) if place not in taken)
            earlier = next((place for place in places if _holds_result_of(place, job)), None)
        if earlier and not _holds_result_of(job.output, job):
            taken.add(earlier)
            yield replace(job, output=earlier)
        else:
            yield job


def _dicom_place(source: io.Source, place: Path, is_shared: bool) -> Path:
    """A folder for this series alone, unless it is one file whose name can stay."""
    if source.path.is_file():
        return place if io.format_of(place) and not is_shared else place.parent / source.name
    looks_like_a_file = io.format_of(place) is not None
    return place / source.name if is_shared or looks_like_a_file or place == Path() else place


def _holds_result_of(folder: Path, job: Job) -> bool:
    with suppress(EdaError):  # its own job will say so
        record = read_sidecar(folder) if folder.is_dir() else None
        return record is not None and record.get("input_sha256") == provenance.hash_files(job.source.files)
    return False
