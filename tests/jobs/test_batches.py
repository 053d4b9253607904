import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch

import eda_cli
from eda_cli import catalog, io
from eda_cli.jobs import executors
from eda_cli.jobs.pipeline import Computed
from eda_cli.runtime import device
from eda_cli.tasks import TASKS
from eda_cli.tasks.task import Restored
from tests import builders
from tests.phantoms import biased_head, load, pelvis_with_screws, save
from tests.processes import BIN, EDA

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


def test_a_caller_that_stops_ends_the_computing_too(tmp_path):
    def stop(outcome):
        raise KeyboardInterrupt

    (tmp_path / "bad.nii").write_bytes(b"x" * 999)
    inputs, slow = [save(tmp_path / "a.nii", SCAN), tmp_path / "bad.nii"], eda_cli.Settings(steps=100)
    with pytest.raises(KeyboardInterrupt):
        eda_cli.restore_many("bfc", inputs, tmp_path / "out", settings=slow, on_outcome=stop)
    assert not (tmp_path / "out/a.nii").exists()


def test_every_device_computes_at_once(tmp_path, monkeypatch):
    both_busy, used = threading.Barrier(2, timeout=60), set()

    def compute(job, inputs, settings, progress, check_in):
        used.add(settings.device)
        both_busy.wait()
        return Computed(Restored(inputs.before.voxels), settings.device, "float32", 1)

    monkeypatch.setattr(device, "choose_devices", lambda name: [torch.device("cuda:0"), torch.device("cuda:1")])
    monkeypatch.setattr(executors, "compute", compute)
    monkeypatch.setattr(executors, "_load_model", lambda task, settings: None)
    inputs = [save(tmp_path / f"{number}.nii", SCAN) for number in range(4)]
    assert [outcome.status for outcome in eda_cli.restore_many("bfc", inputs, tmp_path / "out")] == ["done"] * 4
    assert used == {"cuda:0", "cuda:1"}


@pytest.mark.parametrize(("room", "threads_each"), [(2 * SCAN.size, 1), (2 * SCAN.size - 1, 2)])
def test_jobs_share_the_cpu_if_they_fit_in_memory_and_keep_their_results(tmp_path, monkeypatch, room, threads_each):
    monkeypatch.setattr(TASKS["bfc"], "shared_voxels", room)
    settings = eda_cli.Settings(steps=1, threads=2, device="cpu")
    inputs = [save(tmp_path / f"{seed}.nii", biased_head(seed)[0]) for seed in range(4)]
    for outcome in eda_cli.restore_many("bfc", inputs, tmp_path / "out", settings=settings):
        assert io.existing_record(outcome.output)["threads"] == threads_each
        alone = eda_cli.bfc(load(outcome.input), np.diag([3.0, 3, 3, 1]), settings=settings)
        assert np.array_equal(load(outcome.output), alone.voxels)
    added = [*inputs, save(tmp_path / "added.nii", SCAN)]
    eda_cli.restore_many("bfc", added, tmp_path / "out", settings=settings)
    assert io.existing_record(tmp_path / "out/added.nii")["threads"] == 2


def test_a_large_scan_runs_alone_and_the_others_still_share(tmp_path, monkeypatch):
    monkeypatch.setattr(TASKS["bfc"], "shared_voxels", 2 * SCAN.size)
    inputs = [save(tmp_path / f"{number}.nii", SCAN if number else SCAN.repeat(2, 0)) for number in range(5)]
    eda_cli.restore_many("bfc", inputs, tmp_path / "out", settings=eda_cli.Settings(steps=1, threads=2, device="cpu"))
    assert [io.existing_record(tmp_path / "out" / path.name)["threads"] for path in inputs] == [2, 1, 1, 1, 1]


def test_a_series_stays_put_when_its_study_gains_or_loses_one(eda):
    call = ("bfc", "study", "-o", "out", "--json", *QUICK)
    builders.write_dicom_series(Path("study/a"), STORED, "MR", SeriesNumber=2)
    assert eda(*call).status == 0
    builders.write_dicom_series(Path("study/b"), STORED + 1, "MR", SeriesNumber=3)
    assert statuses(eda(*call)) == {"study/a": "skipped", "study/b": "done"}
    builders.write_dicom_series(Path("study/b"), STORED + 2, "MR", SeriesNumber=4, name="m{}")
    assert sorted(line["status"] for line in eda(*call).lines()) == ["done", "skipped", "skipped"]
    assert [line["status"] for line in eda(*call, "--series", 4).lines()] == ["skipped"]
    assert len(list(Path("out").rglob("*.dcm"))) == 3 * 6


