import nibabel as nib
import numpy as np
import pytest
import torch
from scipy import ndimage

import eda_cli
from eda_cli import Settings
from eda_cli.tasks.mar.physics.implants import with_teeth
from eda_cli.tasks.mar.streaks import radiance
from tests.phantoms import CT_AFFINE, pelvis_with_dense_bone, pelvis_with_screws, save

SCAN, TRUTH, METAL = pelvis_with_screws()
DENSE_BONE = pelvis_with_dense_bone()


def teeth(seed):
    hu = with_teeth(np.random.default_rng(seed), torch.from_numpy(TRUTH[..., 1]).float(), 1.5, enamel_hu=4200)
    return hu.clamp(max=3071).numpy()


@pytest.mark.parametrize("pixel_mm", [0.4, 1.4])
def test_streaks_point_at_their_source_and_rings_do_not(pixel_mm):
    y, x = (torch.arange(-128, 128) * pixel_mm for _ in range(2))
    fan, rings = 30 * (14 * torch.atan2(y[:, None], x)).sin(), 30 * (torch.hypot(y[:, None], x) / 2).sin()
    from_fan, from_rings = radiance(torch.stack([fan, rings])[:, None], pixel_mm)[:, 0]
    assert from_fan[128, 128] > from_fan.max() - 0.02
    assert from_fan[128, 128] > 0.5 > -0.5 > from_rings[128, 128]


def test_dense_bone_is_not_metal_unless_a_threshold_says_so():
    assert np.count_nonzero(DENSE_BONE == 3071) > 100
    assert np.array_equal(eda_cli.mar(DENSE_BONE, CT_AFFINE).voxels, DENSE_BONE)
    metal = eda_cli.mar(DENSE_BONE, CT_AFFINE, settings=Settings(threshold=2500)).metal
    assert metal[DENSE_BONE >= 2500].all()
    assert not metal[DENSE_BONE < 1500].any()


@pytest.mark.parametrize("seed", range(3))
def test_enamel_that_saturates_the_scale_is_not_metal(seed):
    scan = teeth(seed)
    assert np.count_nonzero(scan == 3071) > 20
    assert np.array_equal(eda_cli.mar(scan).voxels, scan)


def test_teeth_are_left_alone_in_a_scan_that_has_metal_elsewhere():
    scan = np.dstack([SCAN, teeth(0).astype(np.int16)])
    assert eda_cli.mar(scan, CT_AFFINE).metal.any((0, 1)).tolist() == [False, True, False, False]


@pytest.mark.parametrize("cap", [2000, 2500, 2900])
def test_a_capped_scale_still_tells_metal_from_bone(cap):
    assert eda_cli.mar(SCAN.clip(max=cap), CT_AFFINE).metal[METAL].mean() > 0.9
    assert not eda_cli.mar(DENSE_BONE.clip(max=cap), CT_AFFINE).metal.any()


def test_a_slice_that_grazes_the_metal_is_restored_only_beside_one_that_cuts_it():
    cut, clean = SCAN[..., 1], TRUTH[..., 1]
    grazing = np.where(METAL[..., 1], 2400, (clean + (cut - clean) // 2).clip(max=2400))
    result = eda_cli.mar(np.dstack([grazing, cut, clean, grazing]), CT_AFFINE)
    assert result.metal.any((0, 1)).tolist() == [True, True, False, False]
    assert not np.array_equal(result.voxels[..., 0], grazing)
    assert np.array_equal(result.voxels[..., 3], grazing)


@pytest.mark.parametrize("threshold", [None, 3000])
def test_the_dim_middle_of_an_implant_is_kept(threshold):
    radius = np.hypot(*np.ogrid[-70:186, -128:128])
    scan = np.select([radius < 7, radius < 14], [1900, 3071], SCAN[..., 1])
    assert (eda_cli.mar(scan, CT_AFFINE, settings=Settings(threshold=threshold)).voxels[radius < 7] == 1900).all()


BAND = np.abs(np.arange(64) - 30)[:, None] < 4
DOUBTS = {
    "taken for bone": DENSE_BONE,
    "scale ends at 1200 HU": SCAN.clip(max=1200),
    "outside the field of view": np.where(BAND, -500, TRUTH[88:168, 96:160]),
}


@pytest.mark.parametrize("note", DOUBTS)
def test_what_is_left_alone_is_said_on_stderr_and_in_json(eda, tmp_path, note):
    scan = save(tmp_path / "scan.nii", DOUBTS[note].astype(np.int16), CT_AFFINE)
    assert note in eda("mar", scan, "-o", "plain.nii").err
    [line] = eda("mar", scan, "-o", "json.nii", "--json").lines()
    assert note in line["notes"][-1]


def test_plain_scans_raise_no_doubts():
    assert eda_cli.mar(SCAN, CT_AFFINE).notes == ()
    assert eda_cli.mar(TRUTH[88:168, 96:160], CT_AFFINE).notes == ("No metal was found, so the scan is unchanged.",)


def test_a_real_vein_full_of_iodine_is_left_alone(shared):
    scan = nib.load(shared / "data/ct/dev/inputs/clean-iodine-vein.nii.gz")
    assert not eda_cli.mar(scan.get_fdata(), scan.affine).metal.any()


def test_fillings_are_found_among_streaks_that_saturate(shared):
    scan = nib.load(shared / "data/ct/dev/inputs/xcist-dental-severe.nii.gz")
    fillings = nib.load(shared / "data/ct/dev/reference/xcist-dental-severe_metal.nii.gz").get_fdata() > 0
    metal = eda_cli.mar(scan.get_fdata(), scan.affine).metal
    assert metal[fillings].mean() > 0.9
    assert metal[ndimage.distance_transform_edt(~fillings) > 10].sum() < 0.5 * fillings.sum()


def test_bright_padding_is_neither_metal_nor_a_doubt():
    scan = np.where(np.hypot(*np.ogrid[-127.5:128, -127.5:128])[..., None] > 126, 4000, TRUTH)
    assert eda_cli.mar(scan, CT_AFFINE).notes == ("No metal was found, so the scan is unchanged.",)


def test_metal_is_found_in_fine_pixels():
    row, column = np.argwhere(METAL[..., 1]).mean(0).astype(int)
    part = np.s_[row - 32 : row + 32, column - 32 : column + 32, 1]
    scan, metal = ndimage.zoom(SCAN[part], 5).clip(max=3071), ndimage.zoom(METAL[part], 5, order=0)
    assert eda_cli.mar(scan, CT_AFFINE @ np.diag([0.2, 0.2, 1, 1])).metal[metal].mean() > 0.9


def test_the_edge_of_small_metal_is_kept_on_an_extended_scale():
    scan = SCAN[..., 1].astype(np.float32)
    blob = 18_000 * np.exp(-((np.hypot(*np.ogrid[-70:186, -128:128]) / 4.5) ** 4))
    assert eda_cli.mar(scan + blob, CT_AFFINE).metal[blob > 9000].all()
