import getpass
import hashlib
import json
import re
import shutil
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from PIL import Image

from eda_cli import catalog, io
from tests import phantoms
from tests.builders import load, only_source, ramp, record, save, write_dicom_series, write_nifti


def test_hash_depends_on_content_and_not_on_names_or_order(tmp_path):
    a, b, c = (tmp_path / name for name in "abc")
    for path, content in ((a, b"one"), (b, b"two"), (c, b"one")):
        path.write_bytes(content)
    assert io.hash_files([a]) == hashlib.sha256(b"one").hexdigest()
    assert io.hash_files([a, b]) == io.hash_files([b, c]) != io.hash_files([a, c])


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


def assert_impersonal(sidecar):
    text = sidecar.read_text()
    assert json.loads(text)["input_sha256"]
    words = ("Doe", "1.2.826", "/", "\\", Path.cwd().name, f'"{getpass.getuser()}"', f'"{socket.gethostname()}"')
    assert [word for word in words if word in text] == []
    assert not re.search(r"\b4711\b", text)  # the patient's ID, whose digits a hash may hold by chance


@pytest.mark.parametrize("name", ["Doe_out", "Doe_out.nii.gz", "Doe_out.hdr", "Doe_out.nhdr", "Doe_out.mha"])
def test_record_is_embedded_and_holds_nothing_personal(eda, name):
    write_dicom_series(Path("Doe_in"), phantoms.pelvis_with_screws()[1] + 1024)
    assert eda("mar", Path("Doe_in").absolute(), "-o", name).status == 0
    output, sidecar = Path(name), Path(f"{name}.eda.json")
    assert_impersonal(sidecar)
    beside = json.loads(sidecar.read_text())
    sidecar.unlink()
    embedded = io.find_record(only_source(output))
    assert embedded == {key: value for key, value in beside.items() if key != "output_files_sha256"}
    assert io.voxels_match(load(output), embedded)


@pytest.mark.parametrize(
    "call",
    [
        "bfc Doe_mr.nii --mask Doe_body.nii -o Doe_out.nii --field Doe_side.nii",
        "mar Doe_ct.nii --metal-mask Doe_metal.nii -o Doe_out.nii --save-mask Doe_side.nii",
        "shadow Doe.png --mask Doe_shadow.png -o Doe_out.png --save-mask Doe_side.png",
    ],
    ids=lambda call: call.split()[0],
)
def test_no_path_on_the_command_line_reaches_a_record(eda, call):
    (mr, _, body), (ct, _, metal) = phantoms.biased_head(), phantoms.pelvis_with_screws()
    for name, voxels in {"mr": mr, "body": body, "ct": ct, "metal": metal}.items():
        phantoms.save(Path(f"Doe_{name}.nii"), voxels)
    photo, _, shadow = phantoms.shadowed_paving()
    Image.fromarray(photo).save("Doe.png")
    Image.fromarray(shadow).save("Doe_shadow.png")
    shutil.copytree(catalog.BUNDLED / call.split()[0], "Doe_model")
    assert eda(*call.split(), "--model", "Doe_model", "--steps", 1).status == 0
    sidecars = list(Path().glob("*.eda.json"))
    assert len(sidecars) == 2
    for sidecar in sidecars:
        assert_impersonal(sidecar)


@pytest.mark.parametrize("suffix", [".nii", ".nrrd", ".mha"])
def test_a_second_pass_replaces_the_embedded_record(tmp_path, suffix):
    first = save(load(write_nifti(tmp_path / "in.nii", ramp())), tmp_path / f"first{suffix}")
    second = save(load(first), tmp_path / f"second{suffix}")
    assert second.read_bytes().count(b"eda-provenance") == 1


def test_a_shadow_record_names_the_judge_and_no_batch_resumes_across_judges(eda, monkeypatch):
    Image.fromarray(phantoms.shadowed_paving()[0]).save("in.png")
    assert eda("shadow", "in.png", "-o", "out.png").status == 0
    judge = catalog.read_config("shadow", catalog.BUNDLED / "shadow/judge")
    assert io.existing_record(Path("out.png"))["model"]["judge"] == {"name": judge.name, "sha256": judge.sha256}
    assert eda("shadow", "in.png", "-o", "out.png").status == 0

    monkeypatch.setattr(catalog, "BUNDLED", Path(shutil.copytree(catalog.BUNDLED / "shadow", "upgraded/shadow")).parent)
    Path("upgraded/shadow/judge/config.json").write_text(replace(judge, sha256="0" * 64).to_json())
    assert "made with a different model" in eda("shadow", "in.png", "-o", "out.png").err
