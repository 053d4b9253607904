import hashlib
import json
from pathlib import Path

import numpy as np
import pytest

import eda_cli
from eda_cli import EdaError, Settings
from eda_cli.image import Image, Volume
from eda_cli.tasks.bfc.sharing import volume_to_fit
from tests.phantoms import biased_head, load, save

SCAN, FIELD, BODY = biased_head()
OTHER = (SCAN * np.linspace(0.3, 0.9, SCAN.shape[2])).astype(np.float32)
QUICK, ONE_STEP = Settings(steps=1), ("--steps", 1)
TUMOUR = np.linalg.norm(np.indices(SCAN.shape).T - 24, axis=-1).T < 8


@pytest.mark.parametrize(
    ("gains", "best"),
    [
        ([1, 1 + TUMOUR, 1 + 2 * TUMOUR], 0),
        ([1, 1.3 + 2 * TUMOUR], 0),
        ([1, 1 + 2 * (np.arange(SCAN.shape[2]) > 19)], 0),
        ([0, 1, 1 + TUMOUR], 1),
        ([0.4, 0.3, 1, 0.4, 1], 2),
        ([1, 0.7, 0.4], 0),
    ],
    ids=["enhancing tumour", "enhancing body", "most of it tripled", "blank start", "diffusion", "echoes"],
)
def test_a_series_is_fitted_before_contrast_and_without_diffusion_weighting(gains, best):
    assert volume_to_fit(Image(np.stack([SCAN * gain for gain in gains], 3))) == best


@pytest.mark.parametrize(
    "volumes",
    [
        (Volume(b_value=100), Volume(b_value=0)),
        (Volume(inversion_time=700), Volume(inversion_time=2500)),
        (Volume(kind="fat"), Volume(kind="water")),
        (Volume(kind="opposed-phase", echo_time=1.2), Volume(kind="in-phase", echo_time=2.4)),
    ],
)
def test_what_a_file_says_of_its_volumes_comes_before_their_brightness(volumes):
    assert volume_to_fit(Image(np.stack([SCAN, 0.9 * SCAN], 3), volumes=volumes)) == 1


def test_a_series_that_is_known_to_be_dynamic_is_fitted_at_its_start():
    volumes = tuple(Volume(time_point=number) for number in range(3))
    assert volume_to_fit(Image(np.stack([0 * SCAN, SCAN, 3 * SCAN], 3), volumes=volumes)) == 1


def test_the_tables_beside_a_series_choose_its_volume_and_spare_its_maps_of_flow(eda):
    save(Path("in/dwi.nii"), np.stack([SCAN, SCAN], 3)).with_suffix(".bval").write_text("100 0\n")
    for name, voxels, kinds in (("a", np.stack([OTHER, SCAN, SCAN], 3), "cbf control m0scan"), ("b", OTHER, "cbf")):
        save(Path(f"in/sub-{name}_asl.nii"), voxels)
        Path(f"in/sub-{name}_aslcontext.tsv").write_text("\r\n".join(["volume_type", *kinds.split()]))
    result = eda("bfc", "in", "-o", "out", *ONE_STEP)
    assert ("volume 2 of 2" in result.err, "volume 3 of 3" in result.err) == (True, True)
    assert np.array_equal(load("out/sub-a_asl.nii")[..., 0], OTHER)
    assert "skipped: in/sub-b_asl.nii" in result.err


def test_a_blank_first_volume_changes_no_figure(eda):
    save(Path("in/a.nii"), SCAN), save(Path("in/b.nii"), np.stack([0 * SCAN, SCAN], 3))
    first, second = eda("bfc", "in", "-o", "out", "--json", *ONE_STEP).lines()
    assert first["figures"] == second["figures"]


def test_a_mask_may_lie_on_the_grid_of_the_scan_that_gives_the_field(eda):
    save(Path("in/fine.nii"), SCAN), save(Path("in/coarse.nii"), OTHER[::2, ::2, ::2], np.diag([6.0, 6, 6, 1]))
    call = ("--field-from", "in/fine.nii", "--mask", save(Path("mask.nii"), BODY), "--field", "out", *ONE_STEP)
    assert eda("bfc", "in", "-o", "out", *call).status == 0
    np.testing.assert_allclose(load("out/coarse_field.nii.gz"), load("out/fine_field.nii.gz")[::2, ::2, ::2], rtol=1e-5)
    save(Path("mask.nii"), BODY[::2, ::2, ::2], np.diag([6.0, 6, 6, 1]))
    assert eda("bfc", "in/coarse.nii", "-o", "again", *call[:4], *ONE_STEP).status == 0


def test_a_coarse_field_is_still_a_field(eda):
    save(Path("field.nii"), FIELD[::4, ::4, ::4], np.diag([12.0, 12, 12, 1]))
    assert eda("bfc", save(Path("scan.nii"), SCAN), "-o", "out.nii", "--apply-field", "field.nii").status == 0
    assert np.median(np.abs(load("out.nii") * FIELD / SCAN - 1)[BODY]) < 0.01


def test_a_series_says_which_volume_gave_its_field(eda):
    save(Path("dwi.nii"), np.stack([SCAN / 3, SCAN], 3))
    assert "volume 2 of 2" in eda("bfc", "dwi.nii", "-o", "out.nii", *ONE_STEP).err
    assert json.loads(Path("out.nii.eda.json").read_text())["field_from_volume"] == 2


