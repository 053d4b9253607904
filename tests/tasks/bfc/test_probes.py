import json
from pathlib import Path

import numpy as np
import pytest

from eda_cli.image import Image
from eda_cli.tasks.bfc import probes
from eda_cli.tasks.bfc.restore import BiasCorrection
from tests.phantoms import biased_head, save

SCAN = biased_head()[0]


def test_doing_nothing_keeps_the_mass_and_flattening_all_loses_it(monkeypatch):
    flat = np.ones_like(SCAN)
    monkeypatch.setattr(probes, "correct_bias", lambda image, model: BiasCorrection(flat, image.voxels, flat > 0))
    scores = probes.probe(Image(SCAN, np.diag([3.0, 3, 3, 1])), None, with_peer=False)
    assert scores["input"]["mass_lost_pct"] == pytest.approx(0, abs=0.01)
    assert scores["input"]["coil_error_pct"] > 30
    assert scores["eda"] == pytest.approx({"coil_error_pct": 0, "mass_lost_pct": 100})


def test_a_folder_of_scans_is_probed_beside_n4(eda):
    save(Path("site/head.nii"), SCAN), save(Path("site/mouse.nii"), SCAN, np.diag([0.4, 0.4, 0.4, 1]))
    save(Path("site/head_mask.nii"), SCAN > 100)
    result = eda("evaluate", "bfc", "site", "--probe", "--peer", "--format", "json")
    rows = {(row["case"], row["method"]): row for row in json.loads(result.out)}
    assert {method for _, method in rows} == {"input", "eda", "N4 stiff", "N4 loose"}
    assert "skipped: site/head_mask.nii" in result.err
    assert "mass_lost_pct" not in rows["mouse.nii", "eda"]
    assert rows["worst", "eda"]["mass_lost_pct"] == rows["head.nii", "eda"]["mass_lost_pct"]
    assert rows["head.nii", "eda"]["coil_error_pct"] < rows["head.nii", "N4 stiff"]["coil_error_pct"]
    assert rows["mean", "N4 stiff"]["coil_error_pct"] < rows["mean", "input"]["coil_error_pct"]


def test_a_bad_scan_fails_alone(eda, monkeypatch):
    monkeypatch.setattr(probes, "correct_bias", lambda image, model: BiasCorrection(*[image.voxels] * 3))
    save(Path("site/blank.nii"), 0 * SCAN), save(Path("site/head.nii"), SCAN), Path("site/cut.nii").write_text("x")
    save(Path("site/signed.nii"), SCAN - 2 * SCAN.mean())
    for force, cases in (((), {"head.nii"}), (("--force",), {"head.nii", "signed.nii", "mean", "worst"})):
        result = eda("evaluate", "bfc", "site", "--probe", "--format", "json", *force)
        assert (result.status, result.err.count("failed: site/")) == (1, 2)
        assert {row["case"] for row in json.loads(result.out)} == cases
