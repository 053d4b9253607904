"""From the paths that a user names to a list of jobs, each with its outputs, before any work is done."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from eda_cli import io
from eda_cli.errors import EdaError
from eda_cli.io import files_named_by, read_sidecar, stem_of, unwritable_part
from eda_cli.io.tables import read_table
from eda_cli.jobs import bids
from eda_cli.jobs.job import Job, Outcome, Request, absolute, real, relative
from eda_cli.jobs.pipeline import files_at
from eda_cli.jobs.selection import Found, find, suitable_at, too_many, without_own_outputs


@dataclass
class Plan:
    """The jobs of a call."""

    jobs: list[Job] = field(default_factory=list)
    settled: list[Outcome] = field(default_factory=list)
    """Inputs that are skipped, or that have already failed."""
    ignored: dict[str, list[Path]] = field(default_factory=dict)
    """Whatever else the input folders hold, by why it is no input."""


def plan_paths(request: Request, paths: Sequence[Path], output: Path) -> Plan:
    """Mirror the inputs under `output`, from the deepest folder that holds them all."""
    request.check()
    io.check_output_name(output)
    paths = without_own_outputs(request, paths, output)
    dataset = bids.dataset_of(paths)
    found = find(request, paths, output, dataset is not None)
    sources, root = [source for source, _ in found.suitable], dataset or _common_folder(paths)
    is_file, is_alone = io.format_of(output) is not None, len(sources) == 1 and not found.has_failures
    if is_file and len(sources) > 1:
        raise too_many(paths[0] if len(paths) == 1 else "the call", sources, output)
    plan = Plan(settled=found.settled, ignored=found.ignored)
    if is_file or (is_alone and not dataset and _goes_straight_in(sources[0], paths, found)):
        plan.jobs = [_single_job(request, source, output) for source in sources]
    else:
        derivatives = bids.Derivatives(request.task, output) if dataset else None
        if derivatives:
            derivatives.check()
        jobs = _mirrored(request, found, root, output, derivatives)
        plan.jobs = [replace(job, was_named=job.was_named or is_alone) for job in jobs]
        _check_is_writable(output)
    if not is_file:
        plan.jobs = list(_where_they_were(plan.jobs, root, output))
    plan.jobs = _with_companions(request, plan.jobs)
    others = [file for source in found.everything for file in source.files]
    _check_no_clash(plan.jobs, [*others, *_files_among(paths)])
    return plan


def plan_jobs_file(request: Request, path: Path) -> Plan:
    """A job for each row of a table of input, output, and any side inputs by their roles."""
    request.check(rows_give_masks=True)
    plan, roles, named = Plan(), [option.role for option in request.task.side_inputs], []
    for row in read_table(path, ("input", "output"), roles + ["roi"] * ("roi" in request.task.settings)):
        source, output = row.path("input"), row.path("output")
        found = [each.role for each in request.task.side_inputs if each.is_auto(row.cells.get(each.role), path.parent)]
        given = {role: row.path(role) for role in roles if role in row.cells and role not in found}
        sides = {role: side for role, side in request.side_inputs.items() if role not in found} | given
        named += [source, *given.values()]
        try:
            job = _job_at(replace(request, side_inputs=sides, side_outputs={}), source, output)
        except EdaError as error:
            plan.settled.append(Outcome(source, output, "failed", f"line {row.line}: {error}"))
            continue
        place = relative(job.output, path.parent)
        if not place.parts or ".." in place.parts:
            place = Path(real(job.output).name)
        job = replace(job, roi=row.cells.get("roi"))
        plan.jobs.append(replace(job, side_outputs=_side_outputs(request, place), replaceable=()))
    plan.jobs = _with_companions(request, plan.jobs)
    _check_no_clash(plan.jobs, _files_among(named))
    return plan


def _check_is_writable(output: Path) -> None:
    """Said once for the call, rather than for each job."""
    if folder := unwritable_part(output):
        raise EdaError(f"cannot write into {output}: {folder} is not a writable folder; choose another output")


def _files_among(paths: Sequence[Path]) -> list[Path]:
    """A file that was named is an input, and is never replaced, even if its own job has failed."""
    return [file for path in paths if io.format_of(path) or path.is_file() for file in files_named_by(path)]


def job_for_one(request: Request, path: Path, output: Path) -> Job:
    """For a path that must hold exactly one suitable image."""
    request.check()
    jobs = _with_companions(request, [_job_at(request, path, output)])
    _check_no_clash(jobs)
    return jobs[0]


def _with_companions(request: Request, jobs: list[Job]) -> list[Job]:
    """A job whose companion cannot be found fails when it is run."""
    companion_of = request.task.companions()

    def completed(job: Job) -> Job:
        try:
            return replace(job, companion=companion_of(job.source, job.side_inputs))
        except EdaError as error:
            return replace(job, source=replace(job.source, problem=job.source.problem or str(error)))

    return list(map(completed, jobs))


def _job_at(request: Request, path: Path, output: Path) -> Job:
    io.check_output_name(output)
    sources = suitable_at(request, path, io.find_sources(path))
    if len(sources) > 1:
        raise too_many(path, sources, output)
    job = _single_job(request, sources[0], output)
    _check_no_clash([job])
    return job


def _single_job(request: Request, source: io.Source, output: Path) -> Job:
    """A name with an image extension is the file. Any other is a folder, which a DICOM series goes straight into."""
    spelt_out = tuple(path for path in (output, *request.side_outputs.values()) if io.format_of(path))
    output = output if io.format_of(output) or source.is_series else output / io.output_name(source)
    sides = _side_outputs(request, Path(source.name))
    return Job(request.task, source, output, request.side_inputs, sides, replaceable=spelt_out)


def _check_no_clash(jobs: list[Job], other_inputs: Sequence[Path] = ()) -> None:
    """No two outputs share a file, and none replaces anything that is read."""
    sides = {path for job in jobs for path in job.side_inputs.values() if path.exists()}
    inputs = [*other_inputs, *(file for job in jobs for file in job.source.files)]
    inputs += [file for job in jobs if job.companion for file in job.companion.source.files]
    read = set(map(_key, {*inputs, *(file for side in sides for file in _files_of(side))}))
    written: dict[str, Job] = {}
    for job in jobs:
        for output in (job.output, *job.side_outputs.values()):
            for key in map(_key, files_named_by(output)):
                if key in read:
                    raise EdaError(f"{output} would overwrite an input; choose another output")
                if key in written:
                    both = f"{written[key].source.path} and {job.source.path}"
                    both = f"two outputs of {job.source.path}" if written[key] is job else both
                    raise EdaError(f"{both} would both be written to {output}; give each its own name")
                written[key] = job


def _files_of(side_input: Path) -> list[Path]:
    try:
        return files_at(side_input)
    except EdaError:  # its own job will say so
        return [side_input]


def _key(path: Path) -> str:
    """Without case, since many file systems have none."""
    return str(real(path)).casefold()


def _common_folder(paths: Sequence[Path]) -> Path:
    return Path(os.path.commonpath([absolute(path if path.is_dir() else path.parent) for path in paths]))


def _goes_straight_in(source: io.Source, paths: Sequence[Path], found: Found) -> bool:
    if source.format == "dicom":
        return len(paths) == 1 or (all(path.is_file() for path in paths) and len(found.everything) <= 1)
    return len(paths) == 1 and relative(source.path, _common_folder(paths)) == Path(source.name)


def _mirrored(
    request: Request, found: Found, root: Path, output: Path, derivatives: bids.Derivatives | None
) -> list[Job]:
    places = [relative(source.path, root) for source in found.everything]
    occupants = Counter(folder for place in places for folder in (place, *place.parents))
    jobs = []
    for source, was_named in found.suitable:
        place = relative(source.path, root)
        if source.is_series:
            place = _dicom_place(source, place, occupants[place] > 1)
        else:
            place = place.with_name(io.output_name(source))
            place = derivatives.renamed(place) if derivatives else place
        job = Job(request.task, source, output / place, request.side_inputs, _side_outputs(request, place), was_named)
        jobs.append(replace(job, accompany=derivatives.accompany) if derivatives else job)
    return jobs


def _side_outputs(request: Request, place: Path) -> dict[str, Path]:
    """For the result at `place` in the output folder: the file that was named, or one in the folder that was."""
    suffix = ".png" if request.task.takes_photos else ".nii.gz"
    return {
        role: side if io.format_of(side) else side / place.with_name(f"{stem_of(place)}_{role}{suffix}")
        for role, side in request.side_outputs.items()
    }


def _where_they_were(jobs: list[Job], root: Path, output: Path) -> Iterator[Job]:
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
        return record is not None and record.get("input_sha256") == io.hash_files(job.source.files)
    return False
