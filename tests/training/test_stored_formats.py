"""Files that earlier releases wrote. Never regenerate them: add new ones beside them."""

import json
import shutil
from pathlib import Path

from eda_cli import catalog

STORED = Path(__file__).parents[1] / "stored"


def test_version_1_record(eda):
    (entry,) = json.loads(eda("info", STORED / "record-1.nii", "--json").out)["images"]
    assert entry["voxels_match"]
    assert entry["record"] == json.loads((STORED / "record-1.nii.eda.json").read_text())


def test_version_1_model_runs(eda, data):
    assert eda("mar", data / "mar/0.nii", "-o", "out.nii", "--threshold", 500, "--model", STORED / "run-1").status == 0
    record = json.loads(Path("out.nii.eda.json").read_text())
    assert record["model"]["sha256"] == catalog.read_config("mar", STORED / "run-1").sha256


def test_version_1_checkpoint_resumes(eda, data):
    shutil.copytree(STORED / "run-1", "run")
    before = Path("run/curves.csv").read_text()
    assert "Finished" in eda("train", "mar", data / "mar", "-o", "run", "--recipe", STORED / "run-1/recipe.toml").err
    assert Path("run/curves.csv").read_text().startswith(before)
