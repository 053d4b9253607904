"""From the paths that a user names to a list of jobs, before any work is done."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from eda_cli import io
from eda_cli.batch import bids, finding, placing
from eda_cli.batch.jobs_file import read_jobs_file
from eda_cli.batch.request import Request
from eda_cli.errors import EdaError
from eda_cli.io.formats import files_named_by
from eda_cli.io.guards import unwritable_part
from eda_cli.jobs import naming
from eda_cli.jobs.job import Job, Outcome
from eda_cli.jobs.paths import real, relative


@dataclass
class Plan:
    jobs: list[Job] = field(default_factory=list)
    settled: list[Outcome] = field(default_factory=list)
    """Inputs that are skipped, or that have already failed."""
    derivatives: bids.Derivatives | None = None


def plan_paths(request: Request, paths: Sequence[Path], output: Path) -> Plan:
    """Mirror the inputs under `output`, from the deepest folder that holds them all."""
    request.check()
    paths = finding.without_own_outputs(request, paths, output)
    dataset = bids.dataset_of(paths)
    found = finding.find(request, paths, output, dataset is not None)
    sources, root = [source for source, _ in found.suitable], dataset or placing.common_folder(paths)
    is_file, is_alone = io.format_of(output) is not None, len(sources) == 1 and not found.has_failures
    if is_file and len(sources) > 1:
        raise naming.too_many(paths[0] if len(paths) == 1 else "the call", sources, output)
    plan = Plan(settled=found.settled)
    if is_file or (is_alone and not dataset and placing.goes_straight_in(sources[0], paths, found)):
        plan.jobs = [naming.single_job(request.task, s, output, request.mask, request.side_output) for s in sources]
    else:
        if dataset:
            plan.derivatives = bids.Derivatives(request.task, dataset, output)
            plan.derivatives.check()
        jobs = placing.mirrored(request, found, root, output, plan.derivatives)
        plan.jobs = [replace(job, was_named=job.was_named or is_alone) for job in jobs]
        _check_is_writable(output)
    if not is_file:
        plan.jobs = list(placing.where_they_were(plan.jobs, root, output))
    others = [file for source in found.everything for file in source.files]
    naming.check_no_clash(plan.jobs, [*others, *_files_among(paths)])
    return plan


def plan_jobs_file(request: Request, path: Path) -> Plan:
    request.check()
    plan, rows = Plan(), read_jobs_file(path)
    for row in rows:
        try:
            mask = row.mask or request.mask
            job = naming.job_for_one(request.task, row.input, row.output, mask, None, request.series, request.settings)
        except EdaError as error:
            plan.settled.append(Outcome(row.input, row.output, "failed", f"line {row.line}: {error}"))
            continue
        place = relative(job.output, path.parent)
        if not place.parts or ".." in place.parts:
            place = Path(real(job.output).name)
        plan.jobs.append(replace(job, side_output=placing.side_output(request, place)))
    naming.check_no_clash(plan.jobs, _files_among([named for row in rows for named in (row.input, row.mask) if named]))
    return plan


def _check_is_writable(output: Path) -> None:
    """Said once for the call, rather than for each job."""
    if folder := unwritable_part(output):
        raise EdaError(f"cannot write into {output}: {folder} is not a writable folder; choose another output")


def _files_among(paths: Sequence[Path]) -> list[Path]:
    """A file that was named is an input, and is never replaced, even if its own job has failed."""
    return [file for path in paths if io.format_of(path) or path.is_file() for file in files_named_by(path)]
