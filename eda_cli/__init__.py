"""Restore MRI bias fields, CT metal artifacts and shadows with pretrained EDA diffusion models."""

from importlib import import_module
from typing import TYPE_CHECKING

from eda_cli.errors import EdaError, UnsuitableError
from eda_cli.settings import Settings
from eda_cli.version import __version__

if TYPE_CHECKING:
    from eda_cli.api import bfc, mar, restore_file, restore_many, shadow
    from eda_cli.jobs.job import Outcome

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
    """Loads NumPy on first use, which keeps `eda --help` quick."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("eda_cli.api"), name)
