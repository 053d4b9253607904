"""A network with its diffusion process: building it, loading it, and keeping it ready on a device."""

import functools
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Generic, TypeVar

import safetensors.torch
import torch
from torch import Tensor, nn

from eda_cli import catalog
from eda_cli.diffusion.process import Denoiser, Process, as_denoiser
from eda_cli.diffusion.sampler import UNMIRRORED, Mirror, mirrored, pooled, sample, sample_stochastically, watched
from eda_cli.diffusion.schedule import sampling_times
from eda_cli.errors import EdaError
from eda_cli.runtime.device import (
    CPU,
    Replayed,
    choose_devices,
    choose_precision,
    is_out_of_memory,
    own_modes,
    steady_switches,
)
from eda_cli.runtime.threads import using_threads
from eda_cli.settings import Settings


class Network(nn.Module):
    """Maps (x, σ, condition) to its prediction, in the space that its task defines."""

    has_fixed_size = False
    """Whether every input has one shape, so that a GPU can replay a recorded pass."""


Net = TypeVar("Net", bound=Network, covariant=True)
Networks = Mapping[str, Callable[..., Net]]
"""A task's networks, by the `kind` in a model's config."""


def _go_on() -> None:
    """Unlike a lambda, it can be sent to another process."""


@dataclass(frozen=True)
class Model(Generic[Net]):
    """A network with its diffusion process, ready to run on a device."""

    network: Net
    process: Process
    steps: int
    device: torch.device = CPU
    precision: str = "float32"
    check_in: Callable[[], None] = _go_on
    """Called before each pass through a network. It stops the work by raising."""
    replayed: Replayed | None = None
    seed: int | None = None
    """With one, `restore` draws from the stochastic process, which needs two steps or more."""

    @contextmanager
    def computing(self) -> Iterator[None]:
        """Around each pass through a network."""
        self.check_in()
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == "bfloat16"), steady_switches:
            yield

    def denoiser(self, condition: Tensor) -> Denoiser:
        """D(x; σ) for a batch with this condition."""

        def predict(x: Tensor, sigma: Tensor) -> Tensor:
            with self.computing():
                return (self.replayed or self.network)(x, sigma, condition)

        return as_denoiser(predict, self.process.prediction)

    def restore(self, degraded: Tensor, condition: Tensor, mirrors: Sequence[Mirror] = UNMIRRORED) -> Tensor:
        """Run the sampler on a batch in the network's space, starting from the degraded images as they are."""
        return self.restore_with_doubt(degraded, condition, mirrors)[0]

    def restore_with_doubt(
        self, degraded: Tensor, condition: Tensor, mirrors: Sequence[Mirror] = UNMIRRORED
    ) -> tuple[Tensor, Tensor]:
        """`restore`, and the difference between its last two estimates, which is zero after a single step."""
        estimates, steps = deque[Tensor](maxlen=2), self.steps if self.seed is None else max(self.steps, 2)
        denoiser = pooled(watched(mirrored(self.denoiser, condition, mirrors), estimates), steps)
        if self.seed is None:
            clean = sample(denoiser, degraded, self.process.schedule, sampling_times(steps))
        else:
            generator = torch.Generator().manual_seed(self.seed)
            clean = sample_stochastically(denoiser, degraded, self.process, sampling_times(steps), generator)
        if not clean.sum().isfinite():
            raise EdaError("the model's result is not finite; check the input's values, or use another model")
        return clean, estimates[-1] - estimates[0]


def load_model(
    task: str,
    networks: Networks[Net],
    folder: Path | None = None,
    device: torch.device = CPU,
    precision: str = "float32",
) -> Model[Net]:
    """The model in `folder`, or the task's bundled one, frozen."""
    config = catalog.read_config(task, folder)
    weights = catalog.read_weights(config, folder)
    with torch.inference_mode(False), torch.random.fork_rng(devices=[]):  # leave the caller's random state alone
        network = build_network(networks, config.network)
    try:
        network.load_state_dict(safetensors.torch.load(weights))
        process = Process(**config.diffusion)
    except (RuntimeError, TypeError, ValueError, safetensors.SafetensorError) as error:
        where = catalog.model_folder(task, folder)
        raise EdaError(f"the weights in {where} do not fit its config; copy or install the model again") from error
    return Model(network.to(device).eval().requires_grad_(False), process, config.steps, device, precision)


def build_network(networks: Networks[Net], description: Mapping[str, object]) -> Net:
    """With random weights, from the [network] table of a config or a recipe."""
    arguments = dict(description)
    kind = str(arguments.pop("kind", None))
    if kind not in networks:
        raise EdaError(f"the network kind for this task must be {' or '.join(networks)}, got {kind!r}")
    try:
        return networks[kind](**arguments)
    except (TypeError, ValueError, RuntimeError) as error:
        raise EdaError(f"the {kind} network cannot be built: {error}; correct its [network] settings") from error


@contextmanager
def running(task: str, networks: Networks[Net], settings: Settings) -> Iterator[Model[Net]]:
    """The model that the settings ask for, on the first device that they name. It stays loaded."""
    device = choose_devices(settings.device)[0]
    try:
        with using_threads(settings.threads), own_modes(device):
            config = catalog.read_config(task, settings.model).to_json()
            precision = choose_precision(settings.precision, device)
            model = _cached_model(task, tuple(networks.items()), settings.model, config, device, precision)
            yield replace(model, steps=settings.steps or model.steps)
    except NotImplementedError as error:
        raise EdaError(f"torch {torch.__version__} cannot run this model on {device}; pass --device cpu") from error
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        remedy = "lower --threads, or use a larger machine" if device == CPU else "free some, or pass --device cpu"
        raise EdaError(f"{device} ran out of memory; {remedy}") from error


@functools.lru_cache(maxsize=32)
def _cached_model(
    task: str, networks: tuple, folder: Path | None, config: str, device: torch.device, precision: str
) -> Model:
    """The config is in the key so that a folder that was edited or trained further is loaded again."""
    model = load_model(task, dict(networks), folder, device, precision)
    replays = device.type == "cuda" and model.network.has_fixed_size
    return replace(model, replayed=Replayed(model.network)) if replays else model
