"""The report: one self-contained page, or one picture."""

import base64
import io
from collections import Counter
from functools import partial
from pathlib import Path

import jinja2
import numpy as np
from PIL import Image, ImageDraw, ImageFont, PngImagePlugin

from eda_cli.errors import EdaError
from eda_cli.io import check_can_write, exists_already, reading, replace_file
from eda_cli.jobs.job import Job, Outcome, Preview, real
from eda_cli.jobs.pipeline import Previewer
from eda_cli.tasks.scores import Tile
from eda_cli.tasks.task import Inputs, Restored
from eda_cli.version import __version__

PAGE_TILE, PICTURE_TILE = 220, 420

FEWEST_TO_COMPARE = 8
OUTLYING = 4  # robust standard deviations
GROUPS = ("failed", "unusual", "usual", "not restored")

MARKER = "eda report"
"""In every report, so that eda can tell its own from a file that it must not replace."""
CAPTION_HEIGHT = 20
BACKGROUND = (20, 20, 20)


def is_picture(report: Path) -> bool:
    """Rather than a page."""
    return report.suffix.lower() == ".png"


def previewer_for(report: Path) -> Previewer:
    """What draws each job's strip of tiles, at the size that this report shows."""
    return partial(_preview, is_picture(report))


def _preview(alone: bool, job: Job, inputs: Inputs, restored: Restored) -> Preview:
    view = job.task.view(inputs, restored)
    picture = strip(view.tiles, PICTURE_TILE if alone else PAGE_TILE, view.pixel_aspect)
    return Preview((as_png if alone else _as_jpeg)(picture), picture.size, view.figures, view.doubts)


def check_destination(report: Path, jobs: list[Job], overwrite: bool) -> None:
    """Before any job runs."""
    if report.suffix.lower() not in (".html", ".htm", ".png"):
        raise EdaError(f"a report is a .html page or a .png picture, got {report}")
    if is_picture(report) and len(jobs) > 1:
        raise EdaError(f"{report} can show one image, but there are {len(jobs)}; name a .html page")
    sides = [path for job in jobs for path in (*job.side_inputs.values(), *job.side_outputs.values())]
    used = {*map(real, sides), *(real(path) for job in jobs for path in (*job.source.files, job.output))}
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
    """Failures come first, and then the results that differ from the rest."""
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
    templates = jinja2.Environment(loader=jinja2.PackageLoader("eda_cli.jobs"), autoescape=True)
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


def strip(tiles: list[Tile], side: int, pixel_aspect: float = 1) -> Image.Image:
    """`pixel_aspect` is a pixel's height over its width."""
    rows, columns = tiles[0][1].shape[:2]
    scale = side / max(rows * pixel_aspect, columns)
    width, height = max(round(columns * scale), 1), max(round(rows * pixel_aspect * scale), 1)
    canvas = Image.new("RGB", (side * len(tiles), height + CAPTION_HEIGHT), BACKGROUND)
    pen, font = ImageDraw.Draw(canvas), ImageFont.load_default(13)
    for position, (caption, pixels) in enumerate(tiles):
        tile = Image.fromarray(np.ascontiguousarray(pixels)).resize((width, height), Image.Resampling.BICUBIC)
        canvas.paste(tile, (position * side + (side - width) // 2, CAPTION_HEIGHT))
        pen.text((position * side + 4, 2), caption, (235, 235, 235), font)
        if position:  # or two photos would read as one
            pen.line((position * side, 0, position * side, canvas.height), BACKGROUND, 2)
    return canvas


def as_png(picture: Image.Image) -> bytes:
    """With the marker."""
    buffer, text = io.BytesIO(), PngImagePlugin.PngInfo()
    text.add_text("Software", MARKER)
    picture.save(buffer, "PNG", pnginfo=text)
    return buffer.getvalue()


def _as_jpeg(picture: Image.Image) -> bytes:
    buffer = io.BytesIO()
    picture.save(buffer, "JPEG", quality=75, optimize=True)
    return buffer.getvalue()
