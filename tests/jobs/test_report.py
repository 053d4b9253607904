import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import eda_cli.image
from eda_cli.jobs.job import Outcome, Preview
from eda_cli.jobs.report import strip, write_report
from eda_cli.tasks.mar.scores import view as mar_view
from tests import builders
from tests.phantoms import CT_AFFINE, pelvis_with_screws, save, shadowed_paving

CT, CLEAN, _ = pelvis_with_screws()
HOSTILE = "<img src=x onerror=document.title='run'>&.nii"


@pytest.fixture
def page(eda):
    builders.write_dicom_series(Path("in/a"), (CT + 1024).astype(np.uint16))
    save(Path("in/clean.nii"), CLEAN, CT_AFFINE)
    Path("in", HOSTILE).touch()
    assert eda("mar", "in", "-o", "out", "--report", "report.html").status == 1
    return Path("report.html").absolute()


def test_failed_and_unusual_come_first_and_patients_stay_out(eda, page):
    text = page.read_text()
    assert re.findall(r'<article class="(\w+)"', text) == ["failed", "unusual", "usual"]
    assert not re.search(r"Doe\^|P-4711|https?://", text)
    eda("mar", "in", "-o", "out", "--report", page)
    assert page.read_text().count("data:image/jpeg") == 2


def test_a_browser_shows_names_as_text_and_decodes_the_pictures(page, tmp_path):
    chromium = shutil.which("chromium")
    if not chromium and not os.environ.get("CI"):
        pytest.skip("needs chromium")
    probe = (
        "<script>onload = () => document.title += ' widths ' + [...document.images].map(i => i.naturalWidth)</script>"
    )
    page.write_text(page.read_text().replace('loading="lazy"', "") + probe)  # so that `load` waits for the pictures
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += " disable-sync dump-dom" + " no-sandbox" * (os.geteuid() == 0)
    command = [
        chromium,
        *(f"--{flag}" for flag in flags.split()),
        f"--user-data-dir={tmp_path / 'profile'}",
        page.as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    assert "<title>eda mar: 3 images widths 880,880</title>" in dom
    assert "&lt;img src=x onerror" in dom


def test_an_outlier_in_a_batch_is_unusual(tmp_path):
    previews = [Preview(b"", (1, 1), {"spread": spread}, []) for spread in (10, 11, 9, 10, 12, 40, 10, 9, 11)]
    write_report(
        tmp_path / "r.html",
        "bfc",
        "m",
        [Outcome(Path(f"s{n}"), None, "done", preview=p) for n, p in enumerate(previews)],
    )
    assert re.findall(r'class="unusual".*\n.*<h2>(.*)</h2>', (tmp_path / "r.html").read_text()) == ["s5"]


def test_a_picture_for_one_image_never_replaces_a_users_file(eda):
    for name in ("photo.png", "holiday.png"):
        Image.fromarray(shadowed_paving()[0]).save(name)
    call = ("shadow", "photo.png", "-o", "out.png", "--report")
    assert [eda(*call, name).status for name in ("photo.png", "out.png", "holiday.png", "x.pdf")] == [2] * 4
    assert [eda(*call, "x.png").status for _ in range(2)] == [0, 0]
    assert Image.open("x.png").width == 4 * 420


def test_tiles_do_not_run_together():
    white = np.full((8, 8), 255, np.uint8)
    picture = np.array(strip([("", white), ("", white)], 50))
    assert picture[-1, [25, 50, 75], 0].tolist() == [255, 20, 255]


@pytest.mark.filterwarnings("error")
def test_a_slice_of_nan_hides_no_change():
    before = CT.astype(np.float32)
    before[..., 0] = np.nan
    view = mar_view(eda_cli.image.Image(before, CT_AFFINE), before + 5, None)
    assert view.figures["slices changed"] == before.shape[2] - 1
