from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

import eda_cli
from eda_cli import EdaError, Settings, UnsuitableError
from tests.phantoms import CT_AFFINE, biased_head, pelvis_with_screws

SCAN, TRUTH, METAL = pelvis_with_screws()
TISSUE = (TRUTH > -500) & ~METAL & METAL.any((0, 1))
DISTANCE_MM = ndimage.distance_transform_edt(~METAL[..., 1]) * 1.5


@cache
def reference():
    return eda_cli.mar(SCAN, CT_AFFINE)


def error(voxels):
    return np.sqrt(np.mean(np.square(voxels.astype(float) - TRUTH)[TISSUE & ~reference().metal]))


def test_finds_the_metal_and_reduces_its_streaks():
    result = reference()
    assert (result.metal & METAL).sum() > 0.9 * METAL.sum()
    assert not (result.metal[..., 1] & (DISTANCE_MM > 4)).any()
    assert error(result.voxels) < 0.5 * error(SCAN)


def test_metal_and_other_slices_are_untouched():
    result = reference()
    assert (result.restored_slices, result.voxels.dtype) == (1, np.int16)
    assert np.array_equal(result.voxels[result.metal], SCAN[result.metal])
    assert np.array_equal(result.voxels[..., ::2], SCAN[..., ::2])


def test_the_disagreement_is_that_of_the_slice_whose_metal_hides_the_most():
    clip = np.hypot(*np.ogrid[-70:186, -128:128]) <= 1
    scans, masks = np.dstack([SCAN[..., 1], TRUTH[..., 1]]), np.dstack([METAL[..., 1], clip])
    screws, small, both = (
        eda_cli.mar(scans[..., part], CT_AFFINE, metal_mask=masks[..., part]).disagreement
        for part in ([0], [1], [0, 1])
    )
    assert 0 < small < screws / 2
    assert both == pytest.approx(screws)
    assert eda_cli.mar(TRUTH, CT_AFFINE).disagreement == 0


def test_padding_is_kept_and_changes_nothing_else():
    outside = np.hypot(*np.ogrid[-127.5:128, -127.5:128]) > 126
    results = []
    for padding in (-1024, -2000, -3024, np.nan, 0):
        scan = SCAN.astype(np.float32)
        scan[outside] = padding
        results.append(eda_cli.mar(scan, CT_AFFINE).voxels)
        np.testing.assert_array_equal(results[-1][outside], scan[outside])
        assert np.array_equal(results[-1][~outside], results[0][~outside])


@settings(max_examples=6)
@given(st.permutations(range(3)), st.sets(st.integers(0, 2)), st.sampled_from("CF"))
def test_storage_order_does_not_matter(order, flips, memory_order):
    affine = (CT_AFFINE * [-1 if axis in flips else 1 for axis in range(4)])[:, [*order, 3]]
    result = eda_cli.mar(np.flip(SCAN, tuple(flips)).transpose(order).copy(memory_order), affine).voxels
    assert np.array_equal(result, np.flip(reference().voxels, tuple(flips)).transpose(order))


@pytest.mark.parametrize("dtype", [">i2", "i4", "i8", "f4", ">f8"])
def test_the_type_is_kept_and_changes_only_the_rounding(dtype):
    voxels = eda_cli.mar(SCAN.astype(dtype), CT_AFFINE).voxels
    assert voxels.dtype == dtype
    assert np.abs(voxels - reference().voxels).max() <= 0.501


def test_a_correction_wider_than_int16_does_not_wrap():
    scan = SCAN.copy()
    scan[(DISTANCE_MM > 0) & (DISTANCE_MM < 1.6), 1] = -32768
    scan[::8, ::8, 1][TRUTH[::8, ::8, 1] > 200] = -32768
    narrow, wide = (eda_cli.mar(scan.astype(dtype), CT_AFFINE, metal_mask=METAL).voxels for dtype in ("i2", "i4"))
    assert (wide - scan).max() > 32767
    assert np.array_equal(narrow, wide)


