"""`eda train`."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from eda_cli.cli.display import say
from eda_cli.cli.options import Device, Precision, TaskName, Threads
from eda_cli.errors import EdaError
from eda_cli.settings import DEFAULTS, Settings
from eda_cli.tasks import task_named

if TYPE_CHECKING:
    from eda_cli.training.checkpoint import Run

LINE_EVERY = 50


def train(
    task: TaskName,
    data: Annotated[Path, Argument(help="A folder of clean images, or of CASE_input and CASE_truth pairs.")],
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="The model folder. A run in it is resumed.")],
    recipe: Annotated[Path | None, Option(metavar="TOML|paper", help="Settings in place of the model's own.")] = None,
    start: Annotated[
        Path | None, Option("--from", metavar="DIR|bundled", help="Fine-tune this model.  [default: random weights]")
    ] = None,
    subjects: Annotated[Path | None, Option(metavar="CSV", help="A table of file,subject for the split.")] = None,
    minutes: Annotated[float | None, Option(metavar="M", min=0, help="Stop, ready to resume, after this long.")] = None,
    device: Device = DEFAULTS.device,
    precision: Precision = DEFAULTS.precision,
    threads: Threads = DEFAULTS.threads,
    workers: Annotated[int, Option(metavar="N", min=0, help="Processes that simulate examples, for a GPU.")] = 0,
    compiled: Annotated[bool, Option("--compile", help="Start more slowly, and step faster on a GPU.")] = False,
) -> None:
    """Train a model from scratch, or fine-tune one on your own data."""
    import torch

    from eda_cli import catalog
    from eda_cli.cli.display import progress_bar
    from eda_cli.training.train import train

    chosen = task_named(task)
    Settings(precision=precision, threads=threads)  # refuses wrong values
    torch.set_num_threads(threads or torch.get_num_threads())
    if start is not None:
        start = catalog.model_folder(task, None if start == Path("bundled") else start)
        catalog.read_config(task, start)
    objective = chosen.objective(chosen.recipe(recipe, start, output))
    steps, unit = objective.recipe.training.steps, objective.error_unit
    is_first = os.environ.get("RANK", "0") == "0"
    bar = progress_bar(steps) if is_first and sys.stderr.isatty() else None

    def report(run: "Run") -> None:
        recent = run.losses[-LINE_EVERY:]
        progress = f"step {run.step} of {steps}" + (f", loss {sum(recent) / len(recent):.4g}" if run.step else "")
        if bar:
            bar.update(bar.task_ids[0], completed=run.step, description=progress)
        if run.validations[-1][0] == run.step:
            say(f"{progress}, validation {run.validations[-1][1]:.4g} {unit}")
        elif not bar and run.step % LINE_EVERY == 0:
            say(progress)

    with bar or nullcontext(), _explaining_stops(output):
        run = train(
            objective,
            data,
            output,
            start=start,
            subjects=subjects,
            minutes=math.inf if minutes is None else minutes,
            device=device,
            precision=precision,
            workers=workers,
            compiled=compiled,
            report=report,
        )
    if is_first:
        say(_summary(run, steps, unit, f"eda {task} --model {output}"))


@contextmanager
def _explaining_stops(folder: Path) -> Iterator[None]:
    from eda_cli.runtime.device import is_out_of_memory

    try:
        yield
    except KeyboardInterrupt:
        say(f"Interrupted; the same command resumes from the last checkpoint in {folder}.")
        raise
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        raise EdaError("training ran out of memory; lower batch in the recipe, and train into a new folder") from error


def _summary(run: "Run", steps: int, unit: str, usage: str) -> str:
    before, best = run.comparable[0][1], min(error for _, error in run.comparable[1:])
    state = "Finished" if run.step == steps else f"Stopped at step {run.step} of {steps}; the same command resumes"
    verdict = f"use it with `{usage}`" if best < before else "that is no better than at the start"
    return f"{state}. Validation went from {before:.4g} to {best:.4g} {unit}; {verdict}."
