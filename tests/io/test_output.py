"""Atomic writes, overwriting and resuming."""

import os
import shutil
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np
import pytest

from eda_cli import io
from eda_cli.errors import EdaError
from tests.builders import load, only_source, ramp, save, write_dicom_series, write_nifti


@pytest.fixture
def scan(tmp_path):
    write_dicom_series(tmp_path / "in", ramp((6, 5, 3)))
    return load(tmp_path / "in")


def snapshots_of_a_write(monkeypatch, root, write):
    """Copies of `root` before each step that changes a name: the states in which a SIGKILL can leave it."""
    numbers, copies = count(), []

    def observed(function):
        def step(*arguments, **options):
            copies.append(shutil.copytree(root, root.with_name(f"killed-{next(numbers)}")))
            return function(*arguments, **options)

        return step

    with monkeypatch.context() as patch:
        for name in ("rename", "replace", "unlink"):
            patch.setattr(os, name, observed(getattr(os, name)))
        write()
    return copies


@pytest.mark.parametrize("name", ["out.nii.gz", "out.hdr", "out.mhd", "new", "empty", "shared"])
@pytest.mark.parametrize("is_replacing", [False, True])
def test_a_kill_at_any_step_leaves_a_job_that_a_plain_rerun_finishes(tmp_path, monkeypatch, scan, name, is_replacing):
    root = tmp_path / "root"
    for folder in ("empty", "shared"):
        (root / folder).mkdir(parents=True)
    (root / "shared" / "notes.txt").write_text("mine")
    old = replace(scan, voxels=scan.voxels + 1)
    if is_replacing:
        save(old, root / name)
    states = snapshots_of_a_write(monkeypatch, root, lambda: save(scan, root / name, overwrite=is_replacing))
    assert len(states) >= 2
    for state in states:
        output = state / name
        if name in ("new", "empty"):
            assert len(list(output.glob("*"))) in (0, 3)
        if io.existing_record(output) is None:
            assert not io.is_occupied(output, scan.header.source)
            save(scan, output)
            assert not list(state.glob(".*"))
            assert np.array_equal(load(output).voxels, scan.voxels)
        else:
            assert any(np.array_equal(load(output).voxels, whole.voxels) for whole in (scan, old))
        assert (state / "shared" / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("name", ["out.nii", "out.nrrd", "out"])
def test_a_full_disk_is_one_line_and_keeps_the_old_output(tmp_path, scan, name):
    output = save(scan, tmp_path / name)
    before = sorted(tmp_path.rglob("*")), io.existing_record(output)
    script = """import resource, sys; from pathlib import Path; from eda_cli import io, errors
image = io.read_image(io.find_sources(Path(sys.argv[1]))[0])
resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))
try: io.write_image(image, Path(sys.argv[2]), record={}, description="EDA", overwrite=True)
except errors.EdaError as error: print(error)"""
    run = subprocess.run([sys.executable, "-Bc", script, tmp_path / "in", output], capture_output=True, text=True)
    assert ("free some space" in run.stdout, run.stderr) == (True, "")
    assert (sorted(tmp_path.rglob("*")), io.existing_record(output)) == before


@pytest.mark.parametrize("name", ["out.nii", "out.hdr", "out"])
def test_a_finished_or_edited_output_needs_overwrite(tmp_path, scan, name):
    output = save(scan, tmp_path / "deep" / name)
    assert io.existing_record(output)["task"] == "test"
    for _ in ("finished", "edited"):
        assert io.is_occupied(output, scan.header.source)
        with pytest.raises(EdaError, match="--overwrite"):
            save(scan, output)
        file = only_source(output).files[-1]
        file.write_bytes(file.read_bytes()[:-1] + b"\7")
        assert io.existing_record(output) is None
    assert io.existing_record(save(scan, output, overwrite=True))


def test_overwriting_a_folder_replaces_only_edas_own_files(tmp_path, scan):
    theirs = write_dicom_series(tmp_path / "out", ramp(), SeriesNumber=9)
    contents = [file.read_bytes() for file in theirs]
    save(scan, tmp_path / "out")
    write_dicom_series(tmp_path / "short", ramp((6, 5, 2)))
    save(load(tmp_path / "short"), tmp_path / "out", overwrite=True)
    assert [(len(source.files), source.is_output) for source in io.find_sources(tmp_path / "out")] == [
        (4, False),
        (2, True),
    ]
    assert [file.read_bytes() for file in theirs] == contents
    (tmp_path / "out" / "eda-00001.dcm").write_text("someone else's")
    with pytest.raises(EdaError, match="not on record"):
        save(scan, tmp_path / "out", overwrite=True)


def test_the_current_folder_can_take_a_series(tmp_path, monkeypatch, scan):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    assert io.existing_record(save(scan, Path()))
    assert len(list(Path().iterdir())) == 3


def test_an_input_is_never_overwritten(tmp_path):
    image = load(write_nifti(tmp_path / "pair.hdr", ramp()))
    (tmp_path / "link").symlink_to(tmp_path)
    for name in ("pair.hdr", "pair.img", "link/pair.img"):
        with pytest.raises(EdaError, match="overwrite the input"):
            save(image, tmp_path / name, overwrite=True)


def test_compressed_output_depends_on_neither_name_nor_time(tmp_path, scan):
    for name in ("a.nii.gz", "b.nii.gz"):
        io.write_image(scan, tmp_path / name, record={}, description="", overwrite=False)
    assert (tmp_path / "a.nii.gz").read_bytes() == (tmp_path / "b.nii.gz").read_bytes()


@pytest.mark.parametrize(
    ("source", "name", "dtype", "message"),
    [
        ("scan.nii", "out", None, "needs a DICOM input"),
        ("scan.nii", "out.png", None, "one slice"),
        ("scan.nii", "out.mgz", "float64", "cannot store float64"),
        ("scan.nii", "scan.nii/out.nii", None, "not a writable folder"),
        ("uneven", "out.nii", None, "uneven"),
        ("uneven", "out.dcm", None, "give a folder"),
        ("uneven", "out", "float32", "cannot store float32"),
        ("uneven", "notes", None, "is a file"),
    ],
)
def test_impossible_outputs_are_refused_early(tmp_path, source, name, dtype, message):
    write_nifti(tmp_path / "scan.nii", ramp())
    write_dicom_series(tmp_path / "uneven", ramp(), distances=[0, 2, 5, 9])
    (tmp_path / "notes").touch()
    with pytest.raises(EdaError, match=message):
        io.check_writable(only_source(tmp_path / source), tmp_path / name, dtype)


@pytest.mark.parametrize(("first", "second"), [("f.mhd", "f.nhdr"), ("f.nhdr", "f.mhd")])
def test_the_voxels_of_another_header_are_never_overwritten(tmp_path, scan, first, second):
    save(scan, tmp_path / first)
    with pytest.raises(EdaError, match=f"f.raw, the voxels of .*{first}"):
        save(replace(scan, voxels=scan.voxels + 1), tmp_path / second, overwrite=True)
    assert np.array_equal(load(tmp_path / first).voxels, scan.voxels)
    (tmp_path / first).unlink()
    assert load(save(scan, tmp_path / second, overwrite=True)).voxels.shape == scan.voxels.shape


def access_of(path):
    status = path.stat()
    return status.st_uid, status.st_gid, status.st_mode, {name: os.getxattr(path, name) for name in os.listxattr(path)}


def restrict(path, mode):
    if os.geteuid() == 0:
        os.chown(path, 65534, 4242)
    with suppress(OSError):  # not every file system has them
        os.setxattr(path, "user.rule", b"1")
    path.chmod(mode)
    return access_of(path)


@pytest.mark.skipif(not hasattr(os, "listxattr"), reason="needs extended attributes")
@pytest.mark.parametrize("name", ["out", "out.nii", "out.mhd"])
def test_what_is_replaced_keeps_its_owner_mode_and_attributes(tmp_path, scan, name):
    save(scan, tmp_path / "results" / name)
    io.replace_file(tmp_path / "results" / "report.html", b"old")
    before = {path: restrict(path, 0o2770 if path.is_dir() else 0o640) for path in (tmp_path / "results").rglob("*")}
    save(scan, tmp_path / "results" / name, overwrite=True)
    io.replace_file(tmp_path / "results" / "report.html", b"new")
    assert {path: access_of(path) for path in (tmp_path / "results").rglob("*")} == before


@pytest.mark.skipif(not hasattr(os, "listxattr"), reason="needs extended attributes")
def test_slices_get_the_group_that_their_folder_hands_down(tmp_path, scan):
    (tmp_path / "out").mkdir()
    group = restrict(tmp_path / "out", 0o2770)[1]
    assert {file.stat().st_gid for file in save(scan, tmp_path / "out").iterdir()} == {group}


def test_a_folder_whose_rules_cannot_be_copied_stays_in_place_as_on_windows(tmp_path, monkeypatch, scan):
    monkeypatch.setattr(type(tmp_path), "is_mount", None)  # which Windows lacks before Python 3.12
    for name in ("listxattr", "chown"):
        monkeypatch.delattr(os, name, raising=False)
    (tmp_path / "out").mkdir()
    inode = (tmp_path / "out").stat().st_ino
    assert io.existing_record(save(scan, tmp_path / "out"))
    assert (tmp_path / "out").stat().st_ino == inode