def test_a_series_shares_its_mask_and_each_slice_stands_alone():
    series = np.stack([SCAN, SCAN], -1).repeat(4, 2)
    result = eda_cli.mar(series, CT_AFFINE, metal_mask=METAL.repeat(4, 2), settings=Settings(threads=2))
    alone = eda_cli.mar(SCAN, CT_AFFINE, metal_mask=METAL).voxels
    assert result.restored_slices == 8
    assert np.array_equal(result.voxels, np.stack([alone, alone], -1).repeat(4, 2))


def test_bare_arrays_of_any_size():
    slices_first = eda_cli.mar(SCAN.T).voxels.T
    assert error(slices_first) < 0.5 * error(SCAN)
    odd = np.s_[3:250, 21:222, 1]
    assert np.array_equal(eda_cli.mar(SCAN[odd], metal_mask=METAL[odd]).voxels[METAL[odd]], SCAN[odd][METAL[odd]])


def test_extended_scale_is_not_clipped():
    scan = np.where(METAL, 20_000, SCAN)
    assert eda_cli.mar(scan, CT_AFFINE).voxels.max() == 20_000


def test_dense_matter_outside_the_mask_keeps_its_values_beyond_the_networks_window():
    stone = np.hypot(*np.ogrid[-70:186, -128:128]) <= 6
    scan = SCAN.copy()
    scan[stone, 1] = 6000
    assert not METAL[stone].any()
    assert np.median(eda_cli.mar(scan, CT_AFFINE, metal_mask=METAL).voxels[stone, 1]) > 5500


def test_far_tissue_and_a_faint_lesion_are_kept():
    far = (DISTANCE_MM > 50) & (np.abs(TRUTH[..., 1] - 50) < 30)
    centre = np.unravel_index(ndimage.distance_transform_edt(far).argmax(), far.shape)
    lesion = np.hypot(*(axis - at for axis, at in zip(np.indices(far.shape), centre, strict=True))) * 1.5 <= 5
    before = reference().voxels[..., 1]
    after = eda_cli.mar(SCAN + 30 * lesion[..., None], CT_AFFINE).voxels[..., 1]
    assert (after - before)[lesion].mean() > 27
    assert abs((before - TRUTH[..., 1])[far].mean()) < 5


def test_precisions_agree_within_the_stated_tolerance():
    exact, quick = (
        eda_cli.mar(SCAN, CT_AFFINE, metal_mask=METAL, settings=Settings(precision=name, device="cpu")).voxels
        for name in ("float32", "bfloat16")
    )
    assert np.abs(exact - quick)[TISSUE].mean() < 2


NOT_HU = {
    "MRI": biased_head()[0],
    "noisy MRI": 2 * biased_head()[0] + np.random.default_rng(0).normal(0, 30, biased_head()[0].shape),
    "normalised": (SCAN + 1024) / 4096,
    "stored values": SCAN + 1024,
    "padded stored values": np.pad(SCAN + 1024, ((8, 8), (8, 8), (0, 0)), constant_values=-1024),
}


@pytest.mark.parametrize("scan", NOT_HU.values(), ids=NOT_HU)
def test_other_units_are_refused_with_their_range(scan):
    with pytest.raises(UnsuitableError, match=f"not a CT scan in HU.*to {scan.max():g}"):
        eda_cli.mar(scan)


def test_a_thick_reformat_is_refused():
    with pytest.raises(UnsuitableError, match="reformat"):
        eda_cli.mar(SCAN, CT_AFFINE[[0, 2, 1, 3]])


@pytest.mark.parametrize("mask", [SCAN, TRUTH, TRUTH > -500], ids=["itself", "another scan", "the body"])
def test_a_mask_of_the_soft_tissue_is_refused(mask):
    with pytest.raises(EdaError, match="of the soft tissue"):
        eda_cli.mar(SCAN, CT_AFFINE, metal_mask=mask)


def test_a_cropped_array_with_its_slices_first_needs_its_affine():
    cropped = SCAN[:, 16:240]
    with pytest.raises(EdaError, match="pass the scan's affine"):
        eda_cli.mar(cropped.T)
    assert np.array_equal(
        eda_cli.mar(cropped.T, CT_AFFINE[:, [2, 1, 0, 3]]).voxels.T, eda_cli.mar(cropped, CT_AFFINE).voxels
    )
