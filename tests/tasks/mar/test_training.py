from dataclasses import replace

import numpy as np
import pytest
import torch

from eda_cli.tasks import TASKS
from eda_cli.tasks.mar.nmar import Trace, nmar, projected
from eda_cli.tasks.mar.physics.artifacts import draw_acquisition, metal_artifact
from eda_cli.tasks.mar.physics.cases import pelvis_slice
from eda_cli.tasks.mar.physics.implants import Piece
from eda_cli.training.objective import Item

PELVIS = pelvis_slice(np.random.default_rng(0), 128)


def example(seed, **options):
    recipe = TASKS["mar"].recipe()
    objective = TASKS["mar"].objective(replace(recipe, examples={"size": 128, "crop": 64, **options}))
    item = objective.prepare(Item("pelvis", "pelvis", clean=PELVIS[..., None], affine=np.diag([3.0, 3, 3, 1])), None)
    return objective.example(np.random.default_rng(seed), (item,), None)


@pytest.mark.parametrize("fault", [{"wobble": 0.3}, {"overshoot": 0.5}])
def test_faults_of_the_scanner_add_streaks_along_the_rays_through_metal_only(fault):
    rod, scan = (
        Piece((64, 64), 6).coverage(128),
        replace(draw_acquisition(np.random.default_rng(0), "parallel"), softness=6),
    )
    plain, faulty = (
        metal_artifact(np.random.default_rng(1), PELVIS, rod, "steel", 2, each)
        for each in (scan, replace(scan, **fault))
    )
    assert (faulty - plain)[rod == 0].std() > 5
    rays, trace = projected((faulty - plain)[None, None]).abs(), Trace(rod[None, None], margin=2).rays
    assert rays[~trace].mean() < 0.1 * rays[trace].mean()


@pytest.mark.parametrize("seed", range(3))
def test_only_the_streak_network_is_shown_nmar(seed):
    plain, after = example(seed, nmar_share=0), example(seed, nmar_share=1)
    assert torch.equal(plain[:4], after[:4])
    assert torch.equal(plain[4], plain[1])
    assert torch.equal(after[4], nmar(plain[None, 1:2], Trace(plain[None, 2:3]))[0, 0])
