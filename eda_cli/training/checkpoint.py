"""The state of a run, stored as safetensors so that loading it runs no code."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from eda_cli import catalog
from eda_cli.errors import EdaError
from eda_cli.io import replace_file

FORMAT_VERSION = 1
CHECKPOINT_FILE = "checkpoint.safetensors"


@dataclass
class Run:
    network: nn.Module
    average: nn.Module
    optimisers: list[torch.optim.Optimizer]
    identity: dict[str, Any]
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


def save_checkpoint(run: Run, folder: Path) -> None:
    tensors = {"losses": torch.tensor(run.losses, dtype=torch.float64)}
    tensors |= _prefixed("network", run.network.state_dict()) | _prefixed("average", run.average.state_dict())
    for number, optimiser in enumerate(run.optimisers):
        for index, state in optimiser.state_dict()["state"].items():
            tensors |= _prefixed(f"optimiser/{number}/{index}", state)
    notes = {"format_version": FORMAT_VERSION, "identity": run.identity, "validations": run.validations}
    notes |= {"validation_checksum": run.validation_checksum, "outdated": run.outdated}
    replace_file(folder / CHECKPOINT_FILE, safetensors.torch.save(tensors, {"eda": json.dumps(notes)}))


def stored_identity(folder: Path) -> dict[str, Any]:
    """That of the run in `folder`, or nothing if it holds none."""
    path = folder / CHECKPOINT_FILE
    return _read(path, with_tensors=False)[0]["identity"] if path.exists() else {}


def identity_before_upgrade(task: str, folder: Path) -> dict[str, Any]:
    """That of the run in `folder`, if another model was bundled when it began."""
    stored = stored_identity(folder)
    return {} if stored.get("bundled model") == catalog.read_config(task).name else stored


def resume(run: Run, folder: Path) -> None:
    notes, tensors = _read(folder / CHECKPOINT_FILE)
    if changed := [name for name, value in run.identity.items() if notes["identity"].get(name) != value]:
        raise EdaError(f"{folder} holds a run with another {' and '.join(changed)}; repeat it, or use a new folder")
    run.losses, run.validations = tensors["losses"].tolist(), [(step, error) for step, error in notes["validations"]]
    run.validation_checksum, run.outdated = notes.get("validation_checksum", 0), notes.get("outdated", 0)
    run.network.load_state_dict(_under("network", tensors))
    run.average.load_state_dict(_under("average", tensors))
    for number, optimiser in enumerate(run.optimisers):
        for index, weight in enumerate(optimiser.param_groups[0]["params"]):
            for name, value in _under(f"optimiser/{number}/{index}", tensors).items():
                optimiser.state[weight][name] = torch.empty_like(weight).copy_(value) if value.ndim else value.clone()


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
