import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np
import PIL.Image
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eda_cli import io
from eda_cli.errors import EdaError
from eda_cli.image import Image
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


@given(start=st.tuples(*[st.integers(0, 2)] * 3), end=st.tuples(*[st.integers(3, 4)] * 3), flip=st.booleans())
def test_a_mask_without_its_empty_margins_is_padded(start, end, flip):
    affine = np.array([[0, 0, -3, 10], [1, 0, 0, 20], [0, 2, 0, 30], [0, 0, 0, 1.0]])
    box, full = tuple(map(slice, start if any(start) else (0, 0, 1), end)), np.zeros((6, 5, 4), np.uint8)
    full[box] = ramp()[box] % 3
    cropped = nib.Nifti1Image(full, affine).slicer[box]
    with tempfile.TemporaryDirectory() as folder:
        (nib.as_closest_canonical(cropped) if flip else cropped).to_filename(path := Path(folder, "mask.nii"))
        assert np.array_equal(io.read_mask(path, Image(ramp(), affine)), full > 0)


def test_a_mask_may_omit_its_last_slices(tmp_path):
    mask = io.read_mask(write_nifti(tmp_path / "mask.nii", ramp((6, 5, 2)), np.eye(4)), Image(ramp()))
    assert mask.sum((0, 1)).tolist() == [30, 30, 0, 0]


@pytest.mark.parametrize(("shape", "shift"), [((3, 3, 4), 0), ((3, 3, 3), 0.5), ((3, 3, 3), 4), ((6, 5, 4), 1)])
def test_a_mask_that_was_resized_or_lies_elsewhere_is_not_padded(tmp_path, shape, shift):
    with pytest.raises(EdaError, match="another grid"):
        io.read_mask(write_nifti(tmp_path / "m.nii", ramp(shape), np.eye(4) + shift * np.eye(4, k=3)), Image(ramp()))
