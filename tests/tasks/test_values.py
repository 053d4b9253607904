"""What values say about the kind of a scan."""

import nibabel as nib
import numpy as np
import pytest

import eda_cli
from eda_cli.errors import GuessError
from eda_cli.image import Image
from eda_cli.tasks.values import check_values_suit
from tests.builders import load, write_dicom_series
from tests.phantoms import biased_head, pelvis_with_screws


def refusal(modality, voxels):
    try:
        check_values_suit(modality, Image(np.atleast_3d(voxels)))
    except GuessError as error:
        return str(error)
    return ""


def regions(codes):
    x, y, z = np.ogrid[:48, :48, :24]
    return np.asarray(codes)[(x // 8 * 7 + y // 8 * 3 + z // 8) % len(codes)]


@pytest.mark.parametrize(
    "codes",
    [[0, 1], [0, 255], [0, 63, 126, 189, 252], [-1, 0, 1, 2], [1, 2, 3], [0, 2, 41, 1035], [0, *range(2001, 2400, 10)]],
)
@pytest.mark.parametrize("dtype", ["int16", "float32"])
def test_labels_are_no_scan(codes, dtype):
    for modality in ("MR", "CT"):
        assert "mask or segmentation" in refusal(modality, regions(codes).astype(dtype))


def test_a_coarse_scan_and_a_phantom_without_noise_are_no_labels():
    head = biased_head()[0]
    assert not refusal("MR", np.rint(head * 60 / head.max()).clip(0))
    assert not refusal("MR", regions([0, 500]))
    assert not refusal("MR", regions([0, 1, 1]).repeat(4, 0) * np.rint(np.linspace(100, 130, 192))[:, None, None])


@pytest.mark.parametrize("offset", [1024, 32768])
def test_ct_without_its_sign_is_neither_mri_nor_hu(offset):
    stored = (pelvis_with_screws()[1].astype(int) + offset).clip(0).astype(np.uint16)
    for modality in ("MR", "CT"):
        assert f"HU + {offset}" in refusal(modality, stored)


def test_a_crop_around_metal_is_a_ct_and_a_phase_image_is_not():
    rng = np.random.default_rng(0)
    crop = rng.normal(40, 120, (48, 48))
    crop[12:36, 12:36] = 8000
    assert (refusal("CT", crop), "looks like CT" in refusal("MR", crop)) == ("", True)
    assert "not a CT" in refusal("CT", rng.uniform(-4096, 4095, (48, 48)))


def test_a_scan_of_bytes_with_repeated_pixels_is_no_labels():
    head = biased_head()[0].clip(0)
    assert not refusal("MR", np.rint(head * 255 / head.max()).repeat(3, 0).repeat(3, 1))


def test_a_stated_modality_outweighs_what_the_values_leave_open(tmp_path):
    rng = np.random.default_rng(0)
    phantom = np.pad(rng.normal(1040, 15, (32, 32, 2)), [(8, 8), (8, 8), (0, 0)], constant_values=20).astype("int16")
    crop = rng.normal(40, 12, (32, 32, 2)).astype("int16")
    crop[12:20, 12:20] = 3000
    for modality, voxels, offset in (("MR", phantom, 0), ("CT", crop, 1024)):
        assert refusal(modality, voxels)
        write_dicom_series(tmp_path / modality, voxels + offset, modality)
        check_values_suit(modality, load(tmp_path / modality))
    write_dicom_series(tmp_path / "no rescale", crop + 1024, RescaleIntercept=0)
    with pytest.raises(GuessError):
        check_values_suit("CT", load(tmp_path / "no rescale"))


def test_force_gets_past_the_values_of_an_array():
    labels = regions([0, 1, 2, 3])
    for restore in (eda_cli.bfc, eda_cli.mar):
        with pytest.raises(eda_cli.UnsuitableError, match="--force"):
            restore(labels)
        assert restore(labels, settings=eda_cli.Settings(force=True, steps=1)).voxels.shape == labels.shape


def test_real_scans_pass_and_real_labels_do_not(shared):
    data = shared / "data"
    for modality, folder in (("MR", "mri/dev/scans"), ("CT", "ct/dev/inputs")):
        assert [file.name for file in (data / folder).iterdir() if refusal(modality, load(file).voxels)] == []
    assert all("segmentation" in refusal("MR", load(file).voxels) for file in (data / "mri/test/labels").iterdir())
    hu = np.asarray(nib.load(data / "ct/test/metal/sino-hip_bilateral_prostheses.nii.gz").dataobj)
    for x, y, z in np.argwhere(hu > 2900)[::500]:
        assert not refusal("CT", hu[max(x - 48, 0) : x + 48, max(y - 48, 0) : y + 48, z])
