import json
import os
import signal
import subprocess
import threading
from pathlib import Path

import numpy as np
import pytest
import torch

import eda_cli
from eda_cli.batch import local
from eda_cli.jobs.computing import Computed
from tests import builders
from tests.phantoms import biased_head, load, pelvis_with_screws, save
from tests.processes import EDA

SCAN = biased_head()[0]
STORED = SCAN[..., 24:30].astype(np.uint16)
QUICK = ("--steps", 1)


def statuses(result):
    return {line["input"]: line["status"] for line in result.lines()}


def planned(result):
    return sorted(line["output"] for line in result.lines() if line["status"] == "planned")


def test_a_tree_is_mirrored_and_one_bad_file_stops_nothing(eda):
    save(Path("in/a/scan.nii.gz"), SCAN)
    save(Path("in/b/scan.nii.gz"), biased_head(1)[0])
    save(Path("in/b/scan_mask.nii.gz"), SCAN > 100)
    save(Path("in/ct.nii"), pelvis_with_screws()[0])
    Path("in/bad.nii").write_bytes(b"x" * 999)
    call = ("bfc", "in", "-o", "in/out", "--field", "fields", "--json", *QUICK)
    expected = {"in/bad.nii": "failed", "in/ct.nii": "skipped", "in/b/scan_mask.nii.gz": "skipped"}
    first = eda(*call)
    assert (first.status, statuses(first)) == (1, expected | {"in/a/scan.nii.gz": "done", "in/b/scan.nii.gz": "done"})
    assert Path("fields/b/scan_field.nii.gz").exists()
    assert eda("bfc", "in/b/scan.nii.gz", "-o", "alone.nii", *QUICK).status == 0
    assert np.array_equal(load("alone.nii"), load("in/out/b/scan.nii.gz"))

    Path("in/bad.nii").unlink()
    Path("in/out/a/scan.nii.gz").unlink()
    again = eda(*call)
    assert (again.status, statuses(again)["in/a/scan.nii.gz"], statuses(again)["in/b/scan.nii.gz"]) == (
        0,
        "done",
        "skipped",
    )
    assert not any(
        name.startswith("in/out") for name in statuses(eda("bfc", "in", "-o", "other", "--json", "--dry-run"))
    )


def test_dry_run_writes_nothing(eda):
    inputs = [save(Path(f"in/{subject}/t1.nii"), SCAN) for subject in "ab"]
    assert planned(eda("bfc", *inputs, "-o", "out", "--dry-run", "--json")) == ["out/a/t1.nii", "out/b/t1.nii"]
    assert "in/a/t1.nii -> out/a/t1.nii" in eda("bfc", *inputs, "-o", "out", "--dry-run").out
    assert not Path("out").exists()


def test_clashes_are_refused_before_any_work(eda):
    first, second = save(Path("in/a.nii"), SCAN), save(Path("in/b.nii"), SCAN)
    Path("jobs.csv").write_text("input,output\nin/a.nii,out/x.nii\nin/b.nii,out/../out/x.nii\n")
    calls = (
        ["--jobs-file", "jobs.csv"],
        [first, second, "-o", "out/x.nii"],
        ["in", "-o", "in"],
        ["in", first, "-o", "out"],
    )
    assert [eda("bfc", *call).status for call in calls] == [2] * 4
    assert sorted(path.name for path in Path().rglob("*")) == ["a.nii", "b.nii", "in", "jobs.csv"]


def test_a_missing_input_among_several_fails_alone(eda):
    result = eda("bfc", "absent.nii", save(Path("a.nii"), SCAN), "-o", "out", "--json", "--quiet", *QUICK)
    assert (result.status, statuses(result)) == (1, {"absent.nii": "failed", "a.nii": "done"})
    assert result.err.count("\n") == 1


def test_dicom_series_are_chosen_by_kind_and_by_number(eda):
    builders.write_dicom_series(Path("study/t1"), STORED, "MR", SeriesNumber=2)
    builders.write_dicom_series(Path("study/mixed"), STORED, "MR", SeriesNumber=3, name="m{}")
    builders.write_dicom_series(
        Path("study/mixed"), STORED, "MR", SeriesNumber=4, ImageType=["ORIGINAL", "PRIMARY", "P"]
    )
    builders.write_dicom_series(Path("study/ct"), STORED, "CT", SeriesNumber=5)
    result = eda("bfc", "study", "-o", "out", "--json", *QUICK)
    assert result.status == 0
    assert "phase image" in result.err
    assert "modality is CT" in result.err
    assert [len(list(Path("out").glob(pattern))) for pattern in ("t1/*.dcm", "mixed/series-003-*/*.dcm")] == [6, 6]
    assert "--series" in eda("bfc", "study", "-o", "one.nii").err
    assert eda("bfc", "study", "-o", "one", "--series", 3, *QUICK).status == 0
    assert len(list(Path("one").glob("*.dcm"))) == 6
    assert [eda("bfc", "study", "-o", "none", "--series", number).status for number in (4, 9)] == [2, 2]


