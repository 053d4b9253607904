import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from eda_cli.tasks import TASKS
from eda_cli.tasks.bfc import FIELD_KINDS
from eda_cli.tasks.bfc.anatomy import tissue_classes
from eda_cli.tasks.bfc.physics import (
    add_rician_noise,
    bias_case,
    draw_field,
    head_labels,
    loop_sensitivity,
)


def test_loop_sensitivity_is_biot_savart():
    angle, height, radius = np.linspace(0, 2 * np.pi, 50, endpoint=False), 0.7, 0.4
    wire = radius * np.stack([np.cos(angle), np.sin(angle), 0 * angle], 1)

    def field(z):
        to_point = [0, 0, z] - wire
        return (np.cross(np.cross([0, 0, 1], wire), to_point)[:, 2] / np.linalg.norm(to_point, axis=1) ** 3).sum()

    assert loop_sensitivity(torch.tensor(height**2), radius) == pytest.approx(field(height) / field(0))


@given(st.integers(0, 1000), st.sampled_from(FIELD_KINDS))
def test_fields_have_the_asked_strength(seed, kind):
    body = head_labels(np.random.default_rng(0), (40, 40, 40)) > 0
    field = draw_field(np.random.default_rng(seed), body, kind, 0.2)[body]
    assert (field.mean(), field.std()) == pytest.approx((0, 0.2), abs=0.015)


def test_noise_is_rician():
    noisy = add_rician_noise(np.random.default_rng(0), torch.full((5000,), 3.0), 2.0)
    assert stats.kstest(noisy.numpy(), stats.rice(1.5, scale=2).cdf).pvalue > 0.01


def test_freesurfer_hemispheres_share_their_tissues():
    assert tissue_classes(torch.tensor([0, 2, 3, 41, 42, 502])).tolist() == [0, 1, 2, 1, 2, 3]


@given(st.integers(0, 1000), st.sets(st.sampled_from(TASKS["bfc"].effects)))
def test_bias_cases_are_truth_times_field(seed, effects):
    rng = np.random.default_rng(seed)
    case = bias_case(rng, head_labels(rng, (20, 24, 22)).float(), effects)
    assert torch.allclose(case.truth * case.field, case.degraded)
    assert (case.truth.shape[2] == 1) >= ("single-slice" in effects)
    assert case.mask.any()
