"""Turns what a network predicts into the denoiser D(x; σ), an estimate of x_0."""

from collections.abc import Callable
from typing import Literal

from torch import Tensor

from eda_cli.diffusion.forward import per_sample

Prediction = Literal["clean", "noise"]
Denoiser = Callable[[Tensor, Tensor], Tensor]
"""(x / s, σ for each sample) → x_0. As in EDM, the scale s is divided out before the call."""


def as_denoiser(network: Callable[[Tensor, Tensor], Tensor], prediction: Prediction) -> Denoiser:
    if prediction == "clean":
        return network
    return lambda x, sigma: x - per_sample(sigma, x) * network(x, sigma)  # Eq. 21, solved for x_0
