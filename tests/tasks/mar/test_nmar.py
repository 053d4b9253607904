"""NMAR, and how its result is joined with the network's."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from eda_cli.tasks.mar.fusion import fuse
from eda_cli.tasks.mar.nmar import Trace, interpolated, nmar, projected
from eda_cli.tasks.mar.planes import blur, divergence, gradient, grown
from tests.phantoms import pelvis_with_screws

SCAN, TRUTH, METAL = (torch.from_numpy(volume[None, None, ..., 1]) for volume in pelvis_with_screws())
SCAN, TRUTH = SCAN.float(), TRUTH.float()


def error(hu, part=np.s_[:]):
    return (hu - TRUTH[part])[(~METAL & (TRUTH > -500))[part]].abs().mean()


def disc_scene(pixel_mm):
    """Water with a rod 20 mm wide in the middle, a lesion beside it, and a fan of streaks."""
    y, x = torch.meshgrid(*[(torch.arange(round(110 / pixel_mm)) * pixel_mm - 55)] * 2, indexing="ij")
    planes = torch.hypot(y, x) < 10, torch.hypot(y - 35, x) < 5, torch.hypot(y, x) > 30
    metal, lesion, far = (plane[None, None] for plane in planes)
    trace = Trace(metal)
    views = torch.arange(trace.beam.views)[:, None] * torch.pi / trace.beam.views
    streaks = trace.reconstruct(projected(metal.float()) * (10 * views).sin())
    return trace, lesion, far, streaks * 25 / streaks[far].std()


@given(st.integers(0, 99), st.integers(1, 20), st.integers(1, 20), st.floats(0.3, 4))
def test_filters_agree_with_scipy(seed, rows, columns, sigma):
    plane, *steps = torch.from_numpy(np.random.default_rng(seed).normal(size=(3, 1, 1, rows, columns)))
    np.testing.assert_allclose(
        blur(plane, sigma)[0, 0], ndimage.gaussian_filter(plane[0, 0], sigma, mode="nearest"), atol=2e-3
    )
    assert np.array_equal(grown(plane > 1, 2)[0, 0], ndimage.maximum_filter(plane[0, 0] > 1, 5))
    flow = gradient(steps[0])
    assert float((gradient(plane) * flow).sum()) == pytest.approx(-float((plane * divergence(flow)).sum()))


@given(st.integers(0, 99), st.integers(1, 40), st.integers(1, 40))
def test_the_trace_is_bridged_by_straight_lines_wherever_the_metal_lies(seed, rows, columns):
    rng = np.random.default_rng(seed)
    trace = Trace(torch.from_numpy(rng.random((2, 1, rows, columns)) < rng.random() ** 4))
    line = torch.arange(trace.beam.length).float().expand(trace.rays.shape)
    torch.testing.assert_close(trace.bridged(line.masked_fill(trace.rays, 1e6)), line)


def test_the_share_of_lost_rays_is_the_angle_that_the_metal_covers():
    trace, *_ = disc_scene(1.0)
    assert trace.share()[0, 0, 55, [55, 79, 103]].tolist() == pytest.approx([1, 1 / 3, 0.16], abs=0.02)


@pytest.mark.parametrize("part", [np.s_[:], np.s_[..., 40:215, 90:190]], ids=["whole", "cut off by the view"])
def test_nmar_beats_linear_interpolation_which_beats_the_input(part):
    trace = Trace(METAL[part])
    assert METAL[part].sum() == METAL.sum()
    assert error(nmar(SCAN[part], trace), part) < error(interpolated(SCAN[part], trace), part) < error(SCAN[part], part)


def test_a_batch_gives_what_its_slices_give_alone():
    def restored(hu, metal):
        return fuse(hu, Trace(metal), hu.clamp(max=1000), nmar(hu, Trace(metal)), 1.5)

    together = restored(torch.cat([SCAN.flip(2), SCAN]), torch.cat([METAL.flip(2), METAL]))
    torch.testing.assert_close(together[1:], restored(SCAN, METAL), atol=0.5, rtol=0)


@pytest.mark.parametrize("pixel_mm", [0.2, 0.7, 1.4])
def test_streaks_that_the_network_leaves_are_removed(pixel_mm):
    trace, _, far, streaks = disc_scene(pixel_mm)
    assert fuse(streaks, trace, streaks, streaks, pixel_mm)[far].std() < 0.4 * streaks[far].std()


@pytest.mark.parametrize("pixel_mm", [0.2, 0.7, 1.4])
def test_a_lesion_that_the_network_erases_gets_half_its_contrast_back(pixel_mm):
    trace, lesion, _, streaks = disc_scene(pixel_mm)
    water = torch.zeros_like(streaks)
    assert fuse(30 * lesion + streaks, trace, water, water, pixel_mm)[lesion].mean() > 30 / 2


@pytest.mark.parametrize("pixel_mm", [0.2, 0.7, 1.4])
def test_a_lesion_that_only_the_clean_rays_still_show_regains_contrast(pixel_mm):
    trace, *_ = disc_scene(pixel_mm)
    y, x = (torch.arange(side) * pixel_mm - 55 for side in trace.shape)
    lesion = (torch.hypot(y[:, None] - 26, x) < 5)[None, None]
    faded = interpolated(30.0 * lesion, trace, 0)
    lost, still_lost = (30 - hu[lesion].mean() for hu in (faded, fuse(30.0 * lesion, trace, faded, faded, pixel_mm)))
    assert 0 < still_lost < 0.75 * lost


@pytest.mark.parametrize("level", [-1000, 1000])
def test_bone_and_air_beside_the_metal_get_no_halo(level):
    trace, lesion, *_ = disc_scene(1.0)
    scene = 40.0 + (level - 40) * lesion
    assert (fuse(scene, trace, scene, scene, 1.0) - scene)[~grown(lesion, 2) & ~trace.metal].abs().max() < 10


@pytest.mark.parametrize("pixel_mm", [0.2, 0.7, 1.4])
@pytest.mark.parametrize(("strength", "least", "most"), [(1, 1000, 1300), (8, -200, 200)], ids=["housing", "glare"])
def test_a_dense_rim_that_both_estimates_erase_comes_back_only_among_faint_streaks(pixel_mm, strength, least, most):
    trace, _, _, streaks = disc_scene(pixel_mm)
    rim, water = grown(trace.metal, round(3 / pixel_mm)) & ~trace.metal, torch.zeros_like(streaks)
    scan = (strength * streaks).masked_fill(rim, 1200)
    assert least < fuse(scan, trace, water, water, pixel_mm)[rim].mean() < most
