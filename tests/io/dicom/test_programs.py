"""Real programs accept the DICOM that eda writes."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

from eda_cli.geometry import onto_grid
from tests import builders
from tests.builders import dicom_slices, load, only_source, ramp, save, save_dicom

STORED = ramp((16, 12, 4), "uint16")
OBLIQUE = (0.8, 0.6, 0, -0.48, 0.64, 0.6)
KINDS = {
    "ct": lambda: dicom_slices(STORED, PixelPaddingValue=0),
    "mr": lambda: dicom_slices(STORED, "MR", orientation=OBLIQUE),
    "enhanced ct": lambda: [builders.enhanced_dicom(STORED, "CT")],
    "enhanced mr": lambda: [builders.enhanced_dicom(STORED, PulseSequenceName="SE")],
    "mosaic": lambda: [builders.siemens_mosaic(STORED)],
}


def derive(folder, kind, gain=1.25):
    save_dicom(folder / "in", KINDS[kind]())
    image = load(folder / "in")
    return folder / "in", save(replace(image, voxels=image.voxels * np.float32(gain)), folder / "out")


@pytest.fixture
def orthanc(program, tmp_path):
    """Stores folders in a private Orthanc server, and returns what it then holds."""
    confined = [program("unshare"), "--map-root-user", "--net"]
    if subprocess.run([*confined, "true"], capture_output=True).returncode:
        pytest.skip("keeping Orthanc on loopback needs a network namespace")
    script = [sys.executable, Path(__file__).with_name("orthanc.py"), program("Orthanc"), tmp_path / "orthanc"]
    return lambda *folders: json.loads(subprocess.check_output([*confined, *script, *folders]))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("gain", [1.25, 500])
def test_dciodvfy_finds_no_new_error(conformance_errors, tmp_path, kind, gain):
    before, after = (conformance_errors(only_source(folder).files[0]) for folder in derive(tmp_path, kind, gain))
    assert after <= before
    assert kind.startswith("enhanced") or not after


@pytest.mark.parametrize("kind", ["ct", "mr"])
def test_dcm2niix_gives_the_same_geometry_and_values(program, tmp_path, kind):
    source, output = derive(tmp_path, kind)
    for folder in (source, output):
        subprocess.run(
            [program("dcm2niix"), "-f", folder.name, "-o", tmp_path, folder], check=True, capture_output=True
        )
    before, theirs = nib.load(tmp_path / "in.nii"), nib.load(tmp_path / "out.nii")
    ours = nib.load(save(load(output), tmp_path / "ours.nii"))
    assert np.array_equal(theirs.affine, before.affine)
    assert np.array_equal(onto_grid(theirs.get_fdata(), theirs.affine, ours.shape, ours.affine), ours.get_fdata())


def test_orthanc_stores_the_output_beside_its_source(orthanc, tmp_path):
    held = orthanc(*derive(tmp_path, "ct"))
    assert held["statuses"] == ["Success"] * 8
    assert len(held["patients"]) == len(held["studies"]) == 1
    series = {each["MainDicomTags"]["SeriesDescription"]: len(each["Instances"]) for each in held["series"]}
    assert series == {"Routine": 4, "EDA test: Routine": 4}


def test_a_source_emptied_by_an_anonymiser_gives_a_series_that_is_accepted(orthanc, conformance_errors, tmp_path):
    emptied = dict.fromkeys(["PatientID", "PatientName", "StudyInstanceUID", "SeriesInstanceUID"], "")
    builders.write_dicom_series(tmp_path / "in", STORED, **emptied)
    output = save(load(tmp_path / "in"), tmp_path / "out")
    assert not conformance_errors(min(output.iterdir()))
    held = orthanc(output)
    assert (held["statuses"], len(held["studies"])) == (["Success"] * 4, 1)
    assert not held["patients"][0]["MainDicomTags"]["PatientID"]


def test_dcm2niix_still_names_the_scanner(program, tmp_path):
    scanner = {"Manufacturer": "GE", "ManufacturerModelName": "Signa", "SoftwareVersions": "27"}
    builders.write_dicom_series(tmp_path / "in", STORED, "MR", **scanner)
    output = save(load(tmp_path / "in"), tmp_path / "out")
    subprocess.run([program("dcm2niix"), "-b", "o", "-f", "x", "-o", tmp_path, output], check=True, capture_output=True)
    found = json.loads((tmp_path / "x.json").read_text())
    assert [found[key] for key in ("Manufacturer", "ManufacturersModelName", "SoftwareVersions")] == [*scanner.values()]


@pytest.mark.parametrize(("modality", "attributes"), [("CT", {}), ("MR", {"ScanningSequence": "IR"})])
def test_attributes_that_the_source_lost_are_present_and_empty(conformance_errors, tmp_path, modality, attributes):
    lost = """PatientName PatientBirthDate PatientSex StudyDate StudyTime StudyID AccessionNumber Manufacturer KVP
        ReferringPhysicianName PatientPosition BodyPartExamined PositionReferenceIndicator FrameOfReferenceUID
        SliceThickness AcquisitionNumber ScanOptions MRAcquisitionType RepetitionTime EchoTime EchoTrainLength"""
    files = builders.write_dicom_series(tmp_path / "in", STORED, modality, **dict.fromkeys(lost.split()), **attributes)
    assert len(conformance_errors(files[0])) > 12
    assert not conformance_errors(min(save(load(tmp_path / "in"), tmp_path / "out").iterdir()))
