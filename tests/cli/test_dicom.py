"""What the commands do with DICOM that is padded, incomplete, or a photo."""

from pathlib import Path

import numpy as np
import pydicom
import pytest

from tests import builders
from tests.phantoms import biased_head, shadowed_paving

SCAN = biased_head()[0].astype(np.int16)
QUICK = ("--steps", 1)


@pytest.mark.parametrize("padding", [-2000, 30000])
def test_bfc_neither_fits_nor_divides_padding(eda, padding):
    corner = np.zeros(SCAN.shape, bool)
    corner[:12, :12] = True
    builders.write_dicom_series(Path("blank"), np.where(corner, 0, SCAN), "MR")
    builders.write_dicom_series(Path("padded"), np.where(corner, padding, SCAN), "MR", PixelPaddingValue=padding)
    assert [eda("bfc", name, "-o", f"out-{name}", *QUICK).status for name in ("blank", "padded")] == [0, 0]
    expected = np.where(corner, padding, builders.load("out-blank").voxels)
    assert np.array_equal(builders.load("out-padded").voxels, expected)


def test_shadow_restores_dicom_photos_under_their_own_names(eda):
    pixels = shadowed_paving()[0]
    builders.save_dicom(Path("in"), [builders.dicom_photo(pixels), builders.dicom_photo(pixels[::-1].copy())], "IM{}")
    builders.write_dicom_series(Path("in/ct"), builders.ramp())
    assert eda("shadow", "in", "-o", "out", "--save-mask", "masks", *QUICK).status == 0
    assert sorted(file.name for file in Path("out").glob("*.dcm")) == ["IM0.dcm", "IM1.dcm"]
    assert Path("masks/IM0_mask.png").exists()
    assert eda("shadow", "in/IM0", "-o", "one.dcm", *QUICK).status == 0
    one = pydicom.dcmread("one.dcm")
    assert np.array_equal(one.pixel_array, pydicom.dcmread("out/IM0.dcm").pixel_array)
    assert one.pixel_array.mean() > pixels.mean()
    assert one.SeriesDescription == "EDA shadow removal"
    assert "The voxels match" in eda("info", "one.dcm").out


def test_a_series_that_seems_incomplete_fails_unless_forced(eda):
    builders.write_dicom_series(Path("in/cut"), SCAN, "MR", ImagesInAcquisition=SCAN.shape[2] + 1)
    builders.write_dicom_series(Path("in/whole"), SCAN, "MR")
    run = eda("bfc", "in", "-o", "out", *QUICK)
    assert (run.status, Path("out/cut").exists(), Path("out/whole").exists()) == (1, False, True)
    assert "--force" in run.err
    assert eda("bfc", "in/cut", "-o", "forced", "--force", *QUICK).status == 0
