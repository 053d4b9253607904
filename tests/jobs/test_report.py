import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import eda_cli.image
from eda_cli.jobs import report
from eda_cli.jobs.job import Outcome, Picture
from eda_cli.jobs.report import strip, write_report
from eda_cli.tasks import TASKS
from eda_cli.tasks.mar import review
from tests import builders
from tests.phantoms import CT_AFFINE, pelvis_with_dense_bone, pelvis_with_screws, save, shadowed_paving

CT = pelvis_with_screws()[0]
HOSTILE = "<img src=x onerror=document.title='run'>&.nii"


@pytest.fixture
def page(eda):
    builders.write_dicom_series(Path("in/a"), (CT[..., [0, 1, 1]] + 1024).astype(np.uint16))
    save(Path("in/calcified.nii"), pelvis_with_dense_bone(), CT_AFFINE)
    Path("in", HOSTILE).touch()
    assert eda("mar", "in", "-o", "out", "--report", "report.html").status == 1
    return Path("report.html").absolute()


def test_failed_and_unusual_come_first_and_patients_stay_out(eda, page):
    text = page.read_text()
    assert re.findall(r'<article class="(\w+)"', text) == ["failed", "unusual", "usual"]
    assert not re.search(r"Doe\^|P-4711|https?://", text)
    eda("mar", "in", "-o", "out", "--report", page)
    assert page.read_text().count("data:image/jpeg") == text.count("data:image/jpeg") > 8
    assert re.findall("<dd>.*</dd>", page.read_text()) == re.findall("<dd>.*</dd>", text)


PROBE = """<script>onload = () => {
  const seen = {widths: [...document.querySelectorAll(".pair img")].map(image => image.naturalWidth)};
  const job = document.querySelector("article.usual"), after = job.querySelector(".pair figure + figure");
  const shown = () => getComputedStyle(after).visibility, names = () => all("tbody a").map(link => link.textContent);
  seen.toggle = [shown(), (after.click(), shown()), (dispatchEvent(new KeyboardEvent("keydown", {key: "b"})), shown())];
  job.querySelectorAll("button")[1].click();
  seen.cuts = all(".cut", job).map(cut => cut.hidden);
  const heading = all("th button").find(button => button.textContent == "metal_volume_ml");
  seen.orders = [0, 1].map(() => (heading.click(), names().map(name => name.slice(3, 8))));
  document.title += JSON.stringify(seen);
}</script>"""


def test_in_a_browser_it_toggles_and_sorts_and_shows_names_as_text(page, tmp_path):
    chromium = shutil.which("chromium")
    if not chromium and not os.environ.get("CI"):
        pytest.skip("needs chromium")
    page.write_text(page.read_text().replace('loading="lazy"', "") + PROBE)  # so that `load` waits for the pictures
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += " disable-sync dump-dom" + " no-sandbox" * (os.geteuid() == 0)
    command = [
        chromium,
        *(f"--{flag}" for flag in flags.split()),
        f"--user-data-dir={tmp_path / 'profile'}",
        page.as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    seen = json.loads(re.search("<title>eda mar: 3 images({.*})</title>", dom)[1].replace("&lt;", "<"))
    assert set(seen["widths"]) == {len(CT)}
    assert seen["toggle"] == ["visible", "hidden", "visible"]
    assert seen["cuts"][:2] == [True, False]
    assert [[name[0] for name in order] for order in seen["orders"]] == [["a", "c", "<"], ["c", "a", "<"]]
    assert "&lt;img src=x onerror" in dom


def test_an_outlier_is_unusual_and_keeps_its_slices_in_a_crowded_page(tmp_path, monkeypatch):
    preview = {f"slice {index}": [Picture("", bytes(100), (1, 1))] for index in range(4)}
    spreads = (10, 11, 9, 10, 12, 40, 10, 9, 11)
    outcomes = [Outcome(Path(f"s{n}"), None, "done", figures={"x": x}, preview=preview) for n, x in enumerate(spreads)]
    monkeypatch.setattr(report, "PAGE_BYTES", 1200)
    write_report(tmp_path / "r.html", TASKS["bfc"], "m", outcomes)
    page = (tmp_path / "r.html").read_text()
    assert re.findall(r'<article class="unusual".*\n.*<h2>(.*)</h2>', page) == ["s5"]
    assert [article.count("<img") for article in page.split("<article")[1:]] == [4] + [1] * 8


def test_scans_with_metal_are_usual_where_most_have_none(tmp_path):
    preview, amounts = {"": [Picture("", b"", (1, 1))]}, [0] * 20 + [10, 11, 9] * 3
    outcomes = [Outcome(Path("s"), None, "done", figures={"x": x}, preview=preview) for x in amounts]
    write_report(tmp_path / "r.html", TASKS["mar"], "m", outcomes)
    assert (tmp_path / "r.html").read_text().count('<article class="usual"') == len(amounts)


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
def test_the_most_changed_slices_come_first_and_nan_hides_none():
    before = CT[..., :1].repeat(6, 2).astype(np.float32)
    before[..., 0] = np.nan
    view = review.view(eda_cli.image.Image(before, CT_AFFINE), before + np.array([9, 1, 0, 5, 3, 0]), None)
    assert [cut.title for cut in view.cuts] == [f"slice {number} of 6" for number in (4, 5, 2)]


def test_an_unchanged_ct_shows_first_where_metal_could_have_been_missed():
    scan = CT[..., [0, 0, 0, 0, 1]]
    assert review.view(eda_cli.image.Image(scan, CT_AFFINE), scan, None).cuts[0].title == "slice 5 of 5"
