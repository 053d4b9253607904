from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

import eda_cli
from eda_cli import EdaError, Settings, UnsuitableError
from eda_cli.tasks.bfc.physics import T1_WEIGHTED, add_rician_noise, head_labels
from tests.phantoms import biased_head, pelvis_with_screws

SCAN, FIELD, BODY = biased_head()
HEAD, FINE = np.diag([4.0, 4, 4, 1]), np.diag([2.0, 2, 2, 1])
QUICK = Settings(steps=1)


@cache
def reference(settings=QUICK):
    return eda_cli.bfc(SCAN, settings=settings)


def disagreement(field, other, where=BODY):
    return np.log(field / other)[where].std()


def test_finds_the_field_and_divides_it_out():
    result = reference(Settings())
    assert disagreement(result.field, FIELD) < 0.25 * disagreement(FIELD, 1)
    assert result.voxels.dtype == np.float32
    np.testing.assert_allclose(result.voxels * result.field, SCAN, rtol=1e-6)
    foreground = 0.25 * np.square(SCAN).mean() / SCAN.mean() < SCAN
    assert result.voxels[foreground].mean() == pytest.approx(SCAN[foreground].mean(), rel=1e-3)


def test_every_run_gives_the_same_voxels_and_leaves_the_input_alone():
    scan = SCAN.copy()
    assert np.array_equal(eda_cli.bfc(scan, settings=QUICK).voxels, reference().voxels)
    assert np.array_equal(scan, SCAN)


@settings(max_examples=4)
@given(st.permutations(range(3)), st.sets(st.integers(0, 2)), st.sampled_from("CF"))
def test_storage_order_does_not_matter(order, flips, memory_order):
    def stored(volume):
        return np.flip(volume, tuple(flips)).transpose(order).copy(memory_order)

    assert np.array_equal(eda_cli.bfc(stored(SCAN), settings=QUICK).voxels, stored(reference().voxels))


@settings(max_examples=4)
@given(st.permutations(range(3)), st.sets(st.integers(0, 2)))
def test_storage_order_does_not_matter_with_an_affine(order, flips):
    cube = (SCAN + SCAN[::-1])[:, 4:56, 2:54]
    affine = np.diag([-1.0 if axis in flips else 1 for axis in range(4)])[:, [*order, 3]]
    field = eda_cli.bfc(np.flip(cube, tuple(flips)).transpose(order), affine, settings=QUICK).field
    assert np.array_equal(
        field, np.flip(eda_cli.bfc(cube, np.eye(4), settings=QUICK).field, tuple(flips)).transpose(order)
    )


@pytest.mark.parametrize("scale", [1000, 1e-12, 1e25])
def test_output_scales_with_the_input(scale):
    scaled = eda_cli.bfc(SCAN * np.float32(scale), settings=QUICK).voxels
    np.testing.assert_allclose(scaled[BODY] / scale, reference().voxels[BODY], rtol=3e-3)


def test_odd_voxels_stay_and_do_not_disturb_the_fit():
    scan = SCAN.copy()
    scan[20, 20, 20], scan[30, 31, 32], scan[25, 25, 25] = 100 * SCAN.max(), 1e4 * SCAN.max(), -1e5
    scan[26, 30, 30], scan[27, 30, 30], scan[28, 30, 30], scan[0, 1:] = np.nan, np.inf, 0, -20
    result = eda_cli.bfc(scan, np.eye(4), settings=QUICK)
    assert disagreement(result.field, eda_cli.bfc(SCAN, np.eye(4), settings=QUICK).field) < 0.004
    assert np.array_equal(np.isnan(result.voxels), np.isnan(scan))
    assert np.array_equal(result.voxels == 0, scan == 0)
    assert np.isfinite(result.field).all()


def test_mask_limits_the_fit_but_not_the_correction():
    mask = BODY & (np.arange(56) < 36)
    result, altered = (eda_cli.bfc(scan, HEAD, mask=mask, settings=QUICK) for scan in (SCAN, SCAN * (7 - 6 * mask)))
    assert np.array_equal(altered.field, result.field)
    assert disagreement(result.field, FIELD, mask) < 0.4 * disagreement(FIELD, 1, mask)
    assert result.field[BODY & ~mask].std() > 0.02


def test_a_series_shares_the_field_of_its_brightest_volume():
    series = np.stack([SCAN[::-1] / 3, SCAN], 3)
    result = eda_cli.bfc(series, np.eye(4), settings=QUICK)
    assert result.field.shape == SCAN.shape
    np.testing.assert_allclose(result.voxels * result.field[..., None], series, rtol=1e-6)
    assert np.array_equal(result.field, eda_cli.bfc(SCAN, np.eye(4), settings=QUICK).field)


@pytest.mark.parametrize("cut", [np.s_[:, :, 28], np.s_[:, 26:30]], ids=["slice", "slab"])
def test_thin_scans(cut):
    field = eda_cli.bfc(SCAN[cut]).field
    assert disagreement(field, FIELD[cut], BODY[cut]) < 0.4 * disagreement(FIELD[cut], 1, BODY[cut])


def test_a_flipped_view_of_one_slice():
    plane = SCAN[:, :, 28:29].copy()
    assert np.array_equal(*(eda_cli.bfc(view, settings=QUICK).voxels for view in (plane, plane[:, :, ::-1])))


def test_precisions_agree_within_the_stated_tolerance():
    exact, quick = (
        reference(Settings(precision=name, device="cpu", steps=2)).field for name in ("float32", "bfloat16")
    )
    assert np.abs(quick / exact - 1)[BODY].max() < 0.01


