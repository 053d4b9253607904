"""`eda simulate`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from eda_cli.cli.options import TaskName
from eda_cli.cli.text import printable

EFFECTS_HELP = """Repeat for each. bfc: basis, smooth or array; labels, lesion, thick-slices, single-slice,
partial-view, no-noise. mar: hip, screws, fillings, wires or fragments; fan or parallel; extended-scale.
shadow: document, dark-object."""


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
    from eda_cli.training.simulate import Simulation, simulate

    for path in simulate(Simulation(task.value, seed, count, tuple(effects or ()), overwrite), input, output):
        print(printable(str(path)), flush=True)
