import getpass
import hashlib
import json
import socket
import subprocess
import sys

import nibabel as nib
import numpy as np
import pytest

from eda_cli import io, provenance
from tests.builders import load, only_source, ramp, record, save, write_dicom_series, write_nifti


def test_hash_depends_on_content_and_not_on_names_or_order(tmp_path):
    a, b, c = (tmp_path / name for name in "abc")
    for path, content in ((a, b"one"), (b, b"two"), (c, b"one")):
        path.write_bytes(content)
    assert provenance.hash_files([a]) == hashlib.sha256(b"one").hexdigest()
    assert provenance.hash_files([a, b]) == provenance.hash_files([b, c]) != provenance.hash_files([a, c])


def test_record_survives_json_and_names_its_libraries():
    made = record()
    assert json.loads(json.dumps(made)) == made
    assert made["schema_version"] == 1
    assert made["libraries"]["numpy"] == np.__version__


def test_making_a_record_imports_no_heavy_library():
    heavy = {"torch", "nibabel", "pydicom", "SimpleITK", "cv2", "PIL", "scipy", "tifffile"}
    script = """import sys; from eda_cli import provenance
provenance.make_record(task="", model={}, settings={}, device="", precision="", input_sha256="", mask_sha256=None)
print(*sys.modules)"""
    assert not heavy & set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def test_voxel_hash_is_that_of_the_nifti_data_block(tmp_path):
    output = save(load(write_nifti(tmp_path / "in.nii", ramp(dtype="float32"))), tmp_path / "out.nii")
    data = output.read_bytes()[nib.load(output).dataobj.offset :]
    assert io.existing_record(output)["output_sha256"] == hashlib.sha256(data).hexdigest()


@pytest.mark.parametrize("name", ["Doe_out", "Doe_out.nii.gz", "Doe_out.hdr", "Doe_out.nhdr", "Doe_out.mha"])
def test_record_is_embedded_and_holds_nothing_personal(tmp_path, name):
    write_dicom_series(tmp_path / "Doe_in", ramp())
    output = save(load(tmp_path / "Doe_in"), tmp_path / name)
    sidecar = tmp_path / f"{name}.eda.json"
    text = sidecar.read_text()
    for private in ("Doe", "4711", "1.2.826", tmp_path.name, f'"{getpass.getuser()}"', f'"{socket.gethostname()}"'):
        assert private not in text
    sidecar.unlink()
    embedded = provenance.find_record(only_source(output))
    assert embedded == {key: value for key, value in json.loads(text).items() if key != "output_files_sha256"}
    assert provenance.voxels_match(load(output), embedded)


@pytest.mark.parametrize("suffix", [".nii", ".nrrd", ".mha"])
def test_a_second_pass_replaces_the_embedded_record(tmp_path, suffix):
    first = save(load(write_nifti(tmp_path / "in.nii", ramp())), tmp_path / f"first{suffix}")
    second = save(load(first), tmp_path / f"second{suffix}")
    assert second.read_bytes().count(b"eda-provenance") == 1
