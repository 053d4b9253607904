"""What a call asks for, each job in it, and what came of that."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Literal, NamedTuple

from eda_cli import catalog, io
from eda_cli.io import Source
from eda_cli.settings import Settings
from eda_cli.tasks.task import MASK, UNCERTAINTY, Companion, Task

AnyPath = str | PathLike[str]
Status = Literal["done", "skipped", "failed", "planned"]


@dataclass(frozen=True)
class Request:
    """What a call asks for, apart from its inputs and its output."""

    task: Task
    settings: Settings
    side_inputs: Mapping[str, Path] = field(default_factory=dict)
    """By role, such as the mask."""
    side_outputs: Mapping[str, Path] = field(default_factory=dict)
    """By role: a file, or a folder for many."""
    series: str | None = None

    def check(self, rows_give_masks: bool = False) -> None:
        """What would fail every job alike is the call's fault, and is said once."""
        self.task.check(self.settings, [*self.side_inputs, *self.side_outputs.keys() & {UNCERTAINTY}])
        catalog.read_config(self.task.name, self.settings.model)
        for path in self.side_inputs.values():
            io.find_sources(path)
        if not rows_give_masks and not self.task.takes_photos:
            io.structures_at(self.side_inputs.get(MASK), self.settings.roi)
        for path in self.side_outputs.values():
            io.check_output_name(path)

    def from_any_folder(self) -> "Request":
        """With absolute paths, for workers that have their own working directories."""
        reads, writes = ({r: p.absolute() for r, p in side.items()} for side in (self.side_inputs, self.side_outputs))
        settings = replace(self.settings, model=self.settings.model and self.settings.model.absolute())
        return replace(self, settings=settings, side_inputs=reads, side_outputs=writes)


def _alone(job: "Job") -> None:
    """Most outputs need nothing beside them."""


@dataclass(frozen=True)
class Job:
    """One image, and the files that belong to it."""

    task: Task
    source: Source
    output: Path
    side_inputs: Mapping[str, Path] = field(default_factory=dict)
    side_outputs: Mapping[str, Path] = field(default_factory=dict)
    was_named: bool = True
    """False if it was found in a folder, where an image of the wrong kind is skipped and is no failure."""
    replaceable: tuple[Path, ...] = ()
    """The outputs that the user spelt out, where `overwrite` may also replace a file that eda did not write."""
    companion: Companion | None = None
    roi: str | None = None
    """From its row in a jobs file, in place of that of the settings."""
    accompany: Callable[["Job"], None] = _alone
    """Brings the files that belong beside the output up to date."""


class Picture(NamedTuple):
    """An encoded image, and the (width, height) in which it is true to scale."""

    caption: str
    data: bytes
    size: tuple[int, int]


Preview = dict[str, list[Picture]]
"""What a job leaves for the report, so that no image stays in memory: the tiles of each cut, by its title."""


@dataclass(frozen=True)
class Outcome:
    """What came of one input."""

    input: Path
    output: Path | None
    """None if the input does not suit the task."""
    status: Status
    message: str = ""
    """The error, or why it was skipped."""
    series: str | None = None
    notes: tuple[str, ...] = ()
    seconds: dict[str, float] = field(default_factory=dict)
    figures: dict[str, float] = field(default_factory=dict)
    """Numbers about the result, with their units in their names."""
    flags: list[str] = field(default_factory=list)
    """Short, stable codes, each a reason to look at the result."""
    used: dict[str, Path] = field(default_factory=dict)
    """Another image on which the result depends, by its role."""
    preview: Preview | None = field(default=None, repr=False)

    @property
    def label(self) -> str:
        return f"{self.input} [{self.series}]" if self.series else str(self.input)


def outcome_of(source: Source, output: Path | None, status: Status, message: str = "") -> Outcome:
    """With the series' name, if it is one."""
    return Outcome(source.path, output, status, message, source.name if source.is_series else None)


def absolute(path: Path) -> Path:
    """Without `..`, and without following links, since a linked tree is mirrored as the user sees it."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def relative(path: Path, root: Path) -> Path:
    """By name, like `absolute`."""
    return Path(os.path.relpath(path, root))


def real(path: Path) -> Path:
    """Unlike `Path.resolve`, it leaves a loop of links for the reader or writer to name."""
    return Path(os.path.realpath(path))
