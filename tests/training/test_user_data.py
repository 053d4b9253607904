import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from eda_cli import EdaError
from eda_cli.tasks import TASKS
from eda_cli.tasks.mar.training import given_slice
from eda_cli.training import loop
from eda_cli.training.data import load_items
from eda_cli.training.objective import Item
from tests.builders import ramp, write_dicom_series
from tests.phantoms import save
from tests.processes import EDA
from tests.training.test_training import tiny

RAMP = np.arange(64.0).reshape(4, 4, 4)


def items_in(folder, table=None, task="bfc"):
    return load_items(folder, TASKS[task].objective(tiny(task)), None, table)


@pytest.fixture
def table(tmp_path):
    for name in ("a", "b_input", "b_truth"):
        save(tmp_path / f"data/{name}.nii", RAMP)
    return tmp_path / "subjects.csv"


def test_a_subjects_table_as_excel_saves_it(table):
    table.write_bytes(
        b"\xef\xbb\xbfFile, Subject,\r\ndata/a.nii, p1 ,\r\ndata/b_input.nii,p1,\r\nother/c.nii,p2,\r\n,,\r\n"
    )
    assert [item.subject for item in items_in(table.parent / "data", table)] == ["p1", "p1"]


@pytest.mark.parametrize(
    "text", ["file;patient\ndata/a.nii;p1\ndata\\b_input.nii;p1", "file,subject\ndata,p1\nother/c.nii,"]
)
def test_every_row_of_a_subjects_table_applies(table, text):
    table.write_text(text)
    assert [item.subject for item in items_in(table.parent / "data", table)] == ["p1", "p1"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("file,subject\nother/c.nii,p1", "no row of"),
        ("file,subject\na.nii,p1", "a.nii, which does not exist"),
        ("file,subject\ndata/a.nii,p1\ndata/typo.nii,p1", "typo.nii, which does not exist"),
        ("file,subject\ndata/a.nii,p1\ndata/b_input.nii,", "line 3: it has no subject"),
        ("file,subject\ndata/b_truth.nii,p1\ndata/b_input.nii,p2", "the subjects p1 and p2"),
        ("file,subject", "no rows"),
    ],
)
def test_a_subjects_table_that_does_not_apply_is_refused(table, text, cause):
    table.write_text(text)
    with pytest.raises(EdaError, match=cause):
        items_in(table.parent / "data", table)


def test_a_pair_is_matched_in_world_space(tmp_path):
    flipped = np.diag([-3.0, 3, 3, 1])
    flipped[0, 3] = 9
    save(tmp_path / "a_truth.nii", RAMP)
    save(tmp_path / "a_input.nii", RAMP[::-1], flipped)
    (item,) = items_in(tmp_path)
    assert torch.equal(item.clean, item.degraded)
    save(tmp_path / "a_input.nii", RAMP, np.eye(4))
    with pytest.raises(EdaError, match="its _input is on another grid"):
        items_in(tmp_path)
    save(tmp_path / "a_input.nii", 0 * RAMP)
    with pytest.raises(EdaError, match="constant"):
        items_in(tmp_path)


@pytest.mark.parametrize("shape", [(200, 200), (40, 200)])
def test_a_large_ct_pair_keeps_its_metal(shape):
    clean, mask = torch.zeros(1, *shape), torch.zeros(1, *shape, dtype=torch.bool)
    mask[0, -9:-6, -9:-6] = True
    _, degraded, metal, _ = given_slice(np.random.default_rng(0), Item("a", "a", clean, 3000.0 * mask, mask), 64)
    assert metal.shape == (64, 64)
    assert degraded[metal > 0].tolist() == [3000] * 9


