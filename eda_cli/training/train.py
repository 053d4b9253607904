"""Sets up a training run, or resumes the one in its folder."""

import copy
import math
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import nn

from eda_cli.diffusion.process import Process
from eda_cli.errors import EdaError
from eda_cli.runtime.device import choose_devices, choose_precision, is_out_of_memory
from eda_cli.runtime.model import Model, build_network, load_model
from eda_cli.runtime.unet import UNet
from eda_cli.training.batches import Batches, validation_batches
from eda_cli.training.checkpoint import Run, holds_run, identity_of, resume, save_checkpoint
from eda_cli.training.data import fingerprint, load_items, split_by_subject
from eda_cli.training.loop import Trainer, joined_team, validation_error
from eda_cli.training.objective import Batch, Item, Objective
from eda_cli.training.optimisers import build_optimisers

GROWING = ("down.0.weight", "embed.0.weight", "adapt.0.weight", "head.weight", "head.bias")


def train(
    objective: Objective,
    data: Path,
    folder: Path,
    *,
    start: Path | None = None,
    subjects: Path | None = None,
    minutes: float = math.inf,
    device: str = "auto",
    precision: str = "auto",
    workers: int = 0,
    compiled: bool = False,
    report: Callable[[Run], None] = lambda run: None,
) -> Run:
    """Train into `folder`, from random weights or from the model folder `start`."""
    deadline = time.monotonic() + 60 * minutes
    recipe, resumes = objective.recipe, holds_run(folder)
    with joined_team(choose_devices(device)) as team:
        precision = choose_precision(precision, team.device)
        starting_model = load_model(recipe.task, objective.networks, start, team.device, precision) if start else None
        model = _new_model(objective, None if resumes else starting_model, team.device, precision)
        items = load_items(data, objective, starting_model, subjects)
        training, validation = split_by_subject(items, recipe.training.validation_share)
        identity = identity_of(recipe, fingerprint(items), start, folder)
        optimisers = build_optimisers(model.network, recipe.training.optimiser, precision)
        run = Run(model.network, copy.deepcopy(model.network), optimisers, identity)
        examples = _tried_validation(objective, validation, model)
        if resumes:
            resume(run, folder)
        elif team.rank == 0:
            save_checkpoint(run, folder)  # marks the folder as this run's
        if compiled:
            for unet in (module for module in model.network.modules() if isinstance(module, UNet)):
                unet.compile(dynamic=False)
        trainer = Trainer(run, model, objective, examples, team, folder)
        batches = Batches(objective, training, model, 4096 * recipe.training.seed + team.rank)
        trainer.train(batches, workers, deadline, report if team.rank == 0 else lambda run: None)
    return run


def _tried_validation(objective: Objective, items: tuple[Item, ...], model: Model) -> list[Batch]:
    """Sizes that do not fit each other show only when the network runs, so run it before the folder is claimed."""
    try:
        batches = validation_batches(objective, items, model)
        validation_error(model, objective, batches[:1])
    except (RuntimeError, ValueError, TypeError, IndexError) as error:
        if is_out_of_memory(error):
            raise
        cause = str(error).partition("\n")[0]
        raise EdaError(
            f"the recipe's network cannot run on its examples ({cause}); check the sizes in [network] and [examples]"
        ) from error
    return batches


def _new_model(objective: Objective, start: Model | None, device: torch.device, precision: str) -> Model:
    recipe = objective.recipe
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(recipe.training.seed)
        network = build_network(objective.networks, recipe.network)
    try:
        process = Process(**recipe.diffusion)
    except (TypeError, ValueError) as error:
        raise EdaError(f"the recipe's [diffusion] is wrong: {error}; docs/training.md lists the settings") from error
    if start:
        _inherit(network, start.network)
    return Model(network.to(device), process, recipe.sampler_steps, device, precision)


def _inherit(network: nn.Module, start: nn.Module) -> None:
    """The network may be deeper than `start`, or have more cues and outputs. New blocks and cues start at zero."""
    own, given = network.state_dict(), start.state_dict()
    for name, weight in given.items():
        if name in own and name.endswith(GROWING) and all(map(int.__ge__, own[name].shape, weight.shape)):
            given[name] = own[name].clone()
            given[name][: len(weight)] = 0
            given[name][tuple(map(slice, weight.shape))] = weight
    fits = all(name in own and own[name].shape == weight.shape for name, weight in given.items())
    if not fits or any(".down." in name for name in own.keys() - given.keys()):
        raise EdaError("the recipe's [network] is not the starting model's, nor a deeper one; drop one or the other")
    network.load_state_dict(given, strict=False)
