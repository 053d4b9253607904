"""What the training loop needs from a task."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from eda_cli.diffusion.forward import per_sample
from eda_cli.errors import EdaError
from eda_cli.simulation.draws import Rng
from eda_cli.tasks.model import Model
from eda_cli.training.recipe import Recipe, check_settings

Batch = dict[str, Tensor]
"""`clean`, `degraded` and `condition` in the network's space, and whatever the task's loss needs."""


@dataclass(frozen=True)
class Item:
    """One training file or pair: (x, y, z) for a scan, (channel, row, column) for a photo."""

    name: str
    subject: str
    clean: Tensor
    degraded: Tensor | None = None
    mask: Tensor | None = None
    affine: np.ndarray | None = None
    is_labels: bool = False


@dataclass(frozen=True)
class Attempt:
    """The denoiser's answer to one batch of states."""

    state: Tensor
    sigma: Tensor
    denoised: Tensor

    def noise_error(self, clean: Tensor) -> Tensor:
        """N_θ − N."""
        return (clean - self.denoised) / per_sample(self.sigma, clean)


class Objective(ABC):
    losses: ClassVar[tuple[str, ...]]
    error_unit: ClassVar[str]
    Options: ClassVar[Any]
    """The dataclass behind the recipe's [examples] table."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        if recipe.training.loss not in self.losses:
            raise EdaError(f"the recipe's loss must be {' or '.join(self.losses)}, got {recipe.training.loss!r}")
        try:
            self.options = self.Options(**recipe.examples)
            check_settings(self.options)
        except (TypeError, ValueError) as error:
            raise EdaError(f"the recipe's [examples] is wrong: {error}; docs/training.md lists the settings") from error

    @abstractmethod
    def prepare(self, item: Item, start: Model | None) -> Item:
        """Check an item and shrink it to what training needs. `start` is the model being fine-tuned."""

    @abstractmethod
    def example(self, items: tuple[Item, ...], seed: int, index: int, model: Model) -> Batch:
        """The same example for the same seed and index, which makes a resumed run exact."""

    @abstractmethod
    def loss(self, attempt: Attempt, batch: Batch, model: Model) -> Tensor: ...

    @abstractmethod
    def error(self, restored: Tensor, batch: Batch) -> Tensor:
        """The validation error of each example."""

    def fixed_basis(self, model: Model) -> Tensor | None:
        """The forward process's basis, where it is not the degradation itself."""
        return None


def pick(rng: Rng, items: tuple[Item, ...], weights: list[float]) -> Item:
    return items[rng.choice(len(items), p=np.divide(weights, sum(weights)))]


def root_mean_square(error: Tensor, weight: Tensor | None = None) -> Tensor:
    """For each example."""
    weight = torch.ones_like(error) if weight is None else weight
    return ((error.square() * weight).flatten(1).sum(1) / weight.flatten(1).sum(1).clamp(min=1) + 1e-8).sqrt()


def smooth_absolute(error: Tensor) -> Tensor:
    return (error.square() + 1e-5).sqrt().mean()
