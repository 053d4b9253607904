import csv
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from skimage import color, metrics

from eda_cli.tasks.bfc.scores import bias_scores, tissue_scores
from eda_cli.tasks.mar.scores import metal_scores
from eda_cli.tasks.scores import ssim_map
from eda_cli.tasks.shadow.scores import shadow_scores
from tests.phantoms import CT_AFFINE, biased_head, pelvis_with_screws, save, shadowed_paving


def test_measures_agree_with_scikit_image():
    photo, truth, shadow = shadowed_paving()
    scores = shadow_scores(photo, truth, shadow)
    assert scores["psnr_db"] == pytest.approx(metrics.peak_signal_noise_ratio(truth, photo), abs=1e-3)
    lab_error = np.abs(color.rgb2lab(photo) - color.rgb2lab(truth)).sum(2)
    assert scores["lab_error_shadow"] == pytest.approx(lab_error[shadow].mean(), rel=0.01)
    expected = metrics.structural_similarity(photo, truth, channel_axis=2, full=True)[1]
    np.testing.assert_allclose(ssim_map(photo, truth, 255, (0, 1)), expected, atol=1e-6)


def test_closed_forms():
    scores = tissue_scores(np.array([9.0, 11, 18, 22]), np.array([2, 2, 3, 3]), (2, 3))
    assert scores == pytest.approx({"cv_2": 0.1, "cv_3": 0.1, "cjv": 0.3})
    scan, field, body = biased_head()
    assert bias_scores(3 * scan, scan / field, body)["field_error_pct"] == pytest.approx(
        100 * np.log(field[body]).std(), rel=1e-3
    )
    assert metal_scores(np.full((1, 9, 9), 26.04), np.zeros((1, 9, 9)), None)["psnr_db"] == pytest.approx(40, abs=1e-3)


@pytest.mark.parametrize(("task", "measure"), [("bfc", "field_error_pct"), ("mar", "body_mae_hu")])
def test_simulate_restore_evaluate_beside_the_peer(eda, task, measure):
    scan, field, _ = biased_head()
    save(Path("clean.nii"), *((scan / field,) if task == "bfc" else (pelvis_with_screws()[1], CT_AFFINE)))
    effect = "array" if task == "bfc" else "hip"
    inputs = eda("simulate", task, "clean.nii", "-o", "cases", "--count", 2, "--with", effect).out.split()
    assert eda(task, *inputs, "-o", "results").status == 0
    rows = json.loads(eda("evaluate", task, "results", "--truth", "cases", "--peer", "--format", "json").out)
    before, ours, peer = (row[measure] for row in rows if row["case"] == "mean")
    assert ours < min(peer, before)
    # Linear interpolation trades strong streaks for faint ones everywhere, so its mean error may rise.
    before, _, peer = (row["psnr_db"] for row in rows if row["case"] == "mean")
    assert peer > before


def test_names_stay_text(eda):
    photo, truth, _ = shadowed_paving()
    Image.fromarray(photo).save("=[red]1.png")
    Image.fromarray(truth).save("truth.png")
    call = ("evaluate", "shadow", "=[red]1.png", "--truth", "truth.png")
    assert "=[red]1.png" in eda(*call).out
    assert next(csv.DictReader(eda(*call, "--format", "csv").out.splitlines()))["case"] == "'=[red]1.png"
    assert eda(*call[:3]).status == 2


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ("bfc zero.nii --truth ramp.nii", "no voxel of the body"),
        ("bfc ramp.nii --truth zero.nii", "nothing above zero"),
        ("bfc ramp.nii --truth ramp.nii --mask zero.nii", "no voxel of the body"),
        ("bfc zero.nii --labels ramp.nii", "no signal"),
        ("bfc ramp.nii --labels ramp.nii --tissues 2 2", "twice"),
        ("bfc cases --truth cases --mask ramp.nii", "their own"),
        ("mar ramp.nii --truth ramp.nii", "not a CT scan"),
        ("mar ct.nii --truth ct.nii --mask ramp.nii", "no tissue"),
    ],
)
def test_what_cannot_be_scored_is_refused(eda, call, cause):
    ramp = np.arange(1.0, 513).reshape(8, 8, 8)
    for name, voxels in {"ramp": ramp, "zero": 0 * ramp, "ct": ramp - 300, "cases/a_truth": ramp}.items():
        save(Path(f"{name}.nii"), voxels)
    result = eda("evaluate", *call.split())
    assert (result.status, cause in result.err) == (2, True)


def test_lost_voxels_count_against_a_result():
    truth = np.full((8, 8, 8), 100.0)
    result = truth.copy()
    result[:4] = np.nan
    assert bias_scores(result, truth, None)["psnr_db"] == pytest.approx(3.01, abs=0.01)
    assert metal_scores(result, truth, None)["body_mae_hu"] == pytest.approx(550)
