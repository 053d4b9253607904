"""The figures and flags of each task, and the places where they appear."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import eda_cli
from eda_cli.image import Image, Photo
from eda_cli.tasks import TASKS
from eda_cli.tasks.bfc import review as bfc
from eda_cli.tasks.mar import review as mar
from eda_cli.tasks.scores import MOST_CUTS, most_changed
from eda_cli.tasks.shadow import review as shadow
from eda_cli.tasks.task import Inputs, Restored
from tests.phantoms import CT_AFFINE, pelvis_with_dense_bone, pelvis_with_screws, save


def test_a_tilted_field_is_strong_but_not_rough():
    field = np.exp(np.linspace(-1, 1, 20, dtype=np.float32))[:, None, None] * np.ones((20, 20, 20), np.float32)
    figures, flags = bfc.assess(Image(100 * field), field)
    spread = 100 * np.linspace(-1, 1, 20).std()
    assert list(figures.values()) == pytest.approx([spread, 0, 1 / np.e, np.e], abs=1e-3)
    assert set(flags) == {"strong_field"} <= TASKS["bfc"].flags.keys()
    rippled = field * (1 + 0.1 * (-1) ** np.arange(20))
    assert bfc.assess(Image(100 * rippled), rippled).figures["field_roughness_pct"] == pytest.approx(10, rel=0.02)


def test_a_change_beside_the_metal_is_not_far():
    before, metal = np.zeros((100, 100, 3), np.int16), np.zeros((100, 100, 3), bool)
    metal[10:20, 10:20, 1] = True
    after = before.copy()
    after[20:35, 10:20, 1], after[70:90, 70:90, 1] = 500, -30
    figures, flags = mar.assess(Image(before, np.diag([1.0, 1, 2, 1])), after, metal)
    assert (list(figures.values()), flags) == (pytest.approx([(150 * 500 + 400 * 30) / 100**2, 30, 1, 0.2]), ())


def test_a_brightened_quarter():
    before = np.full((40, 40, 3), 95, np.uint8)
    after = before.copy()
    after[:20, :20] = 195
    assert shadow.assess(before, after) == (pytest.approx({"area_brightened_pct": 25, "peak_gain_ratio": 2}), ())
    assert shadow.assess(before, before).flags == ("unchanged",)


def test_json_records_outcomes_and_reruns_all_give_the_same(eda):
    scan, clean, _ = pelvis_with_screws()
    save(Path("in/metal.nii"), scan, CT_AFFINE), save(Path("in/clean.nii"), clean, CT_AFFINE)
    first, again = (
        {line["output"]: (line["figures"], line["flags"]) for line in eda("mar", "in", "-o", "out", "--json").lines()}
        for _ in range(2)
    )
    assert (first["out/clean.nii"][1], first["out/metal.nii"][1]) == ([], [])
    assert first["out/metal.nii"][0]["slices_restored"] > 0
    listed = json.loads(eda("info", "out", "--json").out)["images"]
    assert first == again == {each["path"]: (each["record"]["figures"], each["record"]["flags"]) for each in listed}
    outcome = eda_cli.restore_file("mar", "in/metal.nii", "api.nii")
    assert (outcome.figures, outcome.flags) == first["out/metal.nii"]


@given(st.lists(st.integers(0, 9), min_size=1, max_size=60))
def test_the_slices_shown_differ_and_start_with_the_most_changed(changes):
    chosen = most_changed(np.array(changes))
    assert len(set(chosen)) == len(chosen) <= MOST_CUTS
    assert [changes[index] for index in chosen] == sorted((changes[index] for index in chosen), reverse=True)
    assert changes[chosen[0]] == max(changes)


def test_a_result_is_uncertain_only_above_its_tasks_limit(monkeypatch):
    task, pixels = TASKS["shadow"], np.full((8, 8, 3), 100, np.uint8)
    limit = 5
    monkeypatch.setattr(task, "calibration", task.calibration._replace(disagreement=limit))
    calm, split = (
        task.review(Inputs(Photo(pixels)), Restored(pixels + 1, disagreement=each)) for each in (limit, limit + 1)
    )
    assert (calm.flags, split.flags) == ((), ("uncertain",))
    assert split.figures["disagreement_levels"] == limit + 1


def test_what_training_seldom_showed_is_unfamiliar():
    def bfc_flags(shape, mm):
        return bfc.assess(Image(np.full(shape, 100.0), np.diag([mm, mm, mm, 1.0])), np.ones(shape)).flags

    def mar_flags(mm):
        hu = np.zeros((40, 40, 1), np.int16)
        return mar.assess(Image(hu, np.diag([mm, mm, 1, 1.0])), hu, np.eye(40, dtype=bool)[..., None]).flags

    dark = np.full((40, 40, 3), 10, np.uint8)
    lit = np.concatenate([dark[:20], 20 * dark[20:]])
    assert bfc_flags((30, 30, 30), 6) == mar_flags(0.8) == ()
    assert bfc_flags((30, 30, 30), 2) == bfc_flags((30, 30, 1), 6) == ("unfamiliar",)
    assert mar_flags(0.1) == shadow.assess(dark, lit).flags == ("unfamiliar",)


def test_bright_pixels_that_were_left_alone_are_flagged_on_stderr_too(eda):
    save(Path("bone.nii"), pelvis_with_dense_bone(), CT_AFFINE)
    run = eda("mar", "bone.nii", "-o", "out.nii", "--json")
    assert run.lines()[0]["flags"] == ["possible_metal"]
    assert "(flagged: possible_metal)" in run.err
