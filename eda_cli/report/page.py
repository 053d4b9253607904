"""The report: one self-contained page, or one picture."""

import base64
from collections import Counter
from pathlib import Path

import jinja2
import numpy as np

from eda_cli.errors import EdaError
from eda_cli.io import check_can_write, replace_file
from eda_cli.io.guards import exists_already, reading
from eda_cli.jobs.job import Job, Outcome
from eda_cli.jobs.paths import real
from eda_cli.report.drawing import MARKER
from eda_cli.report.preview import is_picture
from eda_cli.version import __version__

FEWEST_TO_COMPARE = 8
OUTLYING = 4  # robust standard deviations
GROUPS = ("failed", "unusual", "usual", "not restored")


def check_destination(report: Path, jobs: list[Job], overwrite: bool) -> None:
    if report.suffix.lower() not in (".html", ".htm", ".png"):
        raise EdaError(f"a report is a .html page or a .png picture, got {report}")
    if is_picture(report) and len(jobs) > 1:
        raise EdaError(f"{report} can show one image, but there are {len(jobs)}; name a .html page")
    used = {real(path) for job in jobs for path in (*job.source.files, job.output, job.mask, job.side_output) if path}
    if real(report) in used:
        raise EdaError(f"the report {report} would replace an input or an output; give it its own name")
    check_is_replaceable(report, overwrite)


def check_is_replaceable(report: Path, overwrite: bool) -> None:
    """An earlier report is replaced without asking, since a resumed run writes it again."""
    check_can_write(report)
    with reading(report):
        if report.exists() and not overwrite:
            with report.open("rb") as file:
                if MARKER.encode() not in file.read(1000):
                    raise exists_already(report)


def write_report(report: Path, task: str, model: str, outcomes: list[Outcome]) -> None:
    if is_picture(report):
        for outcome in outcomes:
            if outcome.preview:
                replace_file(report, outcome.preview.picture)
        return
    amounts = [next(iter(outcome.preview.figures.values())) for outcome in outcomes if outcome.preview]
    usual = _usual_range(amounts)
    entries = sorted(
        (_entry(outcome, usual) for outcome in outcomes), key=lambda e: (GROUPS.index(e["group"]), e["label"])
    )
    templates = jinja2.Environment(loader=jinja2.PackageLoader("eda_cli.report"), autoescape=True)
    page = templates.get_template("report.html").render(
        marker=MARKER,
        task=task,
        model=model,
        version=__version__,
        entries=entries,
        counts=Counter(entry["group"] for entry in entries),
    )
    replace_file(report, page.encode(errors="backslashreplace"))


def _usual_range(amounts: list[float]) -> tuple[float, float]:
    if len(amounts) < FEWEST_TO_COMPARE:
        return -np.inf, np.inf
    median = float(np.median(amounts))
    spread = max(1.48 * float(np.median(np.abs(np.subtract(amounts, median)))), 0.15 * median)
    return median - OUTLYING * spread, median + OUTLYING * spread


def _entry(outcome: Outcome, usual: tuple[float, float]) -> dict:
    entry = {
        "label": outcome.label,
        "outcome": outcome,
        "group": "failed" if outcome.status == "failed" else "not restored",
    }
    if not (preview := outcome.preview):
        return entry
    is_outlier = not usual[0] <= next(iter(preview.figures.values())) <= usual[1]
    doubts = preview.doubts or ["It changed much more or less than the others."] * is_outlier
    picture = base64.b64encode(preview.picture).decode()
    return entry | {"group": "unusual" if doubts else "usual", "doubts": doubts, "picture": picture}
