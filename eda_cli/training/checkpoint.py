"""The state of a run, and resuming it, also after an upgrade. It is stored as safetensors, so loading runs no code."""

import json
import math
import tomllib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from eda_cli import catalog
from eda_cli.errors import EdaError
from eda_cli.io import replace_file
from eda_cli.runtime.model import Network
from eda_cli.training.recipe import Recipe, recipe_text

FORMAT_VERSION = 1
CHECKPOINT_FILE = "checkpoint.safetensors"
HISTORY = ("validations", "validation_checksum", "outdated")

Identity = dict[str, str | None]


@dataclass
class Run:
    """Everything that training needs in order to go on."""

    network: Network
    average: Network
    optimisers: list[torch.optim.Optimizer]
    identity: Identity
    """The recipe, data and starting model, which a resumed run must share."""
    losses: list[float] = field(default_factory=list)
    validations: list[tuple[int, float]] = field(default_factory=list)
    validation_checksum: float = 0
    outdated: int = 0
    """How many of the validations were on other examples, which an earlier release simulated."""

    @property
    def step(self) -> int:
        return len(self.losses)

    @property
    def comparable(self) -> list[tuple[int, float]]:
        return self.validations[self.outdated :]

    def keep_comparable(self, checksum: float, best_error: Callable[[], float]) -> None:
        """If an upgrade has changed the validation examples, score the best weights so far on the new ones."""
        if self.validations and not math.isclose(checksum, self.validation_checksum, rel_tol=1e-4):
            self.outdated = len(self.validations)
            self.validations.append((self.validations[-1][0], best_error()))
        self.validation_checksum = checksum


def save_checkpoint(run: Run, folder: Path) -> None:
    """Whole or not at all."""
    tensors = {"losses": torch.tensor(run.losses, dtype=torch.float64)}
    tensors |= _prefixed("network", run.network.state_dict()) | _prefixed("average", run.average.state_dict())
    for number, optimiser in enumerate(run.optimisers):
        for index, state in optimiser.state_dict()["state"].items():
            tensors |= _prefixed(f"optimiser/{number}/{index}", state)
    notes = {"format_version": FORMAT_VERSION, "identity": run.identity} | {
        name: getattr(run, name) for name in HISTORY
    }
    replace_file(folder / CHECKPOINT_FILE, safetensors.torch.save(tensors, {"eda": json.dumps(notes)}))


def holds_run(folder: Path) -> bool:
    """Whether there is a run to resume. A folder that holds anything else is refused."""
    if (folder / CHECKPOINT_FILE).exists():
        return True
    if folder.is_file() or any(folder.glob("[!.]*")):
        raise EdaError(f"{folder} exists, and holds no run to resume; train into a new folder")
    return False


def base_recipe(task: str, start: Path | None, folder: Path | None) -> str:
    """The TOML of the model `start`, or of the bundled one. A run in `folder` keeps its own across an upgrade."""
    stored = _before_upgrade(task, folder).get("recipe") or ""
    if tomllib.loads(stored).get("task") == task:
        return stored
    return recipe_text(catalog.model_folder(task, start) / catalog.RECIPE_FILE) if start or _bundled_name(task) else ""


def identity_of(recipe: Recipe, files: str, start: Path | None, folder: Path) -> Identity:
    """A run from the bundled model keeps its name for it, since an upgrade may have bundled another."""
    earlier = _before_upgrade(recipe.task, folder)
    kept = earlier.get("starting model") if start == catalog.model_folder(recipe.task, None) else None
    return {
        "recipe": recipe.to_toml(),
        "set of files": files,
        "starting model": kept
        or ("{0.name} (SHA-256 {0.sha256})".format(catalog.read_config(recipe.task, start)) if start else None),
        "bundled model": earlier.get("bundled model") if earlier else _bundled_name(recipe.task),
    }


def resume(run: Run, folder: Path) -> None:
    """Fill a new `run` from the checkpoint in `folder`, which must have the same identity."""
    notes, tensors = _read(folder / CHECKPOINT_FILE)
    if changed := [name for name, value in run.identity.items() if notes["identity"].get(name) != value]:
        raise EdaError(f"{folder} holds a run with another {' and '.join(changed)}; repeat it, or use a new folder")
    vars(run).update({name: value for name, value in notes.items() if name in HISTORY})
    run.losses, run.validations = tensors["losses"].tolist(), [(step, error) for step, error in run.validations]
    run.network.load_state_dict(_under("network", tensors))
    run.average.load_state_dict(_under("average", tensors))
    for number, optimiser in enumerate(run.optimisers):
        for index, weight in enumerate(optimiser.param_groups[0]["params"]):
            for name, value in _under(f"optimiser/{number}/{index}", tensors).items():
                optimiser.state[weight][name] = torch.empty_like(weight).copy_(value) if value.ndim else value.clone()


def _before_upgrade(task: str, folder: Path | None) -> Identity:
    """The identity of the run in `folder`, if another model was bundled when it began."""
    if folder is None or not holds_run(folder):
        return {}
    stored: Identity = _read(folder / CHECKPOINT_FILE, with_tensors=False)[0]["identity"]
    return {} if stored.get("bundled model") == _bundled_name(task) else stored


def _bundled_name(task: str) -> str | None:
    return catalog.read_config(task).name if catalog.model_folder(task, None).is_dir() else None


def _read(path: Path, with_tensors: bool = True) -> tuple[dict[str, Any], dict[str, Tensor]]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            notes = json.loads(file.metadata()["eda"])
        tensors = safetensors.torch.load(path.read_bytes()) if with_tensors else {}
    except (OSError, ValueError, KeyError, TypeError, safetensors.SafetensorError) as error:
        raise EdaError(f"{path} is damaged ({error}); train into a new folder") from error
    if notes["format_version"] > FORMAT_VERSION:
        raise EdaError(f"{path} has checkpoint format {notes['format_version']}; upgrade eda to resume it")
    return notes, tensors


def _prefixed(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}/{name}": tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}


def _under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(f"{prefix}/"): value for name, value in tensors.items() if name.startswith(f"{prefix}/")}
