"""A network with its diffusion process, ready to run on a device."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from eda_cli import catalog
from eda_cli.diffusion.denoiser import Denoiser, as_denoiser
from eda_cli.diffusion.process import Process
from eda_cli.diffusion.sampler import sample
from eda_cli.diffusion.schedule import sampling_times
from eda_cli.errors import EdaError
from eda_cli.networks.registry import build_network
from eda_cli.tasks.device import steady_cudnn

CPU = torch.device("cpu")

Mirror = Callable[[Tensor], Tensor]
"""Its own inverse. A network repeats its mistakes unless each step shows it the image from another side."""
UNMIRRORED: tuple[Mirror, ...] = (lambda x: x,)


@dataclass(frozen=True)
class Model:
    network: Any
    process: Process
    steps: int
    device: torch.device = CPU
    precision: str = "float32"
    check_in: Callable[[], None] = lambda: None
    """Called before each pass through a network. It stops the work by raising."""

    @contextmanager
    def computing(self) -> Iterator[None]:
        self.check_in()
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == "bfloat16"), steady_cudnn:
            yield

    def denoiser(self, condition: Tensor) -> Denoiser:
        def predict(x: Tensor, sigma: Tensor) -> Tensor:
            with self.computing():
                return self.network(x, sigma, condition)

        return as_denoiser(predict, self.process.prediction)

    def restore(self, degraded: Tensor, condition: Tensor, mirrors: Sequence[Mirror] = UNMIRRORED) -> Tensor:
        """Run the sampler, starting from the degraded image as it is.

        Each step looks through the next mirror. The later half of the steps pool their estimates, whose errors
        partly cancel.
        """
        steps, pooled = itertools.count(), []

        def denoise(x: Tensor, sigma: Tensor) -> Tensor:
            step = next(steps)
            mirror = mirrors[step % len(mirrors)]
            estimate = mirror(self.denoiser(mirror(condition))(mirror(x), sigma))
            if step < self.steps // 2:
                return estimate
            pooled.append(estimate)
            return sum(pooled[1:], pooled[0]) / len(pooled)

        clean = sample(denoise, degraded, self.process.schedule, sampling_times(self.steps))
        if not clean.sum().isfinite():
            raise EdaError("the model's result is not finite; check the input's values, or use another model")
        return clean


def load_model(task: str, folder: Path | None = None, device: torch.device = CPU, precision: str = "float32") -> Model:
    config = catalog.read_config(task, folder)
    weights = catalog.read_weights(config, folder)
    with torch.inference_mode(False), torch.random.fork_rng(devices=[]):  # leave the caller's random state alone
        network = build_network(task, config.network)
    try:
        network.load_state_dict(safetensors.torch.load(weights))
        process = Process(**config.diffusion)
    except (RuntimeError, TypeError, ValueError, safetensors.SafetensorError) as error:
        where = catalog.model_folder(task, folder)
        raise EdaError(f"the weights in {where} do not fit its config; copy or install the model again") from error
    return Model(network.to(device).eval().requires_grad_(False), process, config.steps, device, precision)
