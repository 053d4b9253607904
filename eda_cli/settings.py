"""The settings of a restoration. The command line and the Python API both take their defaults from here."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from eda_cli.errors import EdaError

Task = Literal["bfc", "mar", "shadow"]
TASKS: tuple[Task, ...] = ("bfc", "mar", "shadow")
MOST_STEPS = 100
MOST_THREADS = 1024
LOWEST_METAL_HU = 500
PRECISIONS = ("auto", "float32", "bfloat16")

# For each setting: its type, a test of the value, and that test in words.
_RULES: dict[str, tuple[Callable[[Any], Any], Callable[[Any], bool], str]] = {
    "steps": (operator.index, lambda steps: 1 <= steps <= MOST_STEPS, f"a whole number from 1 to {MOST_STEPS}"),
    "model": (Path, lambda folder: True, "a folder's path"),
    "precision": (str, lambda name: name in PRECISIONS, "auto, float32 or bfloat16"),
    "device": (str, lambda name: True, "a device's name"),
    "threads": (operator.index, lambda count: 1 <= count <= MOST_THREADS, f"a whole number from 1 to {MOST_THREADS}"),
    "threshold": (float, lambda hu: LOWEST_METAL_HU <= hu < math.inf, f"{LOWEST_METAL_HU} HU or more"),
    "window": (
        lambda window: tuple(map(float, window)),
        lambda window: len(window) == 2 and math.isfinite(sum(window)) and window[1] > 0,
        "a level and a positive width",
    ),
    "strength": (float, lambda share: 0 <= share <= 2, "from 0 to 2"),
}


@dataclass(frozen=True)
class Settings:
    steps: int | None = None
    """Sampler steps. None takes the model's own default."""
    model: Path | None = None
    """A folder that `eda train` wrote. None takes the bundled model."""
    device: str = "auto"
    precision: str = "auto"
    threads: int | None = None
    """CPU threads. None leaves torch's setting alone."""
    dtype: str | None = None
    """bfc and mar: the type that output files store."""
    threshold: float | None = None
    """mar: take everything at or above this many HU for metal."""
    window: tuple[float, float] | None = None
    """mar: the level and width in HU that a picture's range of greys stands for."""
    strength: float = 1.0
    """shadow: the share of the shadow to remove."""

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


def check_task(task: str) -> None:
    if task not in TASKS:
        raise EdaError(f"the task must be one of {', '.join(TASKS)}, got {task!r}")


DEFAULTS = Settings()
