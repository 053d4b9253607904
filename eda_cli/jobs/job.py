"""What to restore, and what came of it."""

from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from eda_cli.io import PHOTO_FORMATS, Source
from eda_cli.io.source import UNREADABLE
from eda_cli.settings import Settings, Task

AnyPath = str | PathLike[str]
Status = Literal["done", "skipped", "failed", "planned"]
MODALITIES = {"bfc": "MR", "mar": "CT"}


@dataclass(frozen=True)
class Job:
    task: Task
    source: Source
    output: Path
    mask: Path | None = None
    side_output: Path | None = None
    """The field for bfc, and the mask for mar and shadow."""
    was_named: bool = True
    """False if it was found in a folder, where an image of the wrong kind is skipped and is no failure."""


@dataclass(frozen=True)
class Outcome:
    input: Path
    output: Path | None
    """None if the input does not suit the task."""
    status: Status
    message: str = ""
    """The error, or why it was skipped."""
    series: str | None = None
    notes: tuple[str, ...] = ()
    seconds: dict[str, float] = field(default_factory=dict)
    preview: Any = field(default=None, repr=False)

    @property
    def label(self) -> str:
        return f"{self.input} [{self.series}]" if self.series else str(self.input)


def outcome_of(source: Source, output: Path | None, status: Status, message: str = "", **details: Any) -> Outcome:
    return Outcome(source.path, output, status, message, source.name if source.format == "dicom" else None, **details)


def up_to_date(job: Job, preview: Any = None) -> Outcome:
    return outcome_of(job.source, job.output, "skipped", "up to date", preview=preview)


def why_unsuitable(task: Task, source: Source, settings: Settings, was_named: bool) -> str | None:
    """What the header or the name alone shows."""
    if source.format == UNREADABLE:
        return None
    is_picture = source.format in PHOTO_FORMATS
    if task == "shadow":
        return None if is_picture else f"it is a {source.format} scan; shadow takes PNG, JPEG and TIFF photos"
    wanted = f"{task} takes {'MR magnitude images' if task == 'bfc' else 'CT scans in HU'}"
    if source.unsuitable:
        return f"it is {source.unsuitable}; {wanted}"
    if source.modality not in (None, MODALITIES[task]):
        return f"its modality is {source.modality}; {wanted}"
    if is_picture and not was_named and not settings.window:
        return f"it is a picture; to restore it, {'name it' if task == 'bfc' else 'give --window LEVEL WIDTH'}"
    return None
