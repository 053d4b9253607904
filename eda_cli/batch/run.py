"""Carrying out a plan."""

from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from eda_cli import catalog
from eda_cli.batch.plan import Plan, plan_paths
from eda_cli.batch.request import Request
from eda_cli.errors import EdaError
from eda_cli.jobs.job import AnyPath, Job, Outcome, outcome_of, up_to_date
from eda_cli.jobs.running import Runner
from eda_cli.settings import DEFAULTS, Settings, Task

if TYPE_CHECKING:
    from eda_cli.batch.local import JobProgress


def restore_many(
    task: Task,
    inputs: Iterable[AnyPath],
    output: AnyPath,
    *,
    mask: AnyPath | None = None,
    side_output: AnyPath | None = None,
    series: str | int | None = None,
    overwrite: bool = False,
    scheduler: str | None = None,
    on_outcome: Callable[[Outcome], object] = lambda outcome: None,
    settings: Settings = DEFAULTS,
) -> list[Outcome]:
    """What `eda TASK INPUTS... -o OUTPUT` does. `on_outcome` is called as each job ends."""
    paths = [] if isinstance(inputs, str | PathLike) else [Path(path).absolute() for path in inputs]
    if not paths:
        raise EdaError(f"inputs must be a list of one path or more, got {inputs!r}")
    mask_path, side_path = (None if path is None else Path(path) for path in (mask, side_output))
    request = Request(task, settings, mask_path, side_path, None if series is None else str(series)).from_any_folder()
    plan, outcomes = plan_paths(request, paths, Path(output).absolute()), []
    with closing(run_plan(plan, Runner(request.settings, overwrite), scheduler)) as running:
        for outcome in running:
            outcomes.append(outcome)
            on_outcome(outcome)
    return outcomes


def run_plan(
    plan: Plan, runner: Runner, scheduler: str | None = None, progress: "JobProgress" = lambda *_: None
) -> Generator[Outcome, None, None]:
    """Jobs go on in the background until the generator ends or is closed."""
    yield from plan.settled
    if not plan.jobs:
        return
    job_of: dict[Path | None, Job] = {job.output: job for job in plan.jobs}
    with closing(_run_jobs(plan.jobs, runner, scheduler, progress)) as outcomes:
        for outcome in outcomes:
            yield _with_bids_files(outcome, job_of.get(outcome.output), plan)


def rehearse_plan(plan: Plan, runner: Runner) -> Generator[Outcome, None, None]:
    """What a run would do. Nothing is written."""
    yield from plan.settled
    if plan.jobs:
        _check_weights(plan.jobs[0].task, runner.settings)
    yield from map(runner.rehearse, plan.jobs)


def _run_jobs(
    jobs: list[Job], runner: Runner, scheduler: str | None, progress: "JobProgress"
) -> Generator[Outcome, None, None]:
    if scheduler:
        from eda_cli.batch.cluster import run_on_cluster

        _check_weights(jobs[0].task, runner.settings)
        yield from run_on_cluster(jobs, runner, scheduler)
    elif len(jobs) == 1 and not runner.previewer and runner.has_finished(jobs[0]):
        yield up_to_date(jobs[0])  # without torch, whose import is most of what resuming under xargs would cost
    else:
        from eda_cli.batch.local import run_locally

        yield from run_locally(jobs, runner, progress)


def _check_weights(task: Task, settings: Settings) -> None:
    """For a run that does not load the model here."""
    catalog.read_weights(catalog.read_config(task, settings.model), settings.model)


def _with_bids_files(outcome: Outcome, job: Job | None, plan: Plan) -> Outcome:
    if plan.derivatives and job and outcome.status != "failed":
        try:
            plan.derivatives.describe()
            plan.derivatives.accompany(job, refresh=outcome.status == "done")
        except EdaError as error:
            return outcome_of(job.source, job.output, "failed", str(error))
    return outcome
