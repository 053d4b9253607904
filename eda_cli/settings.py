"""The settings of a restoration. The command line and the Python API both take their defaults from here."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from eda_cli.errors import EdaError

Task = Literal["bfc", "mar", "shadow"]
TASKS: tuple[Task, ...] = ("bfc", "mar", "shadow")
MOST_STEPS = 100
MOST_THREADS = 1024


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
        rules = {
            "steps": (self.steps in (None, *range(1, MOST_STEPS + 1)), f"a whole number from 1 to {MOST_STEPS}"),
            "threads": (self.threads is None or 1 <= self.threads <= MOST_THREADS, f"from 1 to {MOST_THREADS}"),
            "threshold": (self.threshold is None or 500 <= self.threshold < math.inf, "500 HU or more"),
            "window": (
                not self.window or (math.isfinite(sum(self.window)) and self.window[1] > 0),
                "of positive width",
            ),
            "strength": (0 <= self.strength <= 2, "from 0 to 2"),
        }
        for name, (holds, rule) in rules.items():
            if not holds:
                raise EdaError(f"{name} must be {rule}, got {getattr(self, name)}")
        if self.model is not None:
            object.__setattr__(self, "model", Path(self.model))


DEFAULTS = Settings()
