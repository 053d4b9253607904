"""The command of each task: plan, run, tell, report, and choose the exit status."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from inspect import Parameter, Signature, signature
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from eda_cli.cli.display import Display, emit_json, say
from eda_cli.cli.options import TASK_SETTINGS, Common, PlainCommand
from eda_cli.errors import EdaError
from eda_cli.settings import COMMON, DEFAULTS, Settings
from eda_cli.tasks.task import Task

if TYPE_CHECKING:
    from eda_cli.jobs.job import Outcome, Request
    from eda_cli.jobs.plan import Plan


def parser_for(task: Task) -> type[TyperCommand]:
    """Typer has no option whose value may be left out. Such a flag alone asks for the default, and so is dropped."""
    flags = [option.flag for option in task.side_inputs if option.takes_auto]

    class Parser(PlainCommand):
        def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
            pairs = zip_longest(args, args[1:], fillvalue="-")
            return super().parse_args(ctx, [word for word, after in pairs if word not in flags or after[:1] != "-"])

    return Parser


def command_for(task: Task) -> Callable[..., None]:
    """A function whose signature shows Typer the common options and the task's own."""
    shared = list(signature(Common).parameters.values())
    files = {option: option.flag.strip("-").replace("-", "_") for option in (*task.side_inputs, *task.side_outputs)}
    own = [
        _parameter(name, None, Annotated[str | None, typer.Option(option.flag, metavar="PATH", help=option.help)])
        for option, name in files.items()
    ] + [_parameter(name, getattr(DEFAULTS, name), TASK_SETTINGS[name]) for name in task.settings]

    def command(**values: Any) -> None:
        from eda_cli.jobs.job import Request

        common = Common(**{parameter.name: values[parameter.name] for parameter in shared})
        settings = Settings(**{name: values[name] for name in (*COMMON, *task.settings)})
        given = {option: values[name] for option, name in files.items() if not option.is_auto(values[name])}
        for option, value in given.items():
            if option.takes_auto and value and not common.inputs and not common.jobs_file:  # FLAG INPUT -o OUTPUT
                common, given[option] = replace(common, inputs=[Path(value)]), None
        reads, writes = (
            {option.role: Path(given[option]) for option in options if given.get(option) is not None}
            for options in (task.side_inputs, task.side_outputs)
        )
        _restore_all(common, Request(task, settings, reads, writes, common.series))

    parameters = [*shared[:2], *own, *shared[2:]]
    command.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


def _parameter(name: str, default: object, annotation: object) -> Parameter:
    return Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, default=default, annotation=annotation)


def _restore_all(common: Common, request: Request) -> None:
    from eda_cli.jobs.job import Outcome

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
    from eda_cli import catalog
    from eda_cli.jobs.executors import rehearse_plan, run_plan
    from eda_cli.jobs.pipeline import Runner

    config = catalog.read_config(request.task.name, request.settings.model)
    plan = _plan(common, request)
    previewer = None
    if common.report:
        from eda_cli.jobs import report

        report.check_destination(common.report, plan.jobs, common.overwrite)
        previewer = report.previewer_for(common.report)
    if common.verbose:
        say(f"model {config.name} (SHA-256 {config.sha256[:12]}), {request.settings.steps or config.steps} steps")
    runner = Runner(request.settings, common.overwrite, previewer)
    display = Display(common, len(plan.jobs) + len(plan.settled))
    running = (
        rehearse_plan(plan, runner) if common.dry_run else run_plan(plan, runner, common.scheduler, display.advance)
    )
    with display, closing(running):
        display.mention(plan.ignored)
        for outcome in running:
            outcomes.append(outcome)
            display.show(outcome)
    if common.report and not common.dry_run:
        report.write_report(common.report, request.task, config.name, outcomes)


def _plan(common: Common, request: Request) -> Plan:
    from eda_cli.jobs.plan import plan_jobs_file, plan_paths

    if common.jobs_file:
        if common.inputs or common.output:
            raise EdaError("--jobs-file names the inputs and outputs itself; leave out INPUTS and -o")
        return plan_jobs_file(request, common.jobs_file)
    if not common.inputs or not common.output:
        raise EdaError(f"an input and an output are needed: eda {request.task.name} INPUT -o OUTPUT")
    return plan_paths(request, common.inputs, common.output)


def _exit_status(outcomes: list[Outcome]) -> int:
    attempted = [outcome for outcome in outcomes if outcome.output or outcome.status == "failed"]
    if not attempted:
        raise EdaError("no input suited this command; `eda info` lists what a folder holds")
    if not any(outcome.status == "failed" for outcome in attempted):
        return 0
    return 2 if len(attempted) == 1 else 1
