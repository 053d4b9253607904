import math
from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from eda_cli.diffusion import process as sde
from eda_cli.diffusion.basis import smooth_basis
from eda_cli.diffusion.process import Process, as_denoiser, combine, diffuse, draw_noise
from eda_cli.diffusion.sampler import sample, sample_stochastically
from eda_cli.diffusion.schedule import Schedule, T, paper_sigma, sampling_times, unit_sigma

SHRINKING = Schedule(paper_sigma, lambda t: (1 - paper_sigma(t) ** 2).sqrt())
SCHEDULES = pytest.mark.parametrize("schedule", [Schedule(paper_sigma), SHRINKING], ids=["s=1", "s<1"])
BASIS = torch.tensor([[[1.0, 0.5], [-0.3, 0.8], [0.2, 0.2]]], dtype=torch.float64)
END = torch.tensor(float(T), dtype=torch.float64)


def seeded():
    return torch.Generator().manual_seed(0)


def equation_22(clean, schedule, eta):
    s, sigma = schedule.s(END), schedule.sigma(END)
    return s * clean + eta * s * sigma / (eta + 1) * BASIS[0].sum(0), (s * sigma / (eta + 1)) ** 2 * BASIS[0].T @ BASIS[
        0
    ]


def assert_distributed_as(samples, mean, covariance):
    assert torch.allclose(samples.mean(0), mean, atol=0.02)
    assert torch.allclose(samples.T.cov(), covariance, atol=0.04 * covariance.max())


def test_sigma_is_the_papers_product():
    expected = np.sqrt(1 - np.cumprod(1 - np.linspace(1e-4, 0.02, 100)))
    np.testing.assert_allclose(paper_sigma(torch.arange(1.0, 101, dtype=torch.float64)), expected, rtol=1e-4)
    assert unit_sigma(sampling_times(1)).tolist() == [1, 0]


@SCHEDULES
@pytest.mark.parametrize("eta", [0, 0.5, 10])
def test_forward_process_follows_equation_22(schedule, eta):
    clean = torch.tensor([1.0, -2.0], dtype=torch.float64)
    noise = draw_noise(BASIS, eta, 20_000, seeded())
    states = diffuse(clean.expand_as(noise), noise, schedule.sigma(END), schedule.s(END))
    assert_distributed_as(states, *equation_22(clean, schedule, eta))


@SCHEDULES
@pytest.mark.parametrize("eta", [0, 10])
def test_simulating_the_sde_gives_equation_22(schedule, eta):
    clean, generator = torch.tensor([1.0, -2.0], dtype=torch.float64), seeded()
    x, times = clean.expand(20_000, 2), T * torch.linspace(0, 1, 201, dtype=torch.float64) ** 2
    for t, dt in zip((times[1:] + times[:-1]) / 2, times.diff(), strict=True):
        wiener = torch.randn(len(x), 3, generator=generator).double() * dt.sqrt()
        drift = sde.f(schedule, t) * x + sde.phi(schedule, t, BASIS, eta)
        x = x + drift * dt + sde.g(schedule, t, eta) * combine(BASIS, wiener)
    assert_distributed_as(x, *equation_22(clean, schedule, eta))


@pytest.mark.parametrize(("calibrated", "share"), [(True, 1), (False, 0.798 * 10 / 11)])
def test_share_of_the_degradation_at_the_last_step(calibrated, share):
    process, degraded = Process(10, calibrated=calibrated), torch.tensor([[2.0], [-4.0]]).repeat(5000, 1)
    clean = torch.zeros_like(degraded)
    noise = draw_noise(process.difference_basis(clean, degraded), 10, len(clean), seeded())
    shares = diffuse(clean, noise, process.schedule.sigma(END)) / degraded
    assert shares.mean() == pytest.approx(share, abs=0.005)
    assert shares.std() == pytest.approx(share / 10, rel=0.05)


def optimal_denoiser(data, eta):
    """Eq. 92."""

    def denoise(y, sigma):
        means = data + eta * sigma[0] / (eta + 1) * BASIS[0].sum(0)
        covariance = (sigma[0] / (eta + 1)) ** 2 * BASIS[0].T @ BASIS[0]
        return torch.distributions.MultivariateNormal(means, covariance).log_prob(y[:, None]).softmax(1) @ data

    return denoise


@SCHEDULES
@pytest.mark.parametrize("method", ["euler", "heun"])
@pytest.mark.parametrize("eta", [0, 10])
def test_optimal_denoiser_lands_on_the_data(schedule, method, eta):
    data = torch.tensor([[-2.0, 0.0], [2.0, 1.0], [0.0, 3.0]], dtype=torch.float64)
    clean = data.repeat(200, 1)
    start = diffuse(clean, draw_noise(BASIS, eta, len(clean), seeded()), schedule.sigma(END), schedule.s(END))
    distance, nearest = torch.cdist(
        sample(optimal_denoiser(data, eta), start, schedule, sampling_times(50), method), data
    ).min(1)
    assert distance.max() < 1e-3
    assert nearest.bincount().tolist() == pytest.approx([200] * 3, abs=20)


