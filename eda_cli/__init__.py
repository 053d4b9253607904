"""Restore MRI bias fields, CT metal artifacts and shadows with pretrained EDA diffusion models."""

from importlib import import_module
from typing import TYPE_CHECKING

from eda_cli.errors import EdaError, UnsuitableError
from eda_cli.settings import Settings
from eda_cli.version import __version__

if TYPE_CHECKING:
    from eda_cli.batch.run import restore_many
    from eda_cli.jobs.job import Outcome
    from eda_cli.restore import bfc, mar, restore_file, shadow

__all__ = [
    "EdaError",
    "Outcome",
    "Settings",
    "UnsuitableError",
    "__version__",
    "bfc",
    "mar",
    "restore_file",
    "restore_many",
    "shadow",
]


def __getattr__(name: str) -> object:
    """Loads torch on first use, which keeps `eda --help` quick."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("eda_cli.batch.run" if name == "restore_many" else "eda_cli.restore"), name)
