"""Keeps models loaded, and turns running out of memory into a clear error."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import torch

from eda_cli import catalog
from eda_cli.errors import EdaError
from eda_cli.networks.repeatable import using_threads
from eda_cli.settings import Settings, Task
from eda_cli.tasks.device import choose_devices, choose_precision, is_out_of_memory
from eda_cli.tasks.model import CPU, Model, load_model
from eda_cli.tasks.replay import Replayed


@contextmanager
def running(task: Task, settings: Settings) -> Iterator[Model]:
    """The model that the settings ask for, on the first device that they name."""
    device = choose_devices(settings.device)[0]
    try:
        with using_threads(settings.threads):
            sha256 = catalog.read_config(task, settings.model).sha256
            model = _cached_model(task, settings.model, sha256, device, choose_precision(settings.precision, device))
            yield replace(model, steps=settings.steps or model.steps)
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        remedy = "lower --threads, or use a larger machine" if device == CPU else "free some, or pass --device cpu"
        raise EdaError(f"{device} ran out of memory; {remedy}") from error


@functools.lru_cache(maxsize=32)
def _cached_model(task: Task, folder: Path | None, sha256: str, device: torch.device, precision: str) -> Model:
    """The hash is in the key so that a folder that was trained further is loaded again."""
    model = load_model(task, folder, device, precision)
    return replace(model, network=Replayed(model.network)) if (task, device.type) == ("bfc", "cuda") else model
