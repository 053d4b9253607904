import pytest
import torch

from eda_cli.runtime.resampling import along_axes
from eda_cli.tasks.bfc.field_fit import CoilPrior, Evidence, FieldFit
from eda_cli.training.draws import coordinates

SQUARED_RADIUS = coordinates((32, 32, 32)).square().sum(0)[None, None]
ONE_CLASS = torch.full((1, 1, 16, 16, 16), 10 / 16**3)


def fitted(log_image, weights=ONE_CLASS, firmness=0.0, size_mm=200.0, steps=1):
    fit, found = FieldFit(32, 6).requires_grad_(False), torch.zeros(1, 1, 32, 32, 32)
    fit.prior[0] = -2  # hardly any ridge
    flat = torch.ones(1, 1, 8, 8, 8)
    prior = CoilPrior(torch.full((1, 3), size_mm), firmness * flat / 8**3, 0.25 * flat, 0 * flat, torch.zeros(1, 2))
    for _ in range(steps):
        evidence = Evidence((log_image - found)[..., ::2, ::2, ::2], weights)
        found = found + fit(evidence, prior, torch.ones(1), found, torch.zeros(1, 0))
    return found


def test_fit_finds_the_field_and_not_the_tissues():
    generator = torch.Generator().manual_seed(0)
    field = along_axes(0.05 * torch.randn(1, 1, 4, 4, 4, generator=generator), [FieldFit(32, 4).basis] * 3)
    classes = torch.randint(2, (1, 1, 32, 32, 32), generator=generator).float()
    weights = torch.cat([classes, 1 - classes], 1)[..., ::2, ::2, ::2]
    assert (fitted(field + 0.7 * classes, weights) - field).std() < 0.02 * field.std()


@pytest.mark.parametrize(
    ("height", "size_mm", "least", "most"),
    [(0.4, 120, 0, 0.4), (-0.4, 120, 0.6, 1), (0.4, 1200, 0.9, 1.05)],
    ids=["a small peak is refused", "a bowl is followed", "a wide peak is followed"],
)
def test_the_prior_works_in_millimetres(height, size_mm, least, most):
    bump = height * (-SQUARED_RADIUS / 0.25).exp()
    found = fitted(bump, firmness=5.0, size_mm=float(size_mm), steps=2)
    assert least < (found[..., 16, 16, 16] - found.mean()) / (height - bump.mean()) < most


def test_the_gradient_through_the_solver_is_exact():
    generator = torch.Generator().manual_seed(0)
    image = 0.3 * (-SQUARED_RADIUS / 0.4).exp() + 0.05 * torch.randn(SQUARED_RADIUS.shape, generator=generator)
    direction = torch.rand(ONE_CLASS.shape, generator=generator) * SQUARED_RADIUS[..., ::2, ::2, ::2]

    def spread(amount):
        return fitted(image, ONE_CLASS * (1 + amount * direction), size_mm=60.0).std()

    amount = torch.zeros((), requires_grad=True)
    (slope,) = torch.autograd.grad(spread(amount), amount)
    assert slope == pytest.approx((spread(0.05) - spread(-0.05)).item() / 0.1, rel=0.02)
