"""What the network is shown at each step, and what becomes of its estimates."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

import eda_cli
from eda_cli import Settings
from tests.phantoms import CT_AFFINE, biased_head, pelvis_with_screws, shadowed_paving


@pytest.fixture
def passes():
    """Each call of a denoising network, which alone among the modules takes (x, σ, condition)."""
    seen = []

    def note(module, arguments, estimate):
        if len(arguments) == 3 and arguments[1].shape == arguments[0].shape[:1]:
            x, condition, estimate = (each.float().cpu().clone() for each in (arguments[0], arguments[2], estimate))
            seen.append(SimpleNamespace(x=x, condition=condition, estimate=estimate))

    with torch.nn.modules.module.register_module_forward_hook(note):
        yield seen


def count_sides(images):
    """How many ways round the same values are arranged."""
    assert all(torch.equal(image.flatten().sort().values, images[0].flatten().sort().values) for image in images)
    return len({image.numpy().tobytes() for image in images})


def test_each_step_of_bfc_sees_the_scan_from_another_side(passes):
    eda_cli.bfc(biased_head()[0], settings=Settings(steps=5))
    assert count_sides([each.condition for each in passes]) == 5


def test_the_steps_of_mar_alternate_by_half_a_turn(passes):
    scan, _, metal = pelvis_with_screws()
    eda_cli.mar(scan, CT_AFFINE, metal_mask=metal, settings=Settings(steps=3))
    first, second, third = (each.condition for each in passes)
    assert count_sides([first, second, third]) == 2
    assert torch.equal(second, first.flip(2, 3))


def test_shadow_sees_the_photo_from_four_sides(passes):
    photo, _, shadow = shadowed_paving()
    eda_cli.shadow(photo, mask=shadow, settings=Settings(steps=1))
    assert count_sides([image for each in passes for image in each.x]) == 4


def test_the_result_is_the_mean_estimate_of_the_later_half_of_the_steps(passes):
    scan, truth, metal = (volume[..., 1] for volume in pelvis_with_screws())
    result = eda_cli.mar(scan.astype(np.float32), metal_mask=metal, settings=Settings(steps=4)).voxels

    def estimate_in_hu(step):
        """Turned and cropped so that the mask it was given lies on the scan's."""
        planes = np.dstack([step.condition[0, 0], step.estimate[0, 0]])
        for turned in (np.rot90(side, turns) for side in (planes, planes[::-1]) for turns in range(4)):
            top, left = np.argwhere(turned[..., 0])[0] - np.argwhere(metal)[0]
            cropped = turned[top : top + len(scan), left : left + len(scan)]
            if np.array_equal(cropped[..., 0], metal):
                return 1000 * cropped[..., 1]
        pytest.fail("the network was given another mask")

    _, _, third, fourth = map(estimate_in_hu, passes)
    soft_tissue = (np.abs(truth) < 200) & ~metal
    assert np.abs(third - fourth)[soft_tissue].mean() > 0.5
    assert np.abs(result - (third + fourth) / 2)[soft_tissue].mean() < 0.01
