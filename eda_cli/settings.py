"""The settings of a restoration. The command line and the Python API both take their defaults from here."""

import math
import operator
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from eda_cli.errors import EdaError

MOST_STEPS = 100
MOST_THREADS = 1024
LOWEST_METAL_HU = 500
PRECISIONS = ("auto", "float32", "bfloat16")
DTYPES = ("uint8", "int8", "uint16", "int16", "uint32", "int32", "float32", "float64")
COMMON = ("steps", "model", "device", "precision", "threads", "force")
"""The settings of every task. Each task says which of the others it takes."""


def as_path(given: str | os.PathLike[str]) -> Path:
    """`Path` would take an empty text, which is what an unset variable gives, for the current folder."""
    if not os.fspath(given):
        raise EdaError('a path is empty; check the variable that gave it, or write "." for the current folder')
    return Path(given)


# For each setting: its type, a test of the value, and that test in words.
_RULES: dict[str, tuple[Callable[[Any], Any], Callable[[Any], bool], str]] = {
    "steps": (operator.index, lambda steps: 1 <= steps <= MOST_STEPS, f"a whole number from 1 to {MOST_STEPS}"),
    "model": (as_path, lambda folder: True, "a folder's path"),
    "precision": (str, lambda name: name in PRECISIONS, "auto, float32 or bfloat16"),
    "device": (str, lambda name: True, "a device's name"),
    "threads": (operator.index, lambda count: 1 <= count <= MOST_THREADS, f"a whole number from 1 to {MOST_THREADS}"),
    "dtype": (str, lambda name: name in DTYPES, f"one of {', '.join(DTYPES)}"),
    "threshold": (float, lambda hu: LOWEST_METAL_HU <= hu < math.inf, f"{LOWEST_METAL_HU} HU or more"),
    "window": (
        lambda window: tuple(map(float, window)),
        lambda window: len(window) == 2 and math.isfinite(sum(window)) and window[1] > 0,
        "a level and a positive width",
    ),
    "roi": (
        lambda names: names if isinstance(names, str) else "\\".join(names),
        lambda names: all(map(str.strip, names.split("\\"))),
        "a structure's name",
    ),
    "strength": (float, lambda share: 0 <= share <= 2, "from 0 to 2"),
    "force": ({False: False, True: True}.get, lambda force: force is not None, "True or False"),
}


@dataclass(frozen=True)
class Settings:
    """How to restore. A value that no task could use is refused here."""

    steps: int | None = None
    """Sampler steps. None takes the model's own default."""
    model: Path | None = None
    """A folder that `eda train` wrote. None takes the bundled model."""
    device: str = "auto"
    precision: str = "auto"
    threads: int | None = None
    """CPU threads. None leaves torch's setting alone."""
    dtype: str | None = None
    """The type that a scan's output file stores."""
    threshold: float | None = None
    """Take everything at or above this many HU for metal."""
    window: tuple[float, float] | None = None
    """The level and width in HU that a picture's range of greys stands for."""
    strength: float = 1.0
    """The share of the correction to apply."""
    roi: str | None = None
    """The structure to take from a mask that is an RT Structure Set or a Segmentation. Backslashes separate several."""
    force: bool = False
    """Restore an image even if its name, header or values suggest another kind. It never changes a result."""

    def __post_init__(self) -> None:
        for name, (convert, holds, rule) in _RULES.items():
            given = getattr(self, name)
            if given is None and getattr(Settings, name) is None:
                continue
            try:
                value = convert(given)  # NumPy's numbers, for one, would not go into the provenance record
                is_valid = holds(value)
            except (TypeError, ValueError):
                is_valid = False
            if not is_valid:
                raise EdaError(f"{name} must be {rule}, got {given!r}")
            object.__setattr__(self, name, value)


DEFAULTS = Settings()