def test_a_batch_takes_the_field_of_one_of_its_scans_and_says_so(eda):
    guide, _ = save(Path("in/pre.nii"), SCAN), save(Path("in/post.nii"), OTHER)
    result = eda("bfc", "in", "-o", "out", "--field-from", guide, "--json", *ONE_STEP)
    assert {line["input"]: line.get("field_from") for line in result.lines()} == {
        "in/pre.nii": None,
        "in/post.nii": "in/pre.nii",
    }
    assert "field of pre.nii" in result.err
    record = json.loads(Path("out/post.nii.eda.json").read_text())
    assert record["settings"]["field_from_sha256"] == hashlib.sha256(guide.read_bytes()).hexdigest()
    np.testing.assert_allclose(load("out/post.nii") * SCAN, load("out/pre.nii") * OTHER, rtol=1e-5)
    save(guide, SCAN + 1)
    assert "another file" in eda("bfc", "in/post.nii", "-o", "out", "--field-from", guide, *ONE_STEP).err


def test_every_entry_point_gives_the_same_shared_result(eda):
    save(Path("pre.nii"), SCAN, np.eye(4)), save(Path("post.nii"), OTHER, np.eye(4))
    eda_cli.restore_file("bfc", "pre.nii", "own.nii", side_output="field.nii", settings=QUICK)
    Path("jobs.csv").write_text(
        "input,output,field_from,apply_field\npost.nii,a.nii,pre.nii,\npost.nii,b.nii,,field.nii"
    )
    assert eda("bfc", "--jobs-file", "jobs.csv", *ONE_STEP).status == 0
    assert eda("bfc", "post.nii", "-o", "c.nii", "--apply-field", "field.nii").status == 0
    eda_cli.restore_file("bfc", "post.nii", "d.nii", field_from="pre.nii", settings=QUICK)
    eda_cli.restore_many("bfc", ["post.nii"], "e.nii", apply_field="field.nii")
    field = load("field.nii").astype(np.float32)
    results = [load(f"{name}.nii") for name in "abcde"] + [
        eda_cli.bfc(OTHER, np.eye(4), field_from=SCAN, settings=QUICK).voxels,
        eda_cli.bfc(OTHER, apply_field=field).voxels,
    ]
    assert all(np.array_equal(result, OTHER / field) for result in results)


@pytest.mark.parametrize("option", ["--field-from", "--apply-field"])
def test_a_field_is_resampled_in_world_space(eda, option):
    save(Path("pre.nii"), SCAN, np.diag([3.0, 3, 3, 1]))
    assert eda("bfc", "pre.nii", "-o", "own.nii", "--field", "field.nii", *ONE_STEP).status == 0
    coarse = np.array([[0, 3.0, 0, 0], [3, 0, 0, 0], [0, 0, -6, 3 * (SCAN.shape[2] - 1)], [0, 0, 0, 1]])
    save(Path("post.nii"), OTHER.swapaxes(0, 1)[..., ::-2], coarse)
    given = "pre.nii" if option == "--field-from" else "field.nii"
    assert eda("bfc", "post.nii", "-o", "out.nii", option, given, *ONE_STEP).status == 0
    np.testing.assert_allclose(load("out.nii"), (OTHER / load("field.nii")).swapaxes(0, 1)[..., ::-2], rtol=1e-5)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (("--apply-field", "scan.nii"), "no bias field"),
        (("--apply-field", "log.nii"), "no bias field"),
        (("--apply-field", "small.nii"), "no bias field"),
        (("--field-from", "field.nii"), "give it to --apply-field"),
        (("--field-from", "blank.nii"), "no field can be taken from blank.nii"),
        (("--apply-field", "slab.nii"), "of this body"),
        (("--field-from", "slab.nii"), "of this body"),
        (("--field-from", "log.nii"), "no field can be taken from log.nii"),
        (("--apply-field", "slab.nii", "--mask", "scan.nii"), "would be ignored"),
    ],
)
def test_a_field_that_cannot_be_right_is_refused(eda, call, cause):
    gain = FIELD / np.median(FIELD)
    files = {"scan": SCAN + 1, "log": np.log(gain), "slab": 100 * gain[..., :20], "field": gain, "blank": 0 * SCAN}
    for name, voxels in files.items():
        save(Path(f"{name}.nii"), voxels)
    save(Path("small.nii"), SCAN[::2, ::2, ::2] + 1, np.diag([6.0, 6, 6, 1]))
    result = eda("bfc", save(Path("post.nii"), np.stack([0 * OTHER, OTHER], 3)), "-o", "out.nii", *call)
    assert (result.status, cause in result.err, Path("out.nii").exists()) == (2, True, False)


def test_another_task_takes_no_field(tmp_path):
    with pytest.raises(EdaError, match="mar does not take field_from"):
        eda_cli.restore_file("mar", tmp_path, tmp_path / "out", field_from=tmp_path)


def test_the_saved_mask_is_the_foreground_whose_mean_is_kept(eda):
    save(Path("scan.nii"), SCAN), save(Path("series.nii"), np.stack([SCAN, OTHER], 3))
    assert (
        eda("bfc", "scan.nii", "series.nii", "-o", "out", "--save-mask", "side", "--field", "side", *ONE_STEP).status
        == 0
    )
    used = load("side/scan_mask.nii.gz") > 0
    assert (used & BODY).sum() > 0.7 * (used | BODY).sum()
    assert load("out/scan.nii")[used].mean() == pytest.approx(SCAN[used].mean(), rel=1e-4)
    assert np.array_equal(load("side/series_mask.nii.gz"), used)
    eda_cli.restore_file(
        "bfc", "scan.nii", "b.nii", mask=save(Path("m.nii"), BODY), save_mask="used.nii", settings=QUICK
    )
    assert np.array_equal(load("used.nii"), BODY)
