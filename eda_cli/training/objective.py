"""What the training loop needs from a task."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from eda_cli.diffusion.process import per_sample
from eda_cli.diffusion.sampler import UNMIRRORED, Mirror
from eda_cli.errors import EdaError
from eda_cli.runtime.model import Model, Net, Networks
from eda_cli.training.draws import Rng, chance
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


Options = TypeVar("Options")


class Objective(ABC, Generic[Net, Options]):
    """A task's part in training: its examples and its loss."""

    networks: Networks[Net]
    mirrors: ClassVar[Sequence[Mirror]] = UNMIRRORED
    """Those that restoring looks through."""
    takes_photos: ClassVar[bool] = False
    losses: ClassVar[tuple[str, ...]]
    error_unit: ClassVar[str]
    options_type: type[Options]
    """The dataclass behind the recipe's [examples] table."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        if recipe.training.loss not in self.losses:
            raise EdaError(f"the recipe's loss must be {' or '.join(self.losses)}, got {recipe.training.loss!r}")
        try:
            self.options = self.options_type(**recipe.examples)
            check_settings(self.options)
        except (TypeError, ValueError) as error:
            raise EdaError(f"the recipe's [examples] is wrong: {error}; docs/training.md lists the settings") from error

    @abstractmethod
    def prepare(self, item: Item, start: Model[Net] | None) -> Item:
        """Check an item and shrink it to what training needs. `start` is the model being fine-tuned."""

    @abstractmethod
    def example(self, rng: Rng, items: tuple[Item, ...], model: Model[Net]) -> Tensor:
        """A stack of planes, simulated on the CPU."""

    @property
    @abstractmethod
    def uses(self) -> int:
        """How many views are taken of an example, on average."""

    @abstractmethod
    def views(self, rng: Rng, examples: list[Tensor], model: Model[Net]) -> Batch:
        """One new look at each example, made cheaply on its device."""

    @abstractmethod
    def loss(self, attempt: Attempt, batch: Batch, model: Model[Net]) -> Tensor:
        """One number for the batch."""

    @abstractmethod
    def error(self, restored: Tensor, batch: Batch) -> Tensor:
        """The validation error of each example."""

    def fixed_basis(self, model: Model[Net]) -> Tensor | None:
        """The forward process's basis, where it is not the degradation itself."""
        return None


def pick(rng: Rng, items: tuple[Item, ...], weights: list[float]) -> Item:
    """One item, drawn in proportion to its weight."""
    return items[rng.choice(len(items), p=np.divide(weights, sum(weights)))]


def mirrored(rng: Rng, examples: list[Tensor]) -> Tensor:
    """A batch of (plane, ..., side, side) examples, each flipped and turned at random."""
    flips = [[axis for axis in range(1, planes.ndim) if chance(rng, 0.5)] for planes in examples]
    flipped = [planes.flip(axes) for planes, axes in zip(examples, flips, strict=True)]
    return torch.stack([planes.mT if chance(rng, 0.5) else planes for planes in flipped])


def root_mean_square(error: Tensor, weight: Tensor | None = None) -> Tensor:
    """For each example."""
    weight = torch.ones_like(error) if weight is None else weight
    return ((error.square() * weight).flatten(1).sum(1) / weight.flatten(1).sum(1).clamp(min=1) + 1e-8).sqrt()


def smooth_absolute(error: Tensor) -> Tensor:
    """The mean absolute error of a batch, rounded off at zero."""
    return (error.square() + 1e-5).sqrt().mean()
