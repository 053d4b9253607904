"""Batches by step number, so that a resumed run meets the same ones.

Simulating an example costs more than learning from it. So examples stay in a pool on the device for a while, and each
batch takes new views of some of them.
"""

import copy
import os
import pickle
import signal
import sys
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from eda_cli.diffusion.process import diffuse, draw_noise
from eda_cli.diffusion.sampler import sample
from eda_cli.diffusion.schedule import T, sampling_times
from eda_cli.runtime.device import CPU
from eda_cli.runtime.model import Model
from eda_cli.training.draws import Rng
from eda_cli.training.objective import Batch, Item, Objective

VALIDATION_SEED = 2**31
POOLED_BATCHES = 24


@dataclass
class Batches(Dataset[Tensor]):
    """The examples of one process, each made from the seed and its own number."""

    objective: Objective
    items: tuple[Item, ...]
    model: Model
    seed: int

    def __getitem__(self, index: int) -> Tensor:
        return self.objective.example(np.random.default_rng([self.seed, index]), self.items, self.model)

    def __getstate__(self) -> bytes:
        """For a worker that is not forked. As plain bytes, since torch would take a file descriptor for each tensor."""
        model = replace(self.model, network=copy.deepcopy(self.model.network).cpu(), device=CPU)
        return pickle.dumps(vars(self) | {"model": model})

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(pickle.loads(state))

    def starting_at(self, first_step: int, workers: int) -> Iterator[Batch]:
        """The batch of each step from `first_step` on, with `workers` processes simulating ahead."""
        settings, uses, device = self.objective.recipe.training, self.objective.uses, self.model.device
        size = settings.batch * min(uses, POOLED_BATCHES)
        made = first_step * settings.batch // uses
        loader = DataLoader(
            self,
            batch_size=None,
            sampler=range(made, settings.steps * settings.batch // uses + size),
            num_workers=workers,
            prefetch_factor=8 if workers else None,
            pin_memory=device.type == "cuda",
            worker_init_fn=_end_quietly,
        )
        examples, pool = iter(loader), deque[Tensor](maxlen=size)
        for step in range(first_step, settings.steps):
            while made < step * settings.batch // uses + size:
                pool.append(next(examples).to(device, non_blocking=True))
                made += 1
            rng = np.random.default_rng([self.seed, step, 1])
            yield self.objective.views(rng, [pool[i] for i in rng.choice(size, settings.batch, False)], self.model)


def _end_quietly(worker: int) -> None:
    """A scheduler signals every process of a job, and torch would report the workers' end as a crash."""
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    sys.excepthook = lambda *_: None  # for a hand-over that the end cuts short; real errors travel with the examples


@torch.no_grad()
def validation_batches(objective: Objective, items: tuple[Item, ...], model: Model) -> list[Batch]:
    """One example each, the same in every run."""
    batches = []
    for number in range(objective.recipe.training.validation_examples):
        rng = np.random.default_rng([VALIDATION_SEED, number])
        batches.append(objective.views(rng, [objective.example(rng, items, model).to(model.device)], model))
    return batches


@torch.no_grad()
def draw_states(rng: Rng, batch: Batch, model: Model, objective: Objective) -> tuple[Tensor, Tensor]:
    """States and their σ: the input itself, a point on the sampler's own path, or a draw from Eq. 21."""
    settings, schedule = objective.recipe.training, model.process.schedule
    clean, degraded = batch["clean"], batch["degraded"]
    choice = rng.random()
    if choice < settings.from_input + settings.own_states:
        steps = int(rng.integers(2, max(model.steps, 3) + 1))
        taken = 0 if choice < settings.from_input else int(rng.integers(1, steps))
        times = sampling_times(steps)[: taken + 1]
        state = sample(model.denoiser(batch["condition"]), degraded, schedule, times)
        return state, schedule.sigma(times[-1]).to(clean).expand(len(clean))
    basis = objective.fixed_basis(model)
    basis = model.process.difference_basis(clean, degraded) if basis is None else basis.to(clean)
    noise = draw_noise(basis, model.process.eta, len(clean), torch.Generator().manual_seed(int(rng.integers(2**62))))
    sigma = schedule.sigma(torch.from_numpy(rng.integers(1, T + 1, len(clean))).double()).to(clean)
    return diffuse(clean, noise, sigma), sigma
