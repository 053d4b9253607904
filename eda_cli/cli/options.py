"""Options that several commands share."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option
from typer.core import TyperCommand

from eda_cli.settings import DEFAULTS

TaskName = Annotated[str, Argument(metavar="TASK", help="The name of a restoring command.")]


Device = Annotated[str, Option(metavar="auto|cpu|cuda|cuda:N|mps", help="auto takes the CUDA GPUs, if there are any.")]
Precision = Annotated[str, Option(metavar="auto|float32|bfloat16", help="auto takes bfloat16 where it is native.")]
Threads = Annotated[int | None, Option(metavar="N", help="CPU threads.  [default: one a core]")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace outputs that were made differently.")]
Series = Annotated[str | None, Option(metavar="NUMBER|UID|NAME", help="Restore only this DICOM series.")]
Roi = Annotated[list[str] | None, Option(metavar="NAME", help="A structure in an RTSTRUCT or SEG mask. Repeatable.")]
TASK_SETTINGS = {
    "dtype": Annotated[str | None, Option(metavar="TYPE", help="The stored type, such as int16 or float32.")],
    "roi": Roi,
    "threshold": Annotated[float | None, Option(metavar="HU", help="Take all from this value up for metal.")],
    "window": Annotated[
        tuple[float, float] | None, Option(metavar="LEVEL WIDTH", help="The HU that a PNG's range of greys stands for.")
    ],
    "strength": Annotated[float, Option(metavar="S", help="0 changes nothing; 1 removes the shadow.")],
}
"""The option for each field of `Settings` that only some tasks take."""


@dataclass(frozen=True)
class Common:
    """The options of every command that restores images."""

    inputs: Annotated[list[Path] | None, Argument(help="Files, DICOM folders or folder trees.")] = None
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="PATH", help="A file, by its image extension, or a folder.")
    ] = None
    series: Series = None
    overwrite: Overwrite = False
    force: Annotated[bool, Option("--force", help="Also restore what looks like another kind of image.")] = False
    steps: Annotated[int | None, Option(metavar="N", help="Sampler steps.  [default: the model's]")] = DEFAULTS.steps
    model: Annotated[Path | None, Option(metavar="DIR", help="A model that `eda train` wrote.")] = DEFAULTS.model
    device: Device = DEFAULTS.device
    precision: Precision = DEFAULTS.precision
    threads: Threads = DEFAULTS.threads
    jobs_file: Annotated[Path | None, Option(metavar="CSV", help="A table of input,output,mask rows.")] = None
    dry_run: Annotated[bool, Option("--dry-run", help="Show the plan, and write nothing.")] = False
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this dask scheduler.")] = None
    report: Annotated[Path | None, Option(metavar="PATH", help="Write a .html page, or a .png for one image.")] = None
    json: Annotated[bool, Option("--json", help="Print one JSON line a job on stdout.")] = False
    quiet: Annotated[bool, Option("--quiet", "-q", help="Print errors only.")] = False
    verbose: Annotated[bool, Option("--verbose", "-v", help="Also print the model and each stage's time.")] = False

    def from_any_folder(self) -> "Common":
        """With absolute paths, for workers that have their own working directories."""
        output, jobs_file = (path and path.absolute() for path in (self.output, self.jobs_file))
        return replace(self, inputs=[path.absolute() for path in self.inputs or ()], output=output, jobs_file=jobs_file)


class PlainCommand(TyperCommand):
    """Its help leaves out the Python types that Typer puts beside arguments, such as <list[Path]>."""

    def get_help(self, ctx: Any) -> str:
        return re.sub(r"(?m)^(  [\w.]+) <\S+>", lambda found: found[1].ljust(len(found[0])), super().get_help(ctx))
