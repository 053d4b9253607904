import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from eda_cli.tasks.bfc.examples import BiasOptions, draw_pair
from eda_cli.tasks.bfc.physics import head_labels
from eda_cli.training.objective import Item

LABELS = head_labels(np.random.default_rng(0), (30, 36, 32)).short()
GRID = (32, 32, 32)


def pair_of(seed, is_labels=True, spacing=6, **options):
    item = Item("", "", LABELS if is_labels else LABELS.float(), affine=np.diag([spacing] * 4), is_labels=is_labels)
    return draw_pair(np.random.default_rng(seed), item, GRID, BiasOptions(**options))


@settings(max_examples=40)
@given(st.integers(0, 10_000), st.booleans(), st.sampled_from([0.5, 6, 20]))
def test_every_pair_is_finite(seed, is_labels, spacing):
    pair = pair_of(seed, is_labels, spacing, mask_share=0.5, crop_share=0.5)
    for scan in pair.scans:
        assert (scan.intensity + scan.log_field + pair.weight).isfinite().all()
        assert scan.intensity.min() >= 0


def test_a_mass_is_no_field_and_its_probe_measures_it():
    pairs = [pair_of(seed, mass_share=1, mask_share=0, crop_share=0, trunk_share=0) for seed in range(12)]
    measured = []
    for pair in pairs:
        first, second = pair.scans
        assert torch.equal(first.log_field, second.log_field)
        if pair.probe is not None:
            gain = (second.intensity / first.intensity).log().nan_to_num(0, 0, 0)
            measured.append(8 * (gain * pair.probe)[::2, ::2, ::2].sum().item())
    assert np.median(measured) == pytest.approx(1, abs=0.05)