@pytest.mark.parametrize(
    ("scan", "error", "cause"),
    [
        (np.zeros((9, 9, 9)), EdaError, "every voxel is 0"),
        (np.full((9, 9, 9), 5.0), EdaError, "every voxel is 5"),
        (np.full((9, 9, 9), np.nan), EdaError, "0 voxels"),
        (np.zeros((0, 4, 4)), EdaError, "real array"),
        (SCAN - SCAN.mean(), UnsuitableError, "negative"),
        (pelvis_with_screws()[0], UnsuitableError, "looks like CT"),
    ],
)
def test_refusals(scan, error, cause):
    with pytest.raises(error, match=cause):
        eda_cli.bfc(scan)


def test_empty_and_misshapen_masks_are_refused():
    with pytest.raises(EdaError, match="inside the mask"):
        eda_cli.bfc(SCAN * BODY, mask=~BODY)
    with pytest.raises(EdaError, match=r"covers 0\.\d% of the body"):
        eda_cli.bfc(SCAN, mask=np.pad(np.ones((6, 6, 6)), ((23, 23), (27, 27), (25, 25))))
    with pytest.raises(EdaError, match="scan's shape"):
        eda_cli.bfc(SCAN, mask=BODY[1:])


def test_a_mask_that_holds_only_scattered_signal_is_refused():
    scan = np.zeros((200, 200, 200), np.float32)
    scan[::4, ::4, ::4] = 100
    mask = scan > 0
    scan[60:140, 60:140, 60:140], mask[80:120, 80:120, 80:120] = 0, True
    with pytest.raises(EdaError, match="scattered voxels"):
        eda_cli.bfc(scan, np.eye(4), mask=mask, settings=QUICK)


def test_padding_with_zeros_changes_nothing():
    padded = eda_cli.bfc(np.pad(SCAN, ((0, 30), (7, 1), (0, 0))), HEAD, settings=QUICK).field
    np.testing.assert_allclose(padded[:52, 7:67], eda_cli.bfc(SCAN, HEAD, settings=QUICK).field, rtol=1e-4)


def test_a_thin_but_long_mask_is_accepted():
    cord = np.zeros_like(BODY)
    cord[25:28, 29:32, 8:48] = True
    assert disagreement(eda_cli.bfc(SCAN, HEAD, mask=cord).field, FIELD, cord) < 0.6 * disagreement(FIELD, 1, cord)


def test_noise_in_the_air_gains_no_more_than_the_body():
    field = reference(Settings()).field
    assert field[~BODY].min() > 0.97 * field[BODY].min()


@cache
def field_of_head():
    return eda_cli.bfc(SCAN, HEAD).field


def test_a_soft_mass_stays_out_of_the_field():
    away = 4 * np.linalg.norm(np.moveaxis(np.indices(SCAN.shape), 0, -1) - (32, 36, 30), axis=-1)
    mass = 1.5 ** (1 / (1 + np.exp((away - 20) / 4)))
    taken = np.log(eda_cli.bfc(SCAN * mass, HEAD).field / field_of_head())
    assert abs(taken[away < 16].mean() - taken[BODY & (away > 30) & (away < 60)].mean()) < 0.2 * np.log(1.5)


def test_a_bright_object_beside_the_body_hardly_moves_the_field():
    scan = SCAN.copy()
    scan[:9, :12, :12] = 5 * np.median(SCAN[BODY])
    assert disagreement(eda_cli.bfc(scan, HEAD).field, field_of_head()) < 0.03


@cache
def unbiased_head():
    """A scan and its labels, in voxels of 2 mm."""
    rng = np.random.default_rng(1)
    labels = head_labels(rng, (84, 96, 88))
    return add_rician_noise(rng, torch.tensor(T1_WEIGHTED)[labels.int()], 10).numpy(), labels.numpy()


def test_a_head_without_a_field_gets_next_to_none():
    scan, labels = unbiased_head()
    assert disagreement(eda_cli.bfc(scan, FINE).field, 1, np.isin(labels, (2, 3))) < 0.008


@pytest.mark.parametrize("corner", [(27, 33, 36), (14, 30, 40), (27, 33, 56), (8, 15, 40)], ids=str)
def test_a_small_crop_invents_no_field(corner):
    field = eda_cli.bfc(unbiased_head()[0][tuple(slice(start, start + 30) for start in corner)], FINE).field
    assert field.max() / field.min() < 1.1


def test_a_small_crop_still_loses_a_steep_field():
    scan = unbiased_head()[0][27:57, 33:63, 36:66]
    field = np.exp(np.indices(scan.shape)[1] / 30)
    assert disagreement(eda_cli.bfc(scan * field, FINE).field, field, scan > 0) < 0.25 * np.log(field).std()


def test_a_mask_of_tissue_alone_does_no_harm():
    scan, labels = unbiased_head()
    field, tissue = np.exp(0.2 * np.cos(np.indices(scan.shape).sum(0) / 60)), np.isin(labels, (2, 3))
    plain, masked = (eda_cli.bfc(scan * field, FINE, mask=mask).field for mask in (None, tissue))
    assert disagreement(masked, field, tissue) < disagreement(plain, field, tissue) + 0.003


def test_the_steps_disagree_more_where_the_field_is_harder_to_know():
    two_steps = Settings(steps=2)
    clear = eda_cli.bfc(SCAN / FIELD, HEAD, settings=two_steps).disagreement
    cloudy = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=SCAN.shape), 3)
    series = np.stack([SCAN * np.exp(0.4 * cloudy / cloudy.std())] * 2, 3)
    assert 0 < clear < eda_cli.bfc(series, HEAD, settings=two_steps).disagreement / 2
    assert reference().disagreement == 0  # one step has nothing to differ from
