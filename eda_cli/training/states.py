"""The states x_t that the denoiser learns from."""

import torch
from torch import Tensor

from eda_cli.diffusion.forward import diffuse, draw_noise
from eda_cli.diffusion.sampler import sample
from eda_cli.diffusion.schedule import T, sampling_times
from eda_cli.simulation.draws import Rng
from eda_cli.tasks.model import Model
from eda_cli.training.objective import Batch, Objective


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
