"""Optimisers and learning rates."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from eda_cli.training.recipe import TrainingSettings

WARMUP_STEPS = 50
PLATEAU_FACTOR, LEAST_RATE = 0.6, 1e-8  # section E.2


class Muon(torch.optim.Optimizer):
    """Momentum, orthogonalised for each convolution. torch's own Muon takes only matrices."""

    def __init__(self, parameters: Iterable[Tensor], dtype: torch.dtype) -> None:
        super().__init__(parameters, {"lr": 0.0})
        self.dtype = dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for shape in {weight.shape for weight in group["params"]}:
                self._step_together([weight for weight in group["params"] if weight.shape == shape], group["lr"])

    def _step_together(self, weights: list[Any], rate: float) -> None:
        """Weights of one shape as one batch, because a GPU would wait for each of many small products."""
        for weight in weights:
            if not self.state[weight]:
                self.state[weight]["momentum"] = torch.zeros_like(weight)
        gradients, momenta = [weight.grad for weight in weights], [self.state[w]["momentum"] for w in weights]
        torch._foreach_lerp_(momenta, gradients, 0.05)
        updates = _orthogonalised(torch.stack(torch._foreach_lerp(gradients, momenta, 0.95)).flatten(2).to(self.dtype))
        size = 0.2 * math.sqrt(max(updates.shape[1:]))  # as large as Adam's steps, so that one rate serves both
        torch._foreach_mul_(weights, 1 - 0.05 * rate)
        torch._foreach_add_(weights, updates.view(-1, *weights[0].shape).unbind(), alpha=-size * rate)


def build_optimisers(network: nn.Module, name: str, precision: str) -> list[torch.optim.Optimizer]:
    """Adam alone, or Muon for the hidden convolutions and Adam for the rest."""
    if name == "adam":
        return [torch.optim.Adam(network.parameters(), betas=(0.9, 0.999))]
    hidden: list[Tensor] = []
    others: list[Tensor] = []
    for key, weight in network.named_parameters():
        is_hidden = weight.ndim > 2 and not key.endswith(("head.weight", "down.0.weight"))
        (hidden if is_hidden else others).append(weight)
    return [Muon(hidden, getattr(torch, precision)), torch.optim.Adam(others, betas=(0.9, 0.99))]


def learning_rate(settings: TrainingSettings, step: int, validations: list[tuple[int, float]]) -> float:
    """A function of the run's history, so that a resumed run needs no scheduler state."""
    if settings.decay == "cosine":
        warmup = min((step + 1) / min(WARMUP_STEPS, 1 + settings.steps // 10), 1)
        return settings.learning_rate * warmup * (0.01 + 0.99 * math.cos(math.pi / 2 * step / settings.steps) ** 2)
    rate, best, waiting_since = settings.learning_rate, math.inf, 0
    for validated_at, error in validations:
        if error < best:
            best, waiting_since = error, validated_at
        elif validated_at - waiting_since >= settings.patience:
            rate, waiting_since = max(rate * PLATEAU_FACTOR, LEAST_RATE), validated_at
    return rate


def _orthogonalised(matrices: Tensor) -> Tensor:
    """Five Newton–Schulz steps that push every singular value towards 1."""
    x = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-12)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x
