"""Model folders: finding them, and checking their weights against the hash in their config."""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from eda_cli.errors import EdaError

FORMAT_VERSION = 1
CONFIG_FILE, WEIGHTS_FILE, RECIPE_FILE, CARD_FILE = "config.json", "model.safetensors", "recipe.toml", "card.md"

_PACKAGE = Path(__file__).parent
BUNDLED = _PACKAGE / "_models" if (_PACKAGE / "_models").is_dir() else _PACKAGE.parent / "models"  # wheel or checkout


@dataclass(frozen=True)
class ModelConfig:
    """A model folder's config.json."""

    name: str
    task: str
    steps: int
    """The default number of sampler steps."""
    sha256: str
    network: dict[str, Any]
    diffusion: dict[str, Any]
    format_version: int = FORMAT_VERSION

    def to_json(self) -> str:
        return json.dumps(asdict(self), indent=2) + "\n"


def model_folder(task: str, folder: Path | None) -> Path:
    """The folder that was named, or the task's bundled one."""
    return BUNDLED / task if folder is None else folder


def read_config(task: str, folder: Path | None = None) -> ModelConfig:
    """The config of the model in `folder`, or of the bundled one."""
    path = model_folder(task, folder) / CONFIG_FILE
    try:
        fields = json.loads(path.read_bytes())
        if fields["format_version"] > FORMAT_VERSION:
            raise EdaError(f"{path} has model format {fields['format_version']}; upgrade eda to use it")
        config = ModelConfig(**fields)
    except OSError as error:
        raise EdaError(f"cannot read {path}: {error.strerror}; name a folder that `eda train` wrote") from error
    except (ValueError, KeyError, TypeError) as error:
        raise EdaError(f"{path} is not a model config ({error}); name a folder that `eda train` wrote") from error
    if config.task != task:
        raise EdaError(f"{path.parent} holds a model for {config.task}, not {task}; use `eda {config.task}` with it")
    return config


def read_weights(config: ModelConfig, folder: Path | None = None) -> bytes:
    """The safetensors file of a model, checked against its config."""
    path = model_folder(config.task, folder) / WEIGHTS_FILE
    try:
        weights = path.read_bytes()
    except OSError as error:
        raise EdaError(f"cannot read {path}: {error.strerror}; copy or install the model again") from error
    if hashlib.sha256(weights).hexdigest() != config.sha256:
        raise EdaError(f"{path} does not match the hash in {CONFIG_FILE}; copy or install the model again")
    return weights
