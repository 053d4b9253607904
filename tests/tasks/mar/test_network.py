import pytest
import torch

from eda_cli.tasks.mar.network import metal_condition


def test_metal_cue_points_at_the_metal():
    metal = torch.zeros(1, 1, 128, 128, dtype=torch.bool)
    metal[..., 56:64, 56:64] = True
    _, amount, along_rows, _ = metal_condition(metal)[0]
    assert amount[60, 80] > amount[60, 120]
    assert along_rows[60, 120] == pytest.approx(1, abs=0.05)
    assert along_rows[120, 60] == pytest.approx(-1, abs=0.05)
