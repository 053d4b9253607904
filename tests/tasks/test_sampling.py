"""What the network is shown at each step, and what becomes of its estimates."""

from types import SimpleNamespace

import pytest
import torch

import eda_cli
from eda_cli import Settings
from eda_cli.runtime.model import Network
from eda_cli.tasks import TASKS
from eda_cli.tasks.mar.network import metal_condition, to_window
from eda_cli.tasks.mar.restore import MIRRORS
from tests.phantoms import CT_AFFINE, biased_head, pelvis_with_screws, shadowed_paving


@pytest.fixture
def passes():
    """Each call of a denoising network, which takes (x, σ, condition)."""
    seen = []

    def note(module, arguments, estimate):
        if isinstance(module, Network):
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
    assert count_sides([each.condition[:, 0] for each in passes]) == 5


def test_mar_shows_its_network_the_scan_and_then_nmar_from_the_other_side(passes):
    scan, truth, metal = pelvis_with_screws()
    for each in (scan, truth):
        eda_cli.mar(each, CT_AFFINE, metal_mask=metal)
    direct, after_nmar, clean, _ = passes
    assert torch.equal(after_nmar.condition, direct.condition.flip(2, 3))
    assert (after_nmar.x.flip(2, 3) - clean.x).std() < 0.7 * (direct.x - clean.x).std()


@pytest.mark.parametrize("steps", [1, 3, 4])
def test_mar_shares_its_steps_between_the_scan_and_nmar(passes, steps):
    scan, _, metal = pelvis_with_screws()
    eda_cli.mar(scan, CT_AFFINE, metal_mask=metal, settings=Settings(steps=steps))
    assert len(passes) == steps
    assert count_sides([each.condition for each in passes]) == min(steps, 2)


@pytest.mark.parametrize(("is_masked", "sides"), [(False, 4), (True, 2)])
def test_shadow_searches_from_four_sides_and_follows_a_mask_from_two(passes, is_masked, sides):
    photo, _, shadow = shadowed_paving()
    eda_cli.shadow(photo, mask=shadow if is_masked else None, settings=Settings(steps=1))
    restoring = [each for each in passes if each.x.shape[1] == 3]  # the judge's state also holds labels
    assert count_sides([image for each in restoring for image in each.x]) == sides


def test_the_result_is_the_mean_estimate_of_the_later_half_of_the_steps(passes):
    scan, truth, metal = (torch.from_numpy(volume[None, None, ..., 1]) for volume in pelvis_with_screws())
    with TASKS["mar"].running(Settings(steps=4, device="cpu")) as model:
        result = 1000 * model.restore(to_window(scan.float(), metal), metal_condition(metal), MIRRORS)
    third, fourth = 1000 * passes[2].estimate, 1000 * passes[3].estimate.flip(2, 3)
    soft_tissue = (truth.abs() < 200) & ~metal
    assert (third - fourth)[soft_tissue].abs().mean() > 0.5
    assert (result - (third + fourth) / 2)[soft_tissue].abs().mean() < 0.01
