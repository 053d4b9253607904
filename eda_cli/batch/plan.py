"""From the paths that a user names to a list of jobs, before any work is done."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from eda_cli import io
from eda_cli.batch import bids
from eda_cli.batch.jobs_file import read_jobs_file
from eda_cli.errors import EdaError
from eda_cli.io.named import find_group, group_slices
from eda_cli.jobs import naming
from eda_cli.jobs.job import Job, Outcome, outcome_of
from eda_cli.settings import Settings, Task


@dataclass
class Plan:
    jobs: list[Job] = field(default_factory=list)
    settled: list[Outcome] = field(default_factory=list)
    """Inputs that are skipped, or that have already failed."""
    derivatives: bids.Derivatives | None = None


@dataclass(frozen=True)
class Request:
    task: Task
    settings: Settings
    mask: Path | None = None
    side_output: Path | None = None
    series: str | None = None

    def from_any_folder(self) -> "Request":
        """With absolute paths, for workers that have their own working directories."""
        model, mask, side = (path and path.absolute() for path in (self.settings.model, self.mask, self.side_output))
        return replace(self, settings=replace(self.settings, model=model), mask=mask, side_output=side)


def plan_paths(request: Request, paths: Sequence[Path], output: Path) -> Plan:
    """Mirror the inputs under `output`, from the deepest folder that holds them all."""
    dataset = bids.dataset_of(paths)
    plan, found, everything = _find(request, paths, output, dataset)
    sources = [source for source, _ in found]
    is_alone = len(sources) == 1 and not any(outcome.status == "failed" for outcome in plan.settled)
    if io.format_of(output) and len(sources) > 1:
        raise naming.too_many(paths[0] if len(paths) == 1 else "the call", sources, output)
    if io.format_of(output) or (is_alone and not dataset and _goes_straight_in(sources[0], paths, everything)):
        plan.jobs = [naming.single_job(request.task, s, output, request.mask, request.side_output) for s in sources]
    else:
        if dataset:
            plan.derivatives = bids.Derivatives(request.task, dataset, output)
            plan.derivatives.check()
        plan.jobs = _mirrored(request, found, everything, dataset or _common_folder(paths), output, plan.derivatives)
        plan.jobs = [replace(job, was_named=job.was_named or is_alone) for job in plan.jobs]
    naming.check_no_clash(plan.jobs, tuple(f for source in everything if not source.is_output for f in source.files))
    return plan


def plan_jobs_file(request: Request, path: Path) -> Plan:
    plan = Plan()
    for row in read_jobs_file(path):
        try:
            mask = row.mask or request.mask
            job = naming.job_for_one(request.task, row.input, row.output, mask, None, request.series, request.settings)
        except EdaError as error:
            plan.settled.append(Outcome(row.input, row.output, "failed", f"line {row.line}: {error}"))
            continue
        if request.side_output:
            relative = _relative(job.output, path.parent)
            job = replace(
                job, side_output=_side_output(request, Path(relative.name) if ".." in relative.parts else relative)
            )
        plan.jobs.append(job)
    naming.check_no_clash(plan.jobs)
    return plan


def _find(
    request: Request, paths: Sequence[Path], output: Path, dataset: Path | None
) -> tuple[Plan, list[tuple[io.Source, bool]], list[io.Source]]:
    """A plan with what is settled; the suitable images, and whether each was named; and all that was found."""
    plan, everything = Plan(), []
    found: list[tuple[io.Source, bool]] = []
    nothing = None
    for group in group_slices(paths):
        path, was_named = group[0], group[0].is_file()
        try:
            sources = _sources(request, group, output, dataset)
            selection = naming.select(request.task, sources, was_named, request.series, request.settings)
            if not selection.suitable:
                nothing = naming.nothing_suits(request.task, path, sources, selection, request.series)
                if (was_named and request.series is None) or not sources:
                    raise nothing
        except EdaError as error:
            if len(group) == len(paths):
                raise
            plan.settled.append(Outcome(path, None, "failed", str(error)))
            continue
        everything += sources
        found += [(source, was_named and len(sources) == 1) for source in selection.suitable]
        plan.settled += [outcome_of(source, None, "skipped", reason) for source, reason in selection.skipped]
    if nothing and not found and all(outcome.status != "failed" for outcome in plan.settled):
        raise nothing
    return plan, found, everything


def _sources(request: Request, group: list[Path], output: Path, dataset: Path | None) -> list[io.Source]:
    path = group[0]
    if not path.is_dir():
        return find_group(group)
    folders = bids.subject_folders(path) if dataset else [path]
    # What lies in an output folder is no input, even where its record has gone.
    outputs = [
        o.resolve() for o in (output, request.side_output) if o and not path.resolve().is_relative_to(o.resolve())
    ]
    outputs += [request.mask.resolve()] if request.mask else []
    return [
        source
        for folder in folders
        for source in io.find_sources(folder)
        if not any(map(source.files[0].resolve().is_relative_to, outputs))
    ]


def _goes_straight_in(source: io.Source, paths: Sequence[Path], everything: list[io.Source]) -> bool:
    if source.format == "dicom":
        return len(paths) == 1 or (all(path.is_file() for path in paths) and len(everything) == 1)
    return len(paths) == 1 and _relative(source.path, _common_folder(paths)) == Path(source.name)


def _mirrored(
    request: Request,
    found: list[tuple[io.Source, bool]],
    everything: list[io.Source],
    root: Path,
    output: Path,
    derivatives: bids.Derivatives | None,
) -> list[Job]:
    places = [_relative(source.path, root) for source in everything if not source.is_output]
    occupants = Counter(folder for place in places for folder in (place, *place.parents))
    jobs = []
    for source, was_named in found:
        relative = _relative(source.path, root)
        if source.format == "dicom" and source.path.is_file():
            relative = (
                relative if io.format_of(relative) and occupants[relative] == 1 else relative.parent / source.name
            )
        elif source.format == "dicom" and (occupants[relative] > 1 or relative == Path()):
            relative /= source.name  # each series gets a folder to itself
        elif derivatives:
            relative = derivatives.renamed(relative)
        jobs.append(
            Job(request.task, source, output / relative, request.mask, _side_output(request, relative), was_named)
        )
    return jobs


def _side_output(request: Request, relative: Path) -> Path | None:
    side = request.side_output
    return side if side is None or io.format_of(side) else naming.side_output_in(side, request.task, relative)


def _common_folder(paths: Sequence[Path]) -> Path:
    return Path(os.path.commonpath([os.path.abspath(path if path.is_dir() else path.parent) for path in paths]))  # noqa: PTH100


def _relative(path: Path, root: Path) -> Path:
    """By name, without following links, since a linked tree is mirrored as the user sees it."""
    return Path(os.path.relpath(path, root))
