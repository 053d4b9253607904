"""`eda simulate`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from eda_cli.cli.display import printable
from eda_cli.cli.options import TaskName
from eda_cli.tasks import TASKS, task_named

EFFECTS_HELP = "Repeat for each. " + " ".join(f"{name}: {', '.join(task.effects)}." for name, task in TASKS.items())


def simulate(
    task: TaskName,
    input: Annotated[Path, Argument(help="A clean image, or a folder of them.")],
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="The folder for the cases.")],
    seed: Annotated[int, Option(metavar="N", min=0, help="The same seed gives the same case.")] = 0,
    count: Annotated[int, Option(metavar="N", min=1, help="Cases for each image, with the seeds that follow.")] = 1,
    effects: Annotated[list[str] | None, Option("--with", metavar="EFFECT", help=EFFECTS_HELP)] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace cases that are there.")] = False,
) -> None:
    """Degrade clean images, and write each with its truth and its mask."""
    from eda_cli.jobs.simulation import Simulation, simulate

    for path in simulate(Simulation(task_named(task), seed, count, tuple(effects or ()), overwrite), input, output):
        print(printable(str(path)), flush=True)
