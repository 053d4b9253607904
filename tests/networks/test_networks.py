import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from eda_cli.networks.field_fit import FieldFit
from eda_cli.networks.metal import metal_condition
from eda_cli.networks.separable import along_axes, resize

SHAPES = st.tuples(*[st.integers(1, 24)] * 3)


@given(SHAPES, SHAPES)
def test_resizing_keeps_constants_and_commutes_with_flips(old, new):
    volume = torch.rand(old, generator=torch.Generator().manual_seed(0))
    assert torch.allclose(resize(torch.ones(old), new), torch.ones(new))
    assert torch.allclose(resize(volume.flip(0, 2), new), resize(volume, new).flip(0, 2), atol=1e-5)


def test_fit_finds_the_field_and_not_the_tissues():
    fit, generator = FieldFit(32, 4), torch.Generator().manual_seed(0)
    field = along_axes(0.05 * torch.randn(1, 1, 4, 4, 4, generator=generator), [fit.basis] * 3)
    classes = torch.randint(2, (1, 1, 16, 16, 16), generator=generator).float()
    log_image = field[..., ::2, ::2, ::2] + 0.7 * classes
    found = fit(log_image, torch.cat([classes, 1 - classes], 1), torch.ones(1), torch.zeros_like(field))
    assert (found - field).std() < 0.02 * field.std()


def test_metal_cue_points_at_the_metal():
    metal = torch.zeros(1, 1, 128, 128, dtype=torch.bool)
    metal[..., 56:64, 56:64] = True
    _, amount, along_rows, _ = metal_condition(metal)[0]
    assert amount[60, 80] > amount[60, 120]
    assert along_rows[60, 120] == pytest.approx(1, abs=0.05)
    assert along_rows[120, 60] == pytest.approx(-1, abs=0.05)