@pytest.mark.parametrize(
    ("task", "text", "cause"),
    [
        ("shadow", "[examples]\nmask_share = 45", "from 0 to 1"),
        ("bfc", "[examples]\nflatten_scans = 'no'", "true or false"),
        ("mar", "[examples]\ncrops_per_slice = 0", "above 0"),
        ("mar", "[examples]\ncrop = 600", "crop must be"),
        ("mar", "[training]\nvalidation_examples = 1\n[examples]\nsize = 64\ncrop = 35", "cannot run"),
        ("mar", "[training]\nown_states = 0.5", "at most 1"),
        ("mar", "[training]\nlearning_rate = inf", "finite"),
        ("mar", "sampler_steps = 2.0", "whole number"),
        ("mar", "network = 3", "a table"),
    ],
)
def test_a_wrong_recipe_leaves_no_folder(eda, data, task, text, cause):
    Path("r.toml").write_text(text)
    result = eda("train", task, data / task, "-o", "model", "--recipe", "r.toml")
    assert (result.status, result.err.count("\n"), Path("model").exists()) == (2, 1, False)
    assert cause in result.err


@pytest.mark.parametrize(
    ("stop", "status", "remedy"), [(KeyboardInterrupt, 130, "resumes"), (torch.OutOfMemoryError, 2, "lower batch")]
)
def test_a_stop_says_what_to_do(eda, data, monkeypatch, stop, status, remedy):
    def fail(*_):
        raise stop

    monkeypatch.setattr(loop.Trainer, "_step", fail)
    Path("r.toml").write_text(tiny("shadow").to_toml())
    result = eda("train", "shadow", data / "shadow", "-o", "model", "--recipe", "r.toml")
    assert (result.status, remedy in result.err) == (status, True)


def test_simulate_refuses_images_whose_cases_would_share_names(eda):
    Path("photos").mkdir()
    for name in ("a.png", "a.jpg"):
        Image.new("RGB", (40, 40), "grey").save(f"photos/{name}")
    result = eda("simulate", "shadow", "photos", "-o", "cases", "--overwrite")
    assert (result.status, "rename one" in result.err, Path("cases").exists()) == (2, True, False)


def test_dicom_folders_pair_up_by_their_names(tmp_path):
    for role in ("input", "truth"):
        write_dicom_series(tmp_path / f"p1__left_{role}", ramp(), "MR")
    (item,) = items_in(tmp_path)
    assert (item.subject, item.degraded is not None) == ("p1", True)


def test_a_photo_mask_of_other_proportions_is_named(tmp_path):
    for role, size in (("input", (60, 40)), ("truth", (60, 40)), ("mask", (40, 60))):
        Image.new("L", size, 200).save(tmp_path / f"a_{role}.png")
    with pytest.raises(EdaError, match=r"a: .*mask"):
        items_in(tmp_path, task="shadow")


def test_ct_is_no_data_for_bfc(eda, data):
    for command in ("simulate", "train"):
        result = eda(command, "bfc", data / "mar", "-o", "out")
        assert (result.status, "looks like CT" in result.err) == (2, True)


def test_a_scheduler_ends_a_run_with_workers_quietly(data, tmp_path):
    recipe = tmp_path / "r.toml"
    recipe.write_text(tiny("shadow", steps=10**6, validate_every=1, validation_examples=1).to_toml())
    call = [EDA, "train", "shadow", data / "shadow", "-o", tmp_path / "model", "--recipe", recipe, "--workers", "1"]
    with subprocess.Popen(call, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
        next(line for line in process.stderr if line.startswith("step 2 "))
        os.killpg(process.pid, signal.SIGTERM)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 128 + signal.SIGTERM


@pytest.mark.parametrize(
    ("patients", "together"),
    [
        ({"a": "P1", "b": "P2", "c": "P1"}, [0, 1, 0]),
        ({"a/1": "P1", "a/2": "P2", "b": "P2", "c": "P3"}, [0, 0, 0, 3]),
        ({"site/a": "P1", "site/b": "P2", "site/c": "P1"}, [0, 1, 0]),
    ],
)
def test_a_dicom_patient_is_one_subject_wherever_the_series_lie(tmp_path, patients, together):
    for number, (folder, patient) in enumerate(patients.items()):
        write_dicom_series(tmp_path / folder, ramp(), "MR", PatientID=patient, SeriesInstanceUID=f"1.2.{number + 1}")
    subjects = [item.subject for item in sorted(items_in(tmp_path), key=lambda item: item.name)]
    assert [subjects.index(subject) for subject in subjects] == together
