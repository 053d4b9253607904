import gzip
import json
import pickle
import subprocess
import sys

import pytest

from eda_cli import io
from eda_cli.errors import EdaError
from eda_cli.image import Image
from tests.builders import load, only_source, ramp, save, write_dicom_series, write_nifti


def test_a_tree_gives_each_image_once_in_order(tmp_path):
    for name in ("b/pair.hdr", "a/scan.NII.GZ", ".hidden/x.nii", "a/._scan.nii", "__MACOSX/y.nii"):
        write_nifti(tmp_path / name, ramp())
    write_dicom_series(tmp_path / "c", ramp(), name="{}.img")
    (tmp_path / "a" / "notes.txt").write_text("not an image")
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    save(Image(ramp()), tmp_path / "d.mhd")
    sources = io.find_sources(tmp_path)
    assert [(source.format, len(source.files), source.is_output) for source in sources] == [
        ("nifti", 1, False),
        ("nifti", 2, False),
        ("dicom", 4, False),
        ("metaimage", 2, True),
    ]
    copies = pickle.loads(pickle.dumps(sources))
    assert set(copies) == set(sources)
    assert all(io.read_image(source).voxels.shape == (6, 5, 4) for source in copies)


def test_either_name_of_a_pair_works_and_a_lost_half_is_a_problem(tmp_path):
    write_nifti(tmp_path / "pair.hdr", ramp())
    assert only_source(tmp_path / "pair.img").files == only_source(tmp_path / "pair.hdr").files
    (tmp_path / "pair.img").unlink()
    assert "pair.img is missing" in only_source(tmp_path).problem


def test_a_dangling_link_is_a_problem(tmp_path):
    (tmp_path / "annexed.nii.gz").symlink_to(tmp_path / "gone")
    assert "missing" in only_source(tmp_path).problem


def test_a_missing_path_or_a_named_non_image_is_an_error(tmp_path):
    (tmp_path / "notes.txt").write_text("text")
    for name, message in (("absent.nii", "does not exist"), ("notes.txt", "no image")):
        with pytest.raises(EdaError, match=message):
            io.find_sources(tmp_path / name)


@pytest.mark.parametrize(
    ("stem", "sidecar", "modality", "reason"),
    [
        ("sub-1_T1w", None, "MR", None),
        ("sub-1_ct", None, "CT", None),
        ("mr_registered_to_ct", None, None, None),
        ("brain_epi", None, None, None),
        ("sub-1_part-phase_bold", None, "MR", "phase"),
        ("sub-1_desc-brain_mask", None, None, "mask"),
        ("sub-1_T1map", None, None, "quantitative"),
        ("dwi_ADC", None, None, "quantitative"),
        ("sub-1_dir-AP_epi", None, None, "field map"),
        ("sub-1_pet", None, "PT", "neither MR nor CT"),
        ("scan", {"Modality": "CT "}, "CT", None),
        ("dce", {"ImageType": ["DERIVED", "PRIMARY", "DCE", "SER"]}, None, "quantitative"),
        ("dce", {"ImageType": "DERIVED\\PRIMARY\\DCE\\PE1"}, None, "quantitative"),
        ("dce", {"ImageType": ["DERIVED", "PRIMARY", "DCE"]}, None, None),
        ("scan", {"Modality": "MR", "ImageType": ["ORIGINAL", "PRIMARY", "P"]}, "MR", "phase"),
    ],
)
def test_names_and_sidecars_tell_what_a_volume_is(tmp_path, stem, sidecar, modality, reason):
    if sidecar:
        (tmp_path / f"{stem}.json").write_text(json.dumps(sidecar))
    source = only_source(write_nifti(tmp_path / f"{stem}.nii.gz", ramp()))
    assert source.modality == modality
    assert reason in source.unsuitable if reason else source.unsuitable is None


def test_only_an_image_extension_makes_a_file(tmp_path):
    names = ("a.nii.gz", "a.JPG", "a.dcm", "results", "1.2.840.5")
    assert [io.format_of(tmp_path / name) for name in names] == ["nifti", "jpeg", "dicom", None, None]


@pytest.mark.parametrize("name", ["scan.nii", "scan.mgz"])
def test_dicom_is_read_after_nibabel_beside_a_folder_named_dl(tmp_path, name):
    write_dicom_series(tmp_path / "series", ramp())
    save(load(tmp_path / "series"), tmp_path / name)
    (tmp_path / "dl").mkdir()
    script = """import pathlib, sys, eda_cli.io as io
print([io.read_image(io.find_sources(pathlib.Path(name))[0]).voxels.shape for name in sys.argv[1:]])
import dl"""
    printed = subprocess.check_output([sys.executable, "-c", script, name, "series"], cwd=tmp_path, text=True)
    assert printed == "[(6, 5, 4), (6, 5, 4)]\n"


def test_a_scan_with_a_broken_sidecar_still_owns_its_data_file(tmp_path):
    save(Image(ramp()), tmp_path / "a.mhd")
    (tmp_path / "a.json").write_text("{")
    found = io.survey(tmp_path)
    assert (len(found.sources[0].files), found.foreign) == (2, [])
    assert "a.json is not valid" in found.sources[0].problem


def test_a_scan_that_was_compressed_twice_is_not_called_damaged(tmp_path):
    path = write_nifti(tmp_path / "a.nii.gz", ramp())
    path.write_bytes(gzip.compress(path.read_bytes()))
    assert "unpack it" in only_source(path).problem
