"""The training loop, in one process or in the several that `torchrun` starts."""

import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor
from torch.optim.swa_utils import get_ema_multi_avg_fn

from eda_cli.diffusion.sampler import UNMIRRORED, Mirror
from eda_cli.errors import EdaError
from eda_cli.runtime.model import Model, load_model
from eda_cli.training.batches import Batches, draw_states
from eda_cli.training.checkpoint import Run, save_checkpoint
from eda_cli.training.export import export_curves, export_model
from eda_cli.training.objective import Attempt, Batch, Objective
from eda_cli.training.optimisers import learning_rate

CHECKPOINT_SECONDS = 60


@dataclass(frozen=True)
class Team:
    """The processes that learn together, and this one's place among them."""

    device: torch.device
    rank: int = 0
    size: int = 1

    def average(self, tensors: list[Tensor]) -> None:
        """Replace each tensor by its mean over the team."""
        if self.size == 1:
            return
        flat = torch.cat([tensor.flatten() for tensor in tensors])
        dist.all_reduce(flat)
        for tensor, total in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
            tensor.copy_(total.view(tensor.shape) / self.size)


@contextmanager
def joined_team(devices: list[torch.device]) -> Iterator[Team]:
    """Without `torchrun`, a team of one."""
    device = devices[int(os.environ.get("LOCAL_RANK", 0)) % len(devices)]
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Team(device)
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield Team(device, dist.get_rank(), dist.get_world_size())
    finally:
        dist.destroy_process_group()


@dataclass
class Trainer:
    """Steps, validates and saves one run."""

    run: Run
    model: Model
    objective: Objective
    validation: list[Batch]
    team: Team
    folder: Path

    def train(self, batches: Batches, workers: int, deadline: float, report: Callable[[Run], None]) -> None:
        """Continue until the recipe's last step, or until `time.monotonic()` passes the deadline."""
        run, settings, saved_at = self.run, self.objective.recipe.training, time.monotonic()
        if run.step < settings.steps:
            checksum = sum(batch["degraded"].abs().mean().item() for batch in self.validation)
            run.keep_comparable(checksum, self._best_error)
        if not run.validations:
            self._validate()
            report(run)
        for batch in batches.starting_at(run.step, workers):
            out_of_time = self._step(batch, time.monotonic() > deadline)
            validates = run.step % settings.validate_every == 0 or run.step == settings.steps
            if validates or out_of_time:
                self._validate()
            if self.team.rank == 0 and (validates or out_of_time or time.monotonic() > saved_at + CHECKPOINT_SECONDS):
                save_checkpoint(run, self.folder)
                export_curves(run, self.folder, self.objective.error_unit)
                saved_at = time.monotonic()
            report(run)
            if out_of_time:
                break

    def _step(self, batch: Batch, out_of_time: bool) -> bool:
        """Learn from one batch. Returns whether any process is out of time."""
        run, settings = self.run, self.objective.recipe.training
        rng = np.random.default_rng([settings.seed, run.step, 2])
        state, sigma = draw_states(rng, batch, self.model, self.objective)
        attempt = Attempt(state, sigma, self.model.denoiser(batch["condition"])(state, sigma))
        loss = self.objective.loss(attempt, batch, self.model)
        weights = list(run.network.parameters())
        gradients = torch.autograd.grad(loss, weights, materialize_grads=True)
        status = torch.stack([loss.detach(), torch.full_like(loss, out_of_time)])
        self.team.average([*gradients, status])
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.grad = gradient
        norm = torch.nn.utils.clip_grad_norm_(weights, 1.0)
        mean_loss, any_out_of_time, gradient_norm = torch.cat([status, norm[None]]).tolist()  # one wait for the GPU
        if not math.isfinite(mean_loss + gradient_norm):
            raise EdaError(
                f"the loss is not finite at step {run.step + 1}, and nothing of that step was saved; "
                "lower learning_rate in the recipe, and train into a new folder"
            )
        for optimiser in run.optimisers:
            optimiser.param_groups[0]["lr"] = learning_rate(settings, run.step, self._scheduled_validations())
            optimiser.step()
        memory = min(settings.ema, (run.step + 1) / (run.step + 9))  # forgets quickly at first
        get_ema_multi_avg_fn(memory)(list(run.average.parameters()), weights, None)
        run.losses.append(mean_loss)
        return bool(any_out_of_time)

    def _best_error(self) -> float:
        best, objective = replace(self.model, network=self.run.average), self.objective
        if self.run.validations[-1][0]:
            best = load_model(objective.recipe.task, objective.networks, self.folder, best.device, best.precision)
        return validation_error(best, objective, self.validation)

    def _scheduled_validations(self) -> list[tuple[int, float]]:
        """Without those at a time limit, which would make a resumed run differ from an unbroken one."""
        every = self.objective.recipe.training.validate_every
        return [(step, error) for step, error in self.run.comparable if step % every == 0]

    def _validate(self) -> None:
        """Score the averaged weights through the whole sampler, and export them if they are the best trained yet."""
        run = self.run
        error = validation_error(replace(self.model, network=run.average), self.objective, self.validation)
        best = min((earlier for step, earlier in run.comparable if step > 0), default=math.inf)
        run.validations.append((run.step, error))
        if self.team.rank == 0 and run.step > 0 and error < best:
            export_model(run, self.objective.recipe, self.folder, self.objective.error_unit)


@torch.no_grad()
def validation_error(
    model: Model, objective: Objective, batches: list[Batch], mirrors: Sequence[Mirror] = UNMIRRORED
) -> float:
    """The mean error after the whole sampler, in the objective's unit."""
    errors = [
        objective.error(model.restore(batch["degraded"], batch["condition"], mirrors), batch) for batch in batches
    ]
    return torch.cat(errors).mean().item()
