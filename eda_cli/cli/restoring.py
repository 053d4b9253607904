"""What `bfc`, `mar` and `shadow` all do: plan, run, tell, report, and choose the exit status."""

from contextlib import closing

import typer

from eda_cli import catalog
from eda_cli.batch.plan import Plan, plan_jobs_file, plan_paths
from eda_cli.batch.request import Request
from eda_cli.batch.run import rehearse_plan, run_plan
from eda_cli.cli.display import Display, emit_json
from eda_cli.cli.options import Common
from eda_cli.cli.text import say
from eda_cli.errors import EdaError
from eda_cli.jobs.job import Outcome
from eda_cli.jobs.running import Runner

__all__ = ["Request", "restore"]


def restore(common: Common, request: Request) -> None:
    if common.scheduler:
        common, request = common.from_any_folder(), request.from_any_folder()
    outcomes: list[Outcome] = []
    try:
        _restore(common, request, outcomes)
    except EdaError as error:
        paths = common.inputs or []
        if common.json and len(paths) == 1 and not outcomes:  # so that `xargs -n 1` leaves a line for every input
            emit_json(Outcome(paths[0], None, "failed", str(error)))
        raise
    raise typer.Exit(_exit_status(outcomes))


def _restore(common: Common, request: Request, outcomes: list[Outcome]) -> None:
    config = catalog.read_config(request.task, request.settings.model)
    plan = _plan(common, request)
    previewer = None
    if common.report:
        from eda_cli.report import page, preview

        page.check_destination(common.report, plan.jobs, common.overwrite)
        previewer = preview.previewer_for(common.report)
    if common.verbose:
        say(f"model {config.name} (SHA-256 {config.sha256[:12]}), {request.settings.steps or config.steps} steps")
    runner = Runner(request.settings, common.overwrite, previewer)
    display = Display(common, len(plan.jobs) + len(plan.settled))
    running = (
        rehearse_plan(plan, runner) if common.dry_run else run_plan(plan, runner, common.scheduler, display.advance)
    )
    with display, closing(running):
        for outcome in running:
            outcomes.append(outcome)
            display.show(outcome)
    if common.report and not common.dry_run:
        page.write_report(common.report, request.task, config.name, outcomes)


def _plan(common: Common, request: Request) -> Plan:
    if common.jobs_file:
        if common.inputs or common.output:
            raise EdaError("--jobs-file names the inputs and outputs itself; leave out INPUTS and -o")
        return plan_jobs_file(request, common.jobs_file)
    if not common.inputs or not common.output:
        raise EdaError(f"an input and an output are needed: eda {request.task} INPUT -o OUTPUT")
    return plan_paths(request, common.inputs, common.output)


def _exit_status(outcomes: list[Outcome]) -> int:
    attempted = [outcome for outcome in outcomes if outcome.output or outcome.status == "failed"]
    if not attempted:
        raise EdaError("no input suited this command; `eda info` lists what a folder holds")
    if not any(outcome.status == "failed" for outcome in attempted):
        return 0
    return 2 if len(attempted) == 1 else 1
