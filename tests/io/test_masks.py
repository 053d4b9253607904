import nibabel as nib
import numpy as np
import PIL.Image
import pytest

from eda_cli import io
from eda_cli.errors import EdaError
from tests.builders import SAGITTAL, load, ramp, write_dicom_series, write_nifti

SHAPE = np.zeros((32, 48), bool)
SHAPE[5:20, 9:30] = True
BYTES = SHAPE.astype(np.uint8)
BLACK, OPAQUE = BYTES * 0, BYTES * 0 + 255


def test_a_reordered_nifti_mask_fits_a_dicom_scan(tmp_path):
    write_dicom_series(tmp_path / "scan", ramp(), orientation=SAGITTAL)
    scan, labels = load(tmp_path / "scan"), ramp() % 7
    nib.as_closest_canonical(nib.Nifti1Image(labels, scan.affine.round(2))).to_filename(tmp_path / "mask.nii")
    assert np.array_equal(io.read_mask(tmp_path / "mask.nii", scan), labels > 0)


def test_another_grid_is_refused_with_both_geometries(tmp_path):
    scan = load(write_nifti(tmp_path / "scan.nii", ramp()))
    with pytest.raises(EdaError, match=r"6x5x4 voxels of 1x1x1 mm.*6x5x4 voxels of 1x2x3 mm"):
        io.read_mask(write_nifti(tmp_path / "mask.nii", ramp(), np.eye(4)), scan)


def test_a_png_mask_fits_a_png_slice_of_its_size(tmp_path):
    for name, pixels in (("scan", BYTES * 9), ("mask", BYTES), ("turned", BYTES.T)):
        PIL.Image.fromarray(pixels).save(tmp_path / f"{name}.png")
    scan = load(tmp_path / "scan.png")
    assert np.array_equal(io.read_mask(tmp_path / "mask.png", scan), scan.voxels > 0)
    with pytest.raises(EdaError, match="another grid"):
        io.read_mask(tmp_path / "turned.png", scan)


@pytest.mark.parametrize(
    ("name", "pixels"),
    [
        ("bits.png", SHAPE),
        ("ones.png", BYTES),
        ("deep.png", BYTES.astype(np.uint16) * 65535),
        ("lossy.jpg", BYTES * 255),
        ("dark_red.png", np.dstack([BYTES * 128, BLACK, BLACK])),
        ("opaque.png", np.dstack([BYTES * 255] * 3 + [OPAQUE])),
        ("black_on_clear.png", np.dstack([BLACK] * 3 + [BYTES * 255])),
        ("faint_on_clear_white.png", np.dstack([OPAQUE] * 3 + [BYTES * 100])),
    ],
)
def test_photo_masks_as_people_save_them(tmp_path, name, pixels):
    PIL.Image.fromarray(pixels).save(tmp_path / name)
    assert np.array_equal(io.read_photo_mask(tmp_path / name), SHAPE)


def test_a_palette_mask_counts_by_its_colours(tmp_path):
    picture = PIL.Image.fromarray(1 - BYTES)
    picture.putpalette([0, 128, 0, 0, 0, 0])
    picture.save(tmp_path / "mask.png")
    assert np.array_equal(io.read_photo_mask(tmp_path / "mask.png"), SHAPE)