def test_a_dicom_folder_that_is_named_like_a_file_stays_dicom(eda):
    for name in ("t1.dcm", "t2.nii"):
        builders.write_dicom_series(Path("study", name), STORED, "MR")
    assert eda("bfc", "study", "-o", "out", *QUICK).status == 0
    assert len(list(Path("out").glob("*/series-*/*.dcm"))) == 2 * 6


@pytest.mark.parametrize("pattern", ["*", "**/*.nii*"])
def test_a_glob_that_matches_earlier_outputs_resumes(eda, pattern):
    for name in "xy":
        save(Path(f"in/a/{name}.nii"), SCAN)
    runs = [eda("bfc", *sorted(Path("in").glob(pattern)), "-o", "in/out", "--json", *QUICK) for _ in range(2)]
    assert [statuses(run) for run in runs] == [{"in/a/x.nii": s, "in/a/y.nii": s} for s in ("done", "skipped")]


@pytest.mark.parametrize(
    "call", [["in", "-o", "in/b"], ["in/x.nii", "in/b/x.nii", "-o", "in/b"], ["--jobs-file", "jobs.csv"]]
)
def test_an_input_without_a_job_is_not_overwritten_either(eda, call):
    save(Path("in/x.nii"), SCAN)
    kept = save(Path("in/b/x.nii"), SCAN + 1).read_bytes()
    Path("in/b/x.json").write_text('{"Modality": "CT"}')
    Path("jobs.csv").write_text("input,output\nin/x.nii,in/b/x.nii\nin/b/x.nii,y.nii\n")
    assert "would overwrite an input" in eda("bfc", *call, "--overwrite", *QUICK).err
    assert Path("in/b/x.nii").read_bytes() == kept


def test_a_users_scan_in_the_output_folder_is_skipped_aloud(eda):
    save(Path("in/x.nii"), SCAN)
    save(Path("in/b/y.nii"), SCAN)
    call = ("bfc", "in", "-o", "in/b", "--json", "--overwrite", *QUICK)
    assert statuses(eda(*call)) == {"in/x.nii": "done", "in/b/y.nii": "skipped"}
    Path("in/b/x.nii.eda.json").unlink()
    assert statuses(eda(*call)) == {"in/x.nii": "done", "in/b/y.nii": "skipped"}


@pytest.mark.parametrize(
    "fault", [["--mask", "absent.nii"], ["--dtype", "int"], ["--precision", "half"], ["-o", "in/a.nii/out"]]
)
def test_a_fault_of_the_call_is_said_once(eda, fault):
    for name in "ab":
        save(Path(f"in/{name}.nii"), SCAN)
    result = eda("bfc", "in", "-o", "out", *fault)
    assert (result.status, result.err.count("\n")) == (2, 1)


def test_a_missing_only_input_still_gets_its_json_line(eda):
    result = eda("bfc", "absent.nii", "-o", "out.nii", "--json")
    assert (result.status, statuses(result)) == (2, {"absent.nii": "failed"})


@pytest.mark.parametrize(("owner", "stage"), [(executors, "compute"), (io.output, "_publish")])
def test_a_job_that_another_run_finishes_first_is_skipped(eda, monkeypatch, owner, stage):
    def overtaken(*arguments):
        monkeypatch.setattr(owner, stage, original)
        eda_cli.restore_file("bfc", "a.nii", "out.nii", side_output="field.nii", settings=eda_cli.Settings(steps=1))
        return original(*arguments)

    original = getattr(owner, stage)
    monkeypatch.setattr(owner, stage, overtaken)
    result = eda("bfc", save(Path("a.nii"), SCAN), "-o", "out.nii", "--field", "field.nii", "--json", *QUICK)
    assert (result.status, statuses(result)) == (0, {"a.nii": "skipped"})


def test_the_api_does_a_batch_when_it_is_called(eda):
    for name in "ab":
        save(Path(f"in/{name}.nii"), SCAN)
    seen, settings = [], eda_cli.Settings(steps=np.int64(1))
    outcomes = eda_cli.restore_many(
        "bfc", Path("in").glob("*"), "out", side_output="fields", on_outcome=seen.append, settings=settings
    )
    assert [len(list(Path(folder).glob("*.nii"))) for folder in ("out", "in")] == [2, 2]
    assert Path("fields/a_field.nii.gz").exists()
    assert seen == outcomes


