"""Each file of an input folder is restored, named, or counted."""

import gzip
import json
import zipfile
from pathlib import Path

import numpy as np
import PIL.Image
import pytest

from eda_cli.io import discovery
from tests import phantoms
from tests.builders import write_dicom_series

QUICK = ("--steps", 1)


def head(path):
    return phantoms.save(Path(path), phantoms.biased_head()[0])


def statuses(run):
    return {Path(line["input"]).name: line["status"] for line in run.lines()}


def test_every_file_is_named_or_counted(eda):
    scan = head("in/a.nii")
    foreign = ["b.PAR", "b.REC", "c.mnc", "d+orig.BRIK", "e.mif", "f.dcm.gz", "g.tar.gz", "h.nii.gz.part", "i.heic"]
    for name in [*foreign, "notes.txt", "a.bval", "table.tsv.gz", ".DS_Store"]:
        Path("in", name).write_bytes(b"some bytes")
    Path("in/backup").write_bytes(scan.read_bytes())
    with zipfile.ZipFile("in/download", "w") as archive:
        archive.write(scan)
    run = eda("bfc", "in", "-o", "out", "--dry-run", "--json")
    assert statuses(run) == {"a.nii": "planned"} | dict.fromkeys([*foreign, "backup", "download"], "skipped")
    assert "ignored: 3 no image (in/a.bval, in/notes.txt, in/table.tsv.gz); 1 hidden (in/.DS_Store)" in run.err
    assert run.status == 0
    assert "PAR/REC" in eda("bfc", "in/b.PAR", "-o", "out").err


def test_an_earlier_output_is_named_unless_it_is_this_calls_own(eda):
    head("in/a.nii")
    assert eda("bfc", "in", "-o", "in/first", *QUICK).status == 0
    assert [line["status"] for line in eda("bfc", "in", "-o", "in/first", "--json", *QUICK).lines()] == ["skipped"]
    assert "1 written by eda (in/first/a.nii)" in eda("bfc", "in", "-o", "second", "--dry-run").err


def test_a_file_that_cannot_be_opened_fails_the_batch(eda, monkeypatch):
    head("in/a.nii")
    Path("in/IM0001").touch()
    content_of = discovery.content_of

    def denied(path):  # a test that runs as root could open any real file
        if path.name == "IM0001":
            raise PermissionError(13, "Permission denied", str(path))
        return content_of(path)

    monkeypatch.setattr(discovery, "content_of", denied)
    run = eda("bfc", "in", "-o", "out", "--dry-run", "--json")
    assert (run.status, statuses(run)) == (1, {"a.nii": "planned", "IM0001": "failed"})


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.json", b'{"Modality": "PT", "InstitutionName": "Universit\xe4t"}', "a.json is not valid"),
        ("a.nii", b"version https://git-lfs.github.com/spec/v1", "Git LFS"),
        ("a.nii", gzip.compress(bytes(128) + b"DICM"), "compressed dicom"),
    ],
)
def test_a_scan_fails_with_its_real_cause(eda, name, content, cause):
    head("in/a.nii"), head("in/b.nii")
    Path("in", name).write_bytes(content)
    run = eda("bfc", "in", "-o", "out", "--dry-run", "--force")
    assert (run.status, cause in run.err) == (1, True)


def test_a_ct_that_is_not_in_hu_fails_the_batch_but_an_mri_is_skipped(eda):
    stored = (phantoms.pelvis_with_screws()[1] + 1024).clip(0)
    write_dicom_series(Path("in/good"), stored)
    write_dicom_series(Path("in/bad"), stored // 4, RescaleSlope=None, RescaleIntercept=None)
    phantoms.save(Path("in/unsigned.nii"), stored), head("in/mri.nii")
    run = eda("mar", "in", "-o", "out", "--json", *QUICK)
    assert statuses(run) == {"good": "done", "bad": "failed", "unsigned.nii": "failed", "mri.nii": "skipped"}
    assert run.status == 1


@pytest.mark.parametrize("guess", ["name", "sidecar", "dicom", "values"])
def test_force_overrides_each_guess_and_each_refusal_names_it(eda, guess):
    voxels = phantoms.biased_head()[0]
    source = Path({"name": "sub-1_dir-PA_epi.nii", "dicom": "series"}.get(guess, "a.nii"))
    if guess == "dicom":
        write_dicom_series(source, voxels[..., 25:30].astype("int16"), "MR", ImageType=["DERIVED", "PRIMARY", "ADC"])
    else:
        phantoms.save(source, voxels - voxels.mean() * (guess == "values") * 2)
    if guess == "sidecar":
        Path("a.json").write_text(json.dumps({"Modality": "CT"}))
    refused = eda("bfc", source, "-o", "out.nii", *QUICK)
    assert (refused.status, "--force" in refused.err) == (2, True)
    assert eda("bfc", source, "-o", "out.nii", "--force", *QUICK).status == 0


def test_force_does_not_make_an_output_stale(eda):
    assert eda("bfc", head("a.nii"), "-o", "out.nii", *QUICK).status == 0
    assert "up to date" in eda("bfc", "a.nii", "-o", "out.nii", "--force", *QUICK).err


@pytest.mark.parametrize("name", ["x.mif", "x.avif", "x.nii.bz2", "x.pdf"])
def test_a_file_that_eda_cannot_write_does_not_become_a_folder(eda, name):
    head("a.nii")
    for arguments in (("-o", name), ("-o", "out", "--field", name)):
        run = eda("bfc", "a.nii", *arguments)
        assert (run.status, "writes no such file" in run.err, Path(name).exists()) == (2, True, False)


def test_photos_in_other_formats_are_restored(eda):
    Path("in").mkdir()
    for name in ("a.webp", "b.bmp", "c.gif"):
        PIL.Image.fromarray(np.ascontiguousarray(phantoms.shadowed_paving()[0][:64, :64])).save(f"in/{name}")
    assert eda("shadow", "in", "-o", "out", *QUICK).status == 0
    assert sorted(path.name for path in Path("out").glob("*[!n]")) == ["a.webp", "b.bmp", "c.gif.png"]


def test_a_folder_that_is_named_like_an_archive_is_mirrored(eda):
    for name in ("a.zip", "b"):
        write_dicom_series(Path("in", name), phantoms.biased_head()[0][..., 25:30].astype("int16"), "MR")
    assert statuses(eda("bfc", "in", "-o", "out", "--dry-run", "--json")) == {"a.zip": "planned", "b": "planned"}