def test_bids_gives_a_derivatives_folder(eda):
    for name in (
        "anat/sub-1_T1w",
        "anat/sub-1_T1map",
        "fmap/sub-1_magnitude1",
        "dwi/sub-1_dwi",
        "anat/sub-1_part-phase_T2w",
    ):
        save(Path(f"bids/sub-1/{name}.nii.gz"), SCAN)
    for echo, decay in ((1, 1), (2, np.linspace(0.3, 0.9, 56))):
        save(Path(f"bids/sub-1/anat/sub-1_echo-{echo}_MEGRE.nii"), (SCAN * decay).astype(np.float32))
    save(Path("bids/derivatives/other/sub-1/anat/sub-1_T1w.nii.gz"), SCAN)
    texts = {
        "dataset_description.json": '{"Name": "x"}',
        "T1w.json": '{"EchoTime": 1, "FlipAngle": 8}',
        "dwi.bval": "0",
    }
    for name, text in (texts | {"sub-1/anat/sub-1_T1w.json": '{"FlipAngle": 9}'}).items():
        Path("bids", name).write_text(text)
    out = Path("bids/derivatives/eda")
    assert eda("bfc", "bids", "-o", out, *QUICK).status == 0
    assert len([*out.rglob("*.nii"), *out.rglob("*.nii.gz")]) == 4
    assert json.loads((out / "dataset_description.json").read_text())["GeneratedBy"][0]["Name"] == "eda"
    sidecar = json.loads((out / "sub-1/anat/sub-1_desc-biascorr_T1w.json").read_text())
    assert sidecar == {"SkullStripped": False, "EchoTime": 1, "FlipAngle": 9}
    assert (out / "sub-1/dwi/sub-1_desc-biascorr_dwi.bval").read_text() == "0"
    first, second = (load(out / f"sub-1/anat/sub-1_echo-{echo}_desc-biascorr_MEGRE.nii") for echo in (1, 2))
    np.testing.assert_allclose(second, first * np.linspace(0.3, 0.9, 56), rtol=1e-5)
    assert set(statuses(eda("bfc", "bids/sub-1", "-o", out, "--json", *QUICK)).values()) == {"skipped"}
    assert "raw BIDS dataset" in eda("bfc", "bids", "-o", "bids").err


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_loses_nothing_and_resumes(eda, tmp_path, stop):
    for number in range(12):
        save(Path(f"in/{number}.nii"), SCAN + number)
    call = ["bfc", "in", "-o", "out", "--json", "--steps", "1"]
    environment = os.environ | {"HOME": str(tmp_path / "in/0.nii/no-home")}
    with subprocess.Popen([EDA, *call], stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=environment) as process:
        finished = json.loads(process.stdout.readline())["input"]
        process.send_signal(stop)
        assert b"Traceback" not in process.communicate()[1]
    assert process.returncode in (128 + stop, -signal.SIGKILL)
    resumed = eda(*call)
    assert (resumed.status, statuses(resumed)[finished]) == (0, "skipped")
    assert "done" in statuses(resumed).values()
    assert len(list(Path("out").glob("*.nii"))) == 12


def test_every_device_computes_at_once(tmp_path, monkeypatch):
    both_busy, used = threading.Barrier(2, timeout=60), set()

    def compute(task, inputs, settings, progress):
        used.add(settings.device)
        both_busy.wait()
        return Computed(inputs.before.voxels, inputs.before.voxels, (), settings.device, "float32", 1)

    monkeypatch.setattr(local, "choose_devices", lambda name: [torch.device("cuda:0"), torch.device("cuda:1")])
    monkeypatch.setattr(local, "compute", compute)
    inputs = [save(tmp_path / f"{number}.nii", SCAN) for number in range(4)]
    assert [outcome.status for outcome in eda_cli.restore_many("bfc", inputs, tmp_path / "out")] == ["done"] * 4
    assert used == {"cuda:0", "cuda:1"}