def test_perfusion_keeps_its_ratio_to_m0_and_its_tables(eda):
    ratio = np.linspace(0.3, 0.9, 56)
    series = np.stack([SCAN, 1.1 * SCAN], 3)
    save(Path("sub-study/sub-1/perf/sub-1_m0scan.nii"), series)
    save(Path("sub-study/sub-1/perf/sub-1_asl.nii"), (series * ratio[:, None]).astype(np.float32))
    Path("sub-study/dataset_description.json").write_text("{}")
    Path("sub-study/sub-1/perf/sub-1_m0scan.json").write_text('{"IntendedFor": ["bids::sub-1/perf/sub-1_asl.nii"]}')
    Path("sub-study/sub-1/perf/sub-1_aslcontext.tsv").write_text("volume_type")
    assert eda("bfc", "sub-study/sub-1/..", "-o", "out", *QUICK).status == 0
    stem = "sub-1/perf/sub-1_desc-biascorr"
    np.testing.assert_allclose(load(f"out/{stem}_asl.nii"), load(f"out/{stem}_m0scan.nii") * ratio[:, None], rtol=1e-5)
    assert json.loads(Path(f"out/{stem}_m0scan.json").read_text())["IntendedFor"] == [f"bids::{stem}_asl.nii"]
    assert Path(f"out/{stem}_aslcontext.tsv").read_text() == "volume_type"
    assert {"*.bval", "*_aslcontext.tsv"} <= set(Path("out/.bidsignore").read_text().split())


def test_the_clinical_example_restores_a_study_that_has_only_ct(tmp_path):
    builders.write_dicom_series(tmp_path / "study", (pelvis_with_screws()[0] + 1024).astype(np.uint16))
    script = Path(__file__).parents[2] / "examples/dicom_batch.sh"
    environment = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    subprocess.run([script, "study", "out"], cwd=tmp_path, env=environment, check=False)
    assert len(list(tmp_path.glob("out/mar/*.dcm"))) == len(list(tmp_path.glob("study/*")))


def test_an_unreadable_folder_or_a_link_loop_fails_alone(eda, monkeypatch):
    save(Path("in/scan.nii"), SCAN)
    Path("in/locked").mkdir()
    Path("in/loop.nii").symlink_to("loop.nii")
    listing = os.scandir

    def scandir(folder):  # root may read any folder
        if str(folder).endswith("locked"):
            raise PermissionError(13, "Permission denied")
        return listing(folder)

    monkeypatch.setattr(os, "scandir", scandir)
    result = eda("bfc", "in", "-o", "out", "--json", *QUICK)
    assert statuses(result) == {"in/scan.nii": "done", "in/locked": "failed", "in/loop.nii": "failed"}


def test_an_echo_on_another_grid_is_refused_with_both_grids(eda):
    save(Path("sub-1_echo-1_MEGRE.nii"), SCAN[:20, :20, :20])
    result = eda("bfc", save(Path("sub-1_echo-2_MEGRE.nii"), SCAN[:21, :21, :21]), "-o", "out.nii")
    assert result.status == 2
    assert all(part in result.err for part in ("sub-1_echo-1_MEGRE.nii", "20x20x20 voxels", "21x21x21 voxels"))


def test_the_weights_are_read_once(eda, monkeypatch, tmp_path):
    model, reads, read = shutil.copytree(catalog.BUNDLED / "bfc", tmp_path / "model"), [], catalog.read_weights
    monkeypatch.setattr(catalog, "read_weights", lambda *arguments: reads.append(arguments) or read(*arguments))
    inputs = [save(Path(f"{name}.nii"), SCAN) for name in "ab"]
    assert (eda("bfc", *inputs, "-o", "out", "--model", model, *QUICK).status, len(reads)) == (0, 1)


