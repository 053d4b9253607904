"""What a call asks for, apart from its inputs and outputs."""

from dataclasses import dataclass, replace
from pathlib import Path

from eda_cli import catalog, io
from eda_cli.errors import EdaError
from eda_cli.settings import Settings, Task, check_task


@dataclass(frozen=True)
class Request:
    task: Task
    settings: Settings
    mask: Path | None = None
    side_output: Path | None = None
    series: str | None = None

    def check(self) -> None:
        """What would fail every job alike is the call's fault, and is said once."""
        check_task(self.task)
        catalog.read_config(self.task, self.settings.model)
        if self.settings.dtype not in (None, *io.DTYPES):
            raise EdaError(f"dtype must be one of {', '.join(io.DTYPES)}, got {self.settings.dtype!r}")
        if self.mask:
            io.find_sources(self.mask)

    def from_any_folder(self) -> "Request":
        """With absolute paths, for workers that have their own working directories."""
        model, mask, side = (path and path.absolute() for path in (self.settings.model, self.mask, self.side_output))
        return replace(self, settings=replace(self.settings, model=model), mask=mask, side_output=side)
