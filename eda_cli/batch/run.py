"""Carrying out a plan."""

from collections.abc import Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from eda_cli import catalog
from eda_cli.batch.plan import Plan, Request, plan_paths
from eda_cli.errors import EdaError
from eda_cli.jobs.job import Job, Outcome, outcome_of
from eda_cli.jobs.loading import identity_of, missing_outputs
from eda_cli.jobs.running import Runner
from eda_cli.settings import DEFAULTS, Settings, Task

if TYPE_CHECKING:
    from eda_cli.batch.local import JobProgress


def restore_many(
    task: Task,
    inputs: Sequence[str | PathLike[str]],
    output: str | PathLike[str],
    *,
    overwrite: bool = False,
    scheduler: str | None = None,
    settings: Settings = DEFAULTS,
) -> Iterator[Outcome]:
    """What `eda TASK INPUTS... -o OUTPUT` does. The work happens as the outcomes are taken from the iterator."""
    if isinstance(inputs, str | PathLike) or not inputs:
        raise EdaError(f"inputs must be a list of one path or more, got {inputs!r}")
    request = Request(task, settings).from_any_folder()
    plan = plan_paths(request, [Path(path).absolute() for path in inputs], Path(output).absolute())
    return run_plan(plan, Runner(request.settings, overwrite), scheduler)


def run_plan(
    plan: Plan, runner: Runner, scheduler: str | None = None, progress: "JobProgress" = lambda *_: None
) -> Iterator[Outcome]:
    yield from plan.settled
    if not plan.jobs:
        return
    config = catalog.read_config(plan.jobs[0].task, runner.settings.model)
    catalog.read_weights(config, runner.settings.model)  # a bad model is the call's fault, not each job's
    if scheduler:
        from eda_cli.batch.cluster import run_on_cluster

        outcomes = run_on_cluster(plan.jobs, runner, scheduler)
    else:
        from eda_cli.batch.local import run_locally

        outcomes = run_locally(plan.jobs, runner, progress)
    job_of: dict[Path | None, Job] = {job.output: job for job in plan.jobs}
    for outcome in outcomes:
        yield _with_bids_files(outcome, job_of.get(outcome.output), plan)


def rehearse_plan(plan: Plan, runner: Runner) -> Iterator[Outcome]:
    """What a run would do, from headers and hashes alone. Nothing is written."""
    yield from plan.settled
    for job in plan.jobs:
        try:
            missing = missing_outputs(job, runner.settings, identity_of(job, runner.settings), runner.overwrite)
            yield outcome_of(job.source, job.output, *(("planned",) if missing else ("skipped", "up to date")))
        except EdaError as error:
            yield outcome_of(job.source, job.output, "failed", str(error))


def _with_bids_files(outcome: Outcome, job: Job | None, plan: Plan) -> Outcome:
    if plan.derivatives and job and outcome.status != "failed":
        try:
            plan.derivatives.describe()
            plan.derivatives.accompany(job, refresh=outcome.status == "done")
        except EdaError as error:
            return outcome_of(job.source, job.output, "failed", str(error))
    return outcome
