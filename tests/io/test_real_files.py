"""The real cases in shared/data/files."""

from dataclasses import replace

import nibabel as nib
import numpy as np
import pydicom
import pytest

from eda_cli import io
from eda_cli.errors import EdaError
from eda_cli.geometry import onto_grid
from tests.builders import load, only_source, record, save

WITH_REFERENCE = """siemens_mosaic_4d ts_implicit ts_bigendian ts_jpeg_lossless ts_jpegls ts_j2k
    siemens_xa10_enhanced_4d siemens_multiecho siemens_phase ge_dwi_noext uih_dwi_grid ge_classic per_slice_rescale"""
OTHER_SERIES = "mr_philips_enhanced_mixed mr_j2k_lossy_single ct_ge_tilt_uneven_padding ct_philips_tilt ct_enhanced"


@pytest.fixture
def cases(shared):
    return shared / "data" / "files"


@pytest.mark.parametrize("case", WITH_REFERENCE.split())
def test_dicom_agrees_with_the_reference_in_world_space(cases, case):
    image = load(cases / f"dcm_mr_{case}" / "input")
    references = [nib.load(path) for path in sorted((cases / f"dcm_mr_{case}" / "expected").glob("*.nii.gz"))]
    shape = image.voxels.shape[:3]
    volumes = [
        onto_grid(volume, reference.affine, shape, image.affine)
        for reference in references
        for volume in np.moveaxis(reference.get_fdata().reshape(*reference.shape[:3], -1), 3, 0)
    ]
    assert np.allclose(np.stack(volumes, 3), image.voxels.reshape(*shape, -1), atol=1e-4)


@pytest.mark.parametrize("case", [f"mr_{name}" for name in WITH_REFERENCE.split()] + OTHER_SERIES.split())
def test_derived_series_read_back_and_add_no_error(cases, conformance_errors, tmp_path, case):
    source = io.find_sources(cases / f"dcm_{case}" / "input")[0]
    image = io.read_image(source)
    back = load(save(image, tmp_path / "out"))
    assert np.array_equal(back.voxels, image.voxels)
    assert np.array_equal(back.affine, image.affine)
    assert conformance_errors(back.header.source.files[0]) <= conformance_errors(source.files[0])


def test_only_the_sound_ct_of_a_mixed_disc_is_restorable(cases):
    sources = io.find_sources(cases / "dcm_dicomdir_multi_patient" / "input" / "DICOMDIR")
    gapped, sound = (source for source in sources if not source.unsuitable)
    assert "gap of 202.5 mm" in gapped.problem
    assert io.read_image(sound).voxels.shape == (16, 16, 5)


def test_a_missing_decoder_is_named(cases):
    if "pylibjpeg" in pydicom.pixels.get_decoder(pydicom.uid.JPEGExtended12Bit).available_plugins:
        pytest.skip("the decoder is installed")
    with pytest.raises(EdaError, match="install pylibjpeg"):
        load(cases / "dcm_nm_jpeg12" / "input")


def test_names_survive_in_every_character_set(cases, tmp_path):
    for file in (cases / "dcm_charsets" / "input").iterdir():
        assert pydicom.dcmread(save(load(file), tmp_path / file.name)).PatientName == pydicom.dcmread(file).PatientName


@pytest.mark.parametrize("pattern", ["nii*", "nrrd*", "mh*", "mgz*"])
def test_volumes_keep_their_grid(cases, tmp_path, pattern):
    sources = [source for folder in cases.glob(f"{pattern}/input") for source in io.find_sources(folder)]
    assert sources
    for source in sources:
        image = io.read_image(source)
        back = load(save(replace(image, voxels=image.voxels.astype("float32")), tmp_path / source.name))
        assert np.array_equal(back.voxels, image.voxels)
        assert np.allclose(back.affine, image.affine, atol=1e-5)


def test_photos_keep_their_pixels_alpha_and_profile(cases, tmp_path):
    for file in [*cases.glob("png*/input/*"), *cases.glob("jpg*/input/*")]:
        photo = io.read_photo(only_source(file))
        io.write_photo(photo, tmp_path / file.name, record=record(), overwrite=False)
        back = io.read_photo(only_source(tmp_path / file.name))
        assert np.abs(back.pixels.astype(int) - photo.pixels).mean() <= (1.5 if file.suffix == ".jpg" else 0)
        assert np.array_equal(back.alpha, photo.alpha)
        assert back.header.icc_profile == photo.header.icc_profile
        assert io.voxels_match(back, io.existing_record(tmp_path / file.name))
