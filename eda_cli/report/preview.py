"""The small record that a job leaves for the report, so that no image stays in memory."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from eda_cli.jobs.job import Job
from eda_cli.jobs.loading import Inputs
from eda_cli.jobs.running import Previewer
from eda_cli.report import drawing, views

PAGE_TILE, PICTURE_TILE = 220, 420


@dataclass(frozen=True)
class Preview:
    picture: bytes
    size: tuple[int, int]
    figures: dict[str, float]
    doubts: list[str]


def is_picture(report: Path) -> bool:
    return report.suffix.lower() == ".png"


def previewer_for(report: Path) -> Previewer:
    return partial(_preview, is_picture(report))


def _preview(alone: bool, job: Job, inputs: Inputs, after: np.ndarray, side: np.ndarray | None) -> Preview:
    mask = inputs.mask if side is None else side
    if job.task == "bfc":
        view = views.bfc_view(inputs.before, after, inputs.mask)
    elif job.task == "mar":
        view = views.mar_view(inputs.before, after, mask)
    else:
        view = views.shadow_view(inputs.before.pixels, after, mask)
    picture = drawing.strip(view.tiles, PICTURE_TILE if alone else PAGE_TILE, view.pixel_aspect)
    return Preview((drawing.as_png if alone else drawing.as_jpeg)(picture), picture.size, view.figures, view.doubts)
