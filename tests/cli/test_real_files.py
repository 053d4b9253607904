"""The real cases in shared/data/files, through the commands."""

import json
from pathlib import Path

import nibabel as nib
import numpy as np
import PIL.Image
import PIL.ImageOps
import pydicom
import pytest

from tests.builders import load

MR = """siemens_mosaic_4d ts_implicit ts_bigendian ts_jpeg_lossless ts_jpegls ts_j2k siemens_xa10_enhanced_4d
    philips_enhanced_mixed siemens_multiecho ge_dwi_noext uih_dwi_grid ge_classic per_slice_rescale j2k_lossy_single"""
CT = "ge_tilt_uneven_padding philips_tilt philips_with_localizer siemens_j2k_series"
NIFTI = "nii_bigendian_negative nii_oblique_4d_ext nii2_oblique_4d nii_pair_hdr_img nii_mr_abdomen"


@pytest.fixture
def case(shared):
    return lambda name: shared / "data" / "files" / name / "input"


@pytest.fixture
def restore(eda):
    """Runs a command that must succeed, and whose output must match its record."""

    def run(command, source, output, *options):
        result = eda(command, source, "-o", output, "--steps", 1, *options)
        assert result.status == 0, result.err
        assert {entry["voxels_match"] for entry in json.loads(eda("info", output, "--json").out)["images"]} == {True}
        return result

    return run


@pytest.mark.parametrize("name", MR.split())
def test_dicom_and_nifti_outputs_agree_within_half_a_step(restore, case, name):
    for output in ("out", "out.nii"):
        restore("bfc", case(f"dcm_mr_{name}"), output)
    dicom, nifti = load("out"), load("out.nii")
    step = max(frame.scale.slope for frame in dicom.header.source.stack.frames)
    assert np.abs(dicom.voxels - nifti.voxels).max() <= 0.501 * step
    assert np.allclose(dicom.affine, nifti.affine, atol=1e-4)


@pytest.mark.parametrize("name", CT.split())
def test_ct_without_metal_keeps_every_slice(restore, case, name):
    def slices(folder):
        datasets = (pydicom.dcmread(file) for file in folder.iterdir())
        return {
            tuple(each.ImagePositionPatient): (each.pixel_array.astype(int).tobytes(), each.RescaleIntercept)
            for each in datasets
            if "AXIAL" in each.get("ImageType", ())
        }

    assert "unchanged" in restore("mar", case(f"dcm_ct_{name}"), "out").err
    assert slices(Path("out")) == slices(case(f"dcm_ct_{name}")) != {}


def test_an_anonymised_series_gets_a_study_and_no_identity(restore, case):
    restore("mar", case("dcm_ct_siemens_j2k_series"), "out")
    ((patient, name, study),) = {
        (each.PatientID, str(each.PatientName), each.StudyInstanceUID)
        for each in map(pydicom.dcmread, Path("out").iterdir())
    }
    assert (patient, name, study.is_valid) == ("", "", True)


@pytest.mark.parametrize("name", [*NIFTI.split(), "nii_ct_sheared_qform_ne_sform"])
def test_nifti_headers_are_kept(restore, case, name):
    source = min(case(name).iterdir())
    restore("mar" if "_ct_" in name else "bfc", source, source.name)
    before, after = nib.load(source), nib.load(source.name)
    assert type(after) is type(before)
    for field in ("dim", "pixdim", "xyzt_units", "qform_code", "sform_code", "quatern_b", "qoffset_x", "srow_z"):
        assert np.array_equal(after.header[field], before.header[field]), field
    assert after.header.extensions[:-1] == before.header.extensions[:]


@pytest.mark.parametrize(
    ("command", "name", "reason"),
    [
        ("bfc", "dcm_mr_siemens_phase", "phase image"),
        ("bfc", "dcm_mr_two_orientations", "--series"),
        ("bfc", "dcm_cr_monochrome1", "modality CR"),
        ("bfc", "dcm_ot_deflated", "modality OT"),
        ("bfc", "nii_ct_abdomen", "looks like CT"),
        ("mar", "dcm_nm_jpeg12", "modality NM"),
        ("mar", "dcm_ct_enhanced", "quantitative map"),
        ("mar", "dcm_ct_ge_tilt_uneven_padding", "uneven"),
        ("mar", "nii_mr_abdomen", "not a CT"),
    ],
)
def test_a_refusal_is_one_line_and_leaves_nothing(eda, case, tmp_path, command, name, reason):
    result = eda(command, case(name), "-o", "out.nii.gz")
    assert (result.status, len(result.err.splitlines()), list(tmp_path.iterdir())) == (2, 1, [])
    assert reason in result.err


def test_a_mixed_disc_restores_its_sound_series_and_names_the_gap(eda, case):
    result = eda("mar", case("dcm_dicomdir_multi_patient") / "DICOMDIR", "-o", "out")
    assert (result.status, load("out").voxels.shape) == (1, (16, 16, 5))
    assert "gap of 202.5 mm" in result.err


@pytest.mark.parametrize("name", ["png_16bit", "png_interlaced", "png_palette_alpha", "jpg_exif_orientation"])
def test_photos_display_as_before(restore, case, name):
    def displayed(path):
        with PIL.Image.open(path) as file:
            return np.array(PIL.ImageOps.exif_transpose(file).convert("RGBA"), int)

    restore("shadow", case(name), "out", "--strength", 0)
    for file in case(name).iterdir():
        assert np.abs(displayed(Path("out", file.name)) - displayed(file)).mean() <= (file.suffix == ".jpg")
