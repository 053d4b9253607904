"""Real programs accept the DICOM that eda writes."""

import json
import socket
import subprocess
import time
from contextlib import closing
from dataclasses import replace
from http.client import HTTPConnection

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
    """Sends a request to a private Orthanc server, and returns its answer."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    storage = str(tmp_path / "orthanc")
    settings = {"HttpPort": port, "StorageDirectory": storage, "IndexDirectory": storage}
    settings |= {"DicomServerEnabled": False, "RemoteAccessAllowed": False, "HttpBindAddresses": ["127.0.0.1"]}
    (tmp_path / "orthanc.json").write_text(json.dumps(settings))
    log = tmp_path / "orthanc.log"
    server = subprocess.Popen([program("Orthanc"), f"--logfile={log}", tmp_path / "orthanc.json"])

    def request(path, body=None):
        with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
            connection.request("POST" if body else "GET", path, body)
            return json.load(connection.getresponse())

    try:
        deadline = time.monotonic() + 60
        while not (log.exists() and "Orthanc has started" in log.read_text()):
            assert server.poll() is None and time.monotonic() < deadline, "Orthanc did not start"
            time.sleep(0.05)
        yield request
    finally:
        server.kill()
        server.wait()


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
    for folder in derive(tmp_path, "ct"):
        assert {orthanc("/instances", file.read_bytes())["Status"] for file in folder.iterdir()} == {"Success"}
    assert len(orthanc("/patients")) == len(orthanc("/studies")) == 1
    series = {each["MainDicomTags"]["SeriesDescription"]: len(each["Instances"]) for each in orthanc("/series?expand")}
    assert series == {"Routine": 4, "EDA test: Routine": 4}