def gaussian_denoiser(y, sigma):
    return y / (1 + sigma[:, None] ** 2)


def test_identity_basis_without_eta_is_edm():
    noise = draw_noise(torch.eye(4)[None], 0, 3, seeded())
    assert torch.equal(noise, torch.randn(3, 4, generator=seeded()))
    edm, times = Schedule(lambda t: t), torch.tensor([5.0, 2.0, 0.5, 0.0])
    assert sde.g(edm, times[0], 0) == pytest.approx(math.sqrt(2 * 5))
    assert sde.f(edm, times[0]) == 0
    x = 5 * noise
    for now, following in pairwise(times):  # Karras et al. 2022, algorithm 1
        slope = (x - gaussian_denoiser(x, now[None])) / now
        moved = x + (following - now) * slope
        if following > 0:
            moved = (
                x + (following - now) * (slope + (moved - gaussian_denoiser(moved, following[None])) / following) / 2
            )
        x = moved
    assert torch.allclose(sample(gaussian_denoiser, 5 * noise, edm, times, "heun"), x, atol=1e-6)


@SCHEDULES
def test_a_small_step_follows_equation_69(schedule):
    t, x = END * 0.6, torch.tensor([[1.5]], dtype=torch.float64)
    s, sigma, sigma_rate = schedule.s(t), schedule.sigma(t), sde.derivative(schedule.sigma, t)
    rate = (sde.f(schedule, t) + sigma_rate / sigma) * x - sigma_rate * s / sigma * gaussian_denoiser(
        x / s, sigma[None]
    )
    moved = sample(gaussian_denoiser, x, schedule, torch.stack([t, t - 1e-5]))
    assert torch.allclose((x - moved) / 1e-5, rate, rtol=1e-4, atol=1e-7)


@pytest.mark.parametrize(("method", "order"), [("euler", 1), ("heun", 2)])
def test_order_of_convergence(method, order):
    x, exact = torch.ones(1, 1, dtype=torch.float64), math.sqrt((1 + 0.5**2) / (1 + 2**2))
    times = [torch.linspace(2, 0.5, steps + 1, dtype=torch.float64) for steps in (20, 40)]
    coarse, fine = (abs(sample(gaussian_denoiser, x, Schedule(lambda t: t), t, method).item() - exact) for t in times)
    assert math.log2(coarse / fine) == pytest.approx(order, abs=0.1)


@given(st.integers(1, 12), st.sampled_from(["euler", "heun"]), st.sampled_from(["clean", "noise"]))
def test_perfect_prediction_of_either_kind_restores_exactly(steps, method, prediction):
    clean, degraded = torch.randn(2, 3, 5, generator=seeded(), dtype=torch.float64)

    def network(x, sigma):
        return clean if prediction == "clean" else (x - clean) / sigma[:, None]

    restored = sample(as_denoiser(network, prediction), degraded, Schedule(paper_sigma), sampling_times(steps), method)
    assert torch.allclose(restored, clean)


@pytest.mark.parametrize(("shape", "count"), [((33, 31), 162), ((9, 11, 13), 20 + 2 * 4 * 64)])
def test_smooth_basis_spans_the_papers_gains(shape, count):
    gains = smooth_basis(shape).exp().flatten(1)
    assert gains.shape == (count, math.prod(shape))
    assert torch.equal(gains[0], torch.ones_like(gains[0]))
    assert torch.allclose(gains[1:].amin(1), torch.tensor(0.9))
    assert torch.allclose(gains[1:].amax(1), torch.tensor(1.1))


def test_smooth_basis_holds_legendre_polynomials():
    y = torch.linspace(-1, 1, 9)
    assert torch.allclose(smooth_basis((5, 9))[3, 0].exp(), 1 + 0.1 * (2.5 * y**3 - 1.5 * y))


@pytest.mark.parametrize("eta", [0.0, 10.0])
def test_the_stochastic_sampler_follows_a_brownian_bridge(eta):
    """Given the true x_0, a path between its start and x_0 has the mean and the spread that Eq. 23 implies."""
    process, times, count = Process(eta), sampling_times(4), 20_000
    clean, degraded = torch.full((count, 1), 3.0), torch.full((count, 1), 5.0)
    ends = sample_stochastically(lambda x, sigma: clean, degraded, process, times[:3], torch.Generator().manual_seed(0))
    sigma, element = (
        float(process.schedule.sigma(times[2])),
        float(process.difference_basis(clean, degraded)[0]) / (eta + 1),
    )
    started_above_mean = 2 - eta * element
    assert ends.mean() == pytest.approx(3 + sigma * eta * element + sigma**2 * started_above_mean, abs=0.02)
    assert ends.std() == pytest.approx(element * sigma * (1 - sigma**2) ** 0.5, rel=0.02)
    assert torch.allclose(
        sample_stochastically(lambda x, sigma: clean, degraded, process, times, torch.Generator()), clean
    )
