"""Recipes: everything about a training run but its data, as TOML."""

import math
import tomllib
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

import tomli_w

from eda_cli.errors import EdaError
from eda_cli.settings import MOST_STEPS

CHOICES = {"optimiser": ("muon", "adam"), "decay": ("cosine", "plateau")}
SHARES = ("ema", "from_input", "own_states")
TYPES: dict[Any, str] = {int: "a whole number", float: "a number", str: "text", bool: "true or false"}


@dataclass(frozen=True)
class TrainingSettings:
    """A recipe's [training] table."""

    loss: str
    steps: int = 2000
    batch: int = 4
    seed: int = 0
    optimiser: str = "muon"
    learning_rate: float = 3e-4
    decay: str = "cosine"
    patience: int = 25_000
    """With the plateau decay: the steps without a better validation error before the rate falls."""
    ema: float = 0.998
    from_input: float = 0.0
    """The share of batches that start at the degraded image, as the sampler does."""
    own_states: float = 0.0
    """The share that the sampler has already moved. The rest come from the forward process."""
    validation_share: float = 0.1
    validation_examples: int = 32
    validate_every: int = 500

    def __post_init__(self) -> None:
        check_settings(self)
        shares = self.from_input + self.own_states
        _require("from_input + own_states", shares, round(shares, 6) <= 1, "at most 1")


@dataclass(frozen=True)
class Recipe:
    """Its tables; the network and the objective check their own."""

    task: str
    sampler_steps: int
    network: dict[str, Any]
    diffusion: dict[str, Any]
    training: TrainingSettings
    examples: dict[str, Any] = field(default_factory=dict)

    def to_toml(self) -> str:
        return tomli_w.dumps(asdict(self))


def read_recipe(task: str, base: str, path: Path | None = None) -> Recipe:
    """The recipe in the TOML text `base`, with the settings that the file `path` gives in their place."""
    try:
        tables = tomllib.loads(base)
        for name, value in (tomllib.loads(recipe_text(path)) if path else {}).items():
            merges = isinstance(value, dict) and isinstance(tables.get(name), dict) and "kind" not in value
            tables[name] = tables[name] | value if merges else value
        recipe = Recipe(training=TrainingSettings(**tables.pop("training")), **tables)
        steps = recipe.sampler_steps
        is_valid = type(steps) is int and 1 <= steps <= MOST_STEPS
        _require("sampler_steps", steps, is_valid, f"a whole number from 1 to {MOST_STEPS}")
        for name in ("network", "diffusion", "examples"):
            _require(name, getattr(recipe, name), isinstance(getattr(recipe, name), dict), "a table")
        _require("kind", recipe.network.get("kind"), isinstance(recipe.network.get("kind"), str), "text")
    except (TypeError, ValueError, KeyError) as error:
        raise EdaError(
            f"the recipe {path or 'of the model'} is wrong: {error}; docs/training.md lists the settings"
        ) from error
    if recipe.task != task:
        raise EdaError(f"the recipe {path or 'of the model'} is for {recipe.task}, not {task}; name another")
    return recipe


def check_settings(settings: Any) -> None:
    """The type and range of each field in a table's dataclass."""
    for setting in fields(settings):
        name, value = setting.name, getattr(settings, setting.name)
        fits = type(value) is setting.type or (type(value), setting.type) == (int, float)
        _require(name, value, fits, TYPES[setting.type])
        if name in CHOICES:
            _require(name, value, value in CHOICES[name], " or ".join(CHOICES[name]))
        elif name in SHARES or name.endswith("_share"):
            _require(name, value, 0 <= value <= 1, "from 0 to 1")
        elif name == "seed":
            _require(name, value, value >= 0, "0 or more")
        elif setting.type in (int, float):
            _require(name, value, 0 < value < math.inf, "above 0 and finite")


def recipe_text(path: Path) -> str:
    """The TOML in a file."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        tomllib.loads(text)
    except (OSError, ValueError) as error:
        raise EdaError(f"cannot read the recipe {path}: {error}; give a TOML file") from error
    return text


def _require(name: str, value: object, holds: bool, rule: str) -> None:
    if not holds:
        raise ValueError(f"{name} must be {rule}, got {value!r}")
