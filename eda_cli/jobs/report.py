"""The report: one self-contained page, or one picture."""

import base64
import io
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, repeat
from pathlib import Path

import jinja2
import numpy as np
from PIL import Image, ImageDraw, ImageFont, PngImagePlugin

from eda_cli.errors import EdaError
from eda_cli.io import check_can_write, exists_already, reading, replace_file
from eda_cli.jobs.job import Job, Outcome, Picture, Preview, real
from eda_cli.jobs.pipeline import Previewer
from eda_cli.tasks.scores import Tile
from eda_cli.tasks.task import COMMON_FLAGS, Inputs, Restored, Task
from eda_cli.version import __version__

PAGE_SIDES = (640, 640, 256)
"""The most pixels along a side: of before, of after, and of any other tile."""
PICTURE_TILE = 420
PAGE_BYTES = 60_000_000
"""Of pictures, beyond which the usual results show fewer slices."""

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
    """What draws each job's pictures, at the size that this report shows."""
    return partial(_preview, is_picture(report))


def _preview(alone: bool, job: Job, inputs: Inputs, restored: Restored) -> Preview:
    view = job.task.view(inputs, restored)
    if not alone:
        return {title: list(_pictures(tiles, view.pixel_aspect)) for title, tiles in view.cuts}
    title, tiles = view.cuts[0]
    picture = strip([*tiles[:-1], (f"{tiles[-1][0]}   {title}", tiles[-1][1])], PICTURE_TILE, view.pixel_aspect)
    return {title: [Picture(title, as_png(picture), picture.size)]}


def _pictures(tiles: list[Tile], pixel_aspect: float) -> Iterator[Picture]:
    """With no more pixels than they have, since the browser enlarges them."""
    for (caption, pixels), side in zip(tiles, chain(PAGE_SIDES, repeat(PAGE_SIDES[-1])), strict=False):
        picture, buffer = Image.fromarray(np.ascontiguousarray(pixels)), io.BytesIO()
        picture.thumbnail((side, side))
        is_enlarged = 2 * max(picture.size) < side  # which would show the blocks
        picture.save(buffer, "JPEG", quality=95 if is_enlarged else 80, optimize=True)
        yield Picture(caption, buffer.getvalue(), _fitted(pixels.shape, PAGE_SIDES[0], pixel_aspect))


def _fitted(shape: tuple[int, ...], side: int, pixel_aspect: float) -> tuple[int, int]:
    """(width, height), of which the longer is `side`."""
    scale = side / max(shape[0] * pixel_aspect, shape[1])
    return max(round(shape[1] * scale), 1), max(round(shape[0] * pixel_aspect * scale), 1)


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


@dataclass
class Entry:
    """One job on the page."""

    outcome: Outcome
    group: str
    doubts: list[str]
    cuts: list[tuple[str, list[Picture]]]


def write_report(report: Path, task: Task, model: str, outcomes: list[Outcome]) -> None:
    """Failures come first, and then the results that are flagged or differ from the rest."""
    if is_picture(report):
        for (picture,) in (tiles for outcome in outcomes for tiles in (outcome.preview or {}).values()):
            replace_file(report, picture.data)
        return
    usual = _usual_range([amount for each in outcomes if (amount := _amount_to_compare(each))])
    entries = [_entry(outcome, task, usual) for outcome in outcomes]
    entries.sort(key=lambda entry: (GROUPS.index(entry.group), entry.outcome.label))
    _fit_into_page(entries)
    templates = jinja2.Environment(loader=jinja2.PackageLoader("eda_cli.jobs"), autoescape=True)
    templates.filters["base64"] = lambda data: base64.b64encode(data).decode()
    page = templates.get_template("report.html").render(
        marker=MARKER,
        task=task.name,
        model=model,
        version=__version__,
        entries=entries,
        columns=list(dict.fromkeys(name for outcome in outcomes for name in outcome.figures)),
        counts=Counter(entry.group for entry in entries),
    )
    replace_file(report, page.encode(errors="backslashreplace"))


def _fit_into_page(entries: list[Entry]) -> None:
    """Drops the least changed slices, of the usual results first. Every job keeps one."""

    def size(cut: tuple[str, list[Picture]]) -> int:
        return sum(len(picture.data) for picture in cut[1])

    excess = sum(size(cut) for entry in entries for cut in entry.cuts) - PAGE_BYTES
    spare = [
        (GROUPS.index(e.group), rank, number) for number, e in enumerate(entries) for rank in range(1, len(e.cuts))
    ]
    for _, _, number in sorted(spare, reverse=True):
        if excess > 0:
            excess -= size(entries[number].cuts.pop())


def _amount_to_compare(outcome: Outcome) -> float:
    """How much changed. Zero is left out: where most scans have no metal, all that have would stand out."""
    return 0 if outcome.flags else next(iter(outcome.figures.values()), 0)


def _usual_range(amounts: list[float]) -> tuple[float, float]:
    if len(amounts) < FEWEST_TO_COMPARE:
        return -np.inf, np.inf
    median = float(np.median(amounts))
    spread = max(1.48 * float(np.median(np.abs(np.subtract(amounts, median)))), 0.15 * median)
    return median - OUTLYING * spread, median + OUTLYING * spread


def _entry(outcome: Outcome, task: Task, usual: tuple[float, float]) -> Entry:
    if not outcome.preview:
        return Entry(outcome, "failed" if outcome.status == "failed" else "not restored", [], [])
    doubts = [{**task.flags, **COMMON_FLAGS}.get(flag, flag) for flag in outcome.flags]
    if (amount := _amount_to_compare(outcome)) and not usual[0] <= amount <= usual[1]:
        doubts = ["It changed much more or less than the others."]
    return Entry(outcome, "unusual" if doubts else "usual", doubts, list(outcome.preview.items()))


def strip(tiles: list[Tile], side: int, pixel_aspect: float = 1) -> Image.Image:
    """`pixel_aspect` is a pixel's height over its width."""
    width, height = _fitted(tiles[0][1].shape, side, pixel_aspect)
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
