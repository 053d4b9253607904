"""Batches by step number, so that any process can make any batch."""

import os
import signal
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch.utils.data import DataLoader, Dataset, default_collate

from eda_cli.tasks.model import Model
from eda_cli.training.objective import Batch, Item, Objective

VALIDATION_SEED = 2**31
VALIDATION_STRIDE = 97  # far enough apart that examples share no simulated slice


@dataclass
class Batches(Dataset[Batch]):
    objective: Objective
    items: tuple[Item, ...]
    model: Model
    rank: int

    def __getitem__(self, step: int) -> Batch:
        settings = self.objective.recipe.training
        indices = range(step * settings.batch, (step + 1) * settings.batch)
        seed = 4096 * settings.seed + self.rank
        return default_collate([self.objective.example(self.items, seed, index, self.model) for index in indices])

    def starting_at(self, step: int, workers: int) -> Iterator[Batch]:
        steps = range(step, self.objective.recipe.training.steps)
        for batch in DataLoader(self, batch_size=None, sampler=steps, num_workers=workers, worker_init_fn=_end_quietly):
            yield on_device(batch, self.model.device)


def _end_quietly(worker: int) -> None:
    """A scheduler signals every process of a job, and torch would report the workers' end as a crash."""
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))


def validation_batches(objective: Objective, items: tuple[Item, ...], model: Model) -> list[Batch]:
    indices = [VALIDATION_STRIDE * number for number in range(objective.recipe.training.validation_examples)]
    return [default_collate([objective.example(items, VALIDATION_SEED, index, model)]) for index in indices]


def on_device(batch: Batch, device: torch.device) -> Batch:
    return {name: tensor.to(device) for name, tensor in batch.items()}
