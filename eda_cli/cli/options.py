"""Options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from eda_cli.settings import DEFAULTS, Settings


class TaskName(StrEnum):
    bfc = "bfc"
    mar = "mar"
    shadow = "shadow"


Device = Annotated[str, Option(metavar="auto|cpu|cuda|cuda:N|mps", help="auto takes the GPUs, if there are any.")]
Precision = Annotated[str, Option(metavar="auto|float32|bfloat16", help="auto takes bfloat16 where it is native.")]
Threads = Annotated[int | None, Option(metavar="N", min=1, help="CPU threads.  [default: one a core]")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace outputs that were made differently.")]
Series = Annotated[str | None, Option(metavar="NUMBER|UID|NAME", help="Restore only this DICOM series.")]
Dtype = Annotated[str | None, Option(metavar="TYPE", help="The stored type, such as int16 or float32.")]
Window = Annotated[
    tuple[float, float] | None,
    Option(metavar="LEVEL WIDTH", help="The HU that a PNG's range of greys stands for."),
]
SaveMask = Annotated[
    Path | None, Option(metavar="PATH", help="Also write the mask: to this file, or into this folder.")
]


@dataclass(frozen=True)
class Common:
    """The options of every command that restores images."""

    inputs: Annotated[list[Path] | None, Argument(help="Files, DICOM folders or folder trees.")] = None
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="PATH", help="A file, by its image extension, or a folder.")
    ] = None
    overwrite: Overwrite = False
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

    def settings(self, **own: Any) -> Settings:
        return Settings(self.steps, self.model, self.device, self.precision, self.threads, **own)

    def from_any_folder(self) -> "Common":
        """With absolute paths, for workers that have their own working directories."""
        output, jobs_file = (path and path.absolute() for path in (self.output, self.jobs_file))
        return replace(self, inputs=[path.absolute() for path in self.inputs or ()], output=output, jobs_file=jobs_file)


def with_common_options(command: Callable[..., None]) -> Callable[..., None]:
    """Shows Typer the fields of `Common` in place of the command's first parameter."""
    shared = list(inspect.signature(Common).parameters.values())
    own = list(inspect.signature(command).parameters.values())[1:]

    @functools.wraps(command)
    def expanded(**values: Any) -> None:
        command(Common(**{parameter.name: values.pop(parameter.name) for parameter in shared}), **values)

    parameters = [*shared[:2], *own, *shared[2:]]
    expanded.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    expanded.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return expanded