@pytest.mark.parametrize("how", [[], ["--dry-run"]])
def test_damaged_weights_are_one_error(eda, tmp_path, how):
    model = shutil.copytree(catalog.BUNDLED / "bfc", tmp_path / "model")
    (model / catalog.WEIGHTS_FILE).write_bytes(b"")
    for name in "ab":
        save(Path(f"in/{name}.nii"), SCAN)
    result = eda("bfc", "in", "-o", "out", "--model", model, "--json", *how)
    assert (result.status, result.err.count("\n"), statuses(result)) == (2, 1, {"in": "failed"})
    assert "does not match the hash" in result.err


def test_one_finished_job_is_skipped_without_torch(eda):
    call = ["bfc", str(save(Path("a.nii"), SCAN)), "-o", "out.nii", "--steps", "1", "--json"]
    assert eda(*call).status == 0
    script = """import sys, eda_cli.cli.main
eda_cli.cli.main.main(sys.argv[1:])
assert not {"torch", "nibabel"} & set(sys.modules)"""
    assert json.loads(subprocess.check_output([sys.executable, "-c", script, *call]))["status"] == "skipped"


@pytest.mark.parametrize("call", [("new", "-o", "study"), ("new/a.nii", "-o", "study"), ("--jobs-file", "jobs.csv")])
def test_overwrite_in_a_batch_spares_what_eda_did_not_write(eda, call):
    for name in ("new/a.nii", "new/b.nii"):
        save(Path(name), SCAN)
    Path("jobs.csv").write_text("input,output\nnew/a.nii,study/a.nii\n")
    assert eda("bfc", *call, *QUICK).status == 0
    Path("study/a.nii.eda.json").rename("sidecar")
    assert eda("bfc", *call, "--steps", 2, "--overwrite").status == 0

    Path("sidecar").replace("study/a.nii.eda.json")
    raw = save(Path("study/a.nii"), SCAN / 2).read_bytes()
    result = eda("bfc", *call, *QUICK, "--overwrite")
    assert result.status and "eda did not write it" in result.err
    assert Path("study/a.nii").read_bytes() == raw
    assert eda("bfc", "new/a.nii", "-o", "study/a.nii", *QUICK, "--overwrite").status == 0


def test_an_empty_path_is_not_the_current_folder(eda):
    save(Path("a.nii"), SCAN)
    for call in (("", "-o", "out"), ("a.nii", "-o", ""), ("a.nii", "--output="), ("a.nii", "-o", "out", "--mask", "")):
        result = eda("bfc", *call)
        assert (result.status, "is empty" in result.err) == (2, True)
    calls = [
        lambda: eda_cli.restore_many("bfc", [""], "out"),
        lambda: eda_cli.restore_file("bfc", "a.nii", "out", side_output=""),
        lambda: eda_cli.Settings(model=""),
    ]
    for call in calls:
        with pytest.raises(eda_cli.EdaError, match="is empty"):
            call()
    assert [path.name for path in Path().iterdir()] == ["a.nii"]


@pytest.fixture
def diffusion_dataset(eda):
    save(Path("bids/sub-1/dwi/sub-1_dwi.nii"), SCAN)
    texts = {"dataset_description.json": "{}", "dwi.bval": "0", "dwi.bvec": "1", "dwi.json": '{"EchoTime": 1}'}
    for name, text in texts.items():
        Path("bids", name).write_text(text)
    return Path("out/sub-1/dwi/sub-1_desc-biascorr_dwi.nii")


def test_a_rerun_refreshes_bids_metadata_and_tables(eda, diffusion_dataset):
    assert eda("bfc", "bids", "-o", "out", *QUICK).status == 0
    Path("bids/dwi.bvec").write_text("-1")
    Path("bids/dwi.json").write_text('{"EchoTime": 2}')
    Path("bids/dwi.bval").unlink()
    assert "up to date" in eda("bfc", "bids", "-o", "out", *QUICK).err
    assert diffusion_dataset.with_suffix(".bvec").read_text() == "-1"
    assert json.loads(diffusion_dataset.with_suffix(".json").read_text())["EchoTime"] == 2
    assert not diffusion_dataset.with_suffix(".bval").exists()


def test_a_bids_scan_never_appears_before_its_tables(eda, diffusion_dataset, monkeypatch):
    beside, write = [], io.write_image
    monkeypatch.setattr(
        io, "write_image", lambda *a, **k: (beside.extend(diffusion_dataset.parent.iterdir()), write(*a, **k))
    )
    assert eda("bfc", "bids", "-o", "out", *QUICK).status == 0
    assert {path.suffix for path in beside} == {".json", ".bval", ".bvec"}
