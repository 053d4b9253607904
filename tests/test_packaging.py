import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.phantoms import biased_head, load, save

ROOT = Path(__file__).parents[1]
PIP = [sys.executable, "-m", "pip", "--quiet"]
OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index"]


def from_wheel(folder):
    subprocess.run([*PIP, "wheel", *OFFLINE, "-w", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


def from_git(folder):
    if not (shutil.which("git") and (ROOT / ".git").exists()):
        pytest.skip("needs a git checkout")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [from_wheel, from_git])
def test_installed_outside_the_checkout_it_restores_a_scan(tmp_path, source):
    site = tmp_path / "site"
    subprocess.run([*PIP, "install", *OFFLINE, "--target", site, source(tmp_path)], check=True)
    assert not (site / "models").exists()
    save(tmp_path / "scan.nii.gz", biased_head()[0])
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}, "text": True}
    bundled = subprocess.check_output(
        [sys.executable, "-c", "from eda_cli.catalog import *; print(BUNDLED)"], **options
    )
    assert Path(bundled.strip()).is_relative_to(site)
    subprocess.check_call([site / "bin/eda", "bfc", "scan.nii.gz", "-o", "out.nii.gz", "--report", "r.html"], **options)
    assert load(tmp_path / "out.nii.gz").shape == biased_head()[0].shape
