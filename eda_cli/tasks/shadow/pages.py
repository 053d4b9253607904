"""Printed pages, where blank paper shows the light directly.

Photos and gains are logs, as (row, column, channel) of the small copy. Lengths are in its pixels.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from eda_cli.tasks.shadow.evidence import FAINT, skin_colours
from eda_cli.tasks.shadow.gain_map import NEAR, in_logs, resized
from eda_cli.tasks.shadow.outline import blur, distance_to, entering_parts, fading, labelled, local_mean

READING_PIXELS = 500_000
"""Strokes are wiped out at up to this size, at which paper still shows between them."""
STROKE = 5
"""Ink that is wider than this is a figure."""
HOLLOW = 0.12
"""So is a place that is this much darker than all that surrounds it."""


@dataclass(frozen=True)
class Page:
    blank: np.ndarray
    """The small copy, with its strokes wiped out."""
    text: np.ndarray
    """Boolean (row, column)."""


def as_page(pixels: np.ndarray, log_photo: np.ndarray) -> Page | None:
    """None unless the photo surely shows lines of text on plain paper."""
    zoom = min(math.sqrt(READING_PIXELS / pixels[..., 0].size), 1)
    copy = resized(pixels, (math.ceil(pixels.shape[0] * zoom), math.ceil(pixels.shape[1] * zoom)))
    side = int(STROKE * math.sqrt(copy.size / log_photo.size)) | 1
    wiped = cv2.morphologyEx(copy, cv2.MORPH_CLOSE, np.ones((side, side), np.uint8))
    blank = in_logs(resized(wiped, log_photo.shape).astype(np.float32) / np.iinfo(pixels.dtype).max)
    ink = (blank - log_photo).mean(2)
    density = cv2.blur(ink, (7, 7))
    margins, text = density < 0.025, density > 0.06
    if margins.mean() < 0.15 or text.mean() < 0.2:
        return None
    beside_figures = distance_to(_hollows(blank.mean(2)) > HOLLOW) >= 3
    writing = text & beside_figures
    if writing.mean() < 0.1:
        return None
    is_level = np.median(_range(blank, 3)[writing]) < 0.018  # between the strokes, which no texture is
    if not (is_level and _runs_in_lines(ink * beside_figures)):
        return None
    flesh, _, colourless = skin_colours(blank, margins)
    return Page(blank, text) if np.mean(colourless & ~flesh) > 2 / 3 else None


def evened(page: Page, gain: np.ndarray, lit: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The gain that makes paper as white as in the boolean `lit`, or as at its brightest, and where the sheet lies.

    The network's `gain` takes away hard shadows first, whose edges would pass for print. The sheet is a weight.
    """
    paper = _find_paper(page, gain)
    readable = paper & (_range(gain, 5).mean(2) < 0.2)  # wiping out strokes frays a hard shadow's edge
    if not readable.any():
        return gain, np.zeros_like(gain)
    around, near = _spread(gain, paper), np.ones((15, 15), np.uint8)
    lowest, highest = (extreme(around, near).reshape(gain.shape) for extreme in (cv2.erode, cv2.dilate))
    # The network may take a figure beside a shadow for more of it.
    bridged = cv2.dilate(_bridged(gain, paper, around), np.ones((7, 7), np.uint8)).reshape(gain.shape)
    gain = np.where(paper[..., None], gain, gain.clip(lowest, highest).clip(max=bridged))
    light = _spread(page.blank + gain, readable)
    white = np.median(light[paper & lit], 0) if (paper & lit).any() else np.quantile(light[paper], 0.9, 0)
    corners = cv2.convexHull(cv2.findNonZero(paper.astype(np.uint8)))
    sheet = cv2.fillConvexPoly(np.zeros(paper.shape, np.uint8), corners, 1) > 0
    return gain + white.astype(np.float32) - light, fading(sheet, 3, 8)[..., None]


def _find_paper(page: Page, gain: np.ndarray) -> np.ndarray:
    """Boolean (row, column): the sheet, without its figures and tinted boxes, and without the desk around it."""
    # The network may run over a figure from a shadow that comes from outside, so look both with and without those.
    restored, shaded = page.blank + gain, page.blank + gain * ~entering_parts(gain.mean(2) > FAINT)[..., None]
    is_hollow = np.maximum(_hollows(restored.mean(2)), _hollows(shaded.mean(2))) > HOLLOW
    parts = labelled(distance_to(_borders(shaded)) > 1.5)[1]
    has_text = np.bincount(parts.ravel(), page.text.ravel()) > 0.2 * np.bincount(parts.ravel())
    is_figure = (parts > 0) & ~has_text[parts] & ~entering_parts(parts > 0)
    parts = labelled(distance_to(is_hollow | is_figure | _borders(restored)) > 2)[1]
    return parts == 1 + np.bincount(parts.ravel(), page.text.ravel(), 2)[1:].argmax()


def _borders(blank: np.ndarray) -> np.ndarray:
    """Print ends more abruptly than a soft shadow, or has a colour."""
    smooth = cv2.medianBlur(blank, 5).reshape(blank.shape)
    near, wide = (_range(smooth.mean(2), side) for side in (3, 7))
    colour = _range(smooth - smooth.mean(2, keepdims=True), 5).max(2)
    return (near > (0.6 * wide).clip(0.05, 0.2)) | (colour > 0.05)


def _spread(values: np.ndarray, paper: np.ndarray) -> np.ndarray:
    """The values on the paper, slightly smoothed, and carried on over the rest."""
    weights, field = paper.astype(np.float32)[..., None], local_mean(values, paper, 32)
    for sigma in (12, 5, 2):
        field = field + blur((values - field) * weights, sigma) / (blur(weights, sigma) + 0.05)
    return field


def _bridged(gain: np.ndarray, paper: np.ndarray, fallback: np.ndarray) -> np.ndarray:
    """The paper's gain, carried over each figure along the lines whose ends agree, as a shadow's edge runs."""
    shape, reach = (len(gain) // 4, gain.shape[1] // 4), 16
    planes = resized(np.dstack([gain, np.ones_like(gain[..., 0])]) * paper[..., None], shape)
    total, weights = 1e-3 * resized(fallback, shape), 1e-3
    for angle in np.linspace(0, np.pi, 16, endpoint=False):
        tip = (round(reach * (1 + math.cos(angle))), round(reach * (1 + math.sin(angle))))
        ray = cv2.line(np.zeros((2 * reach + 1,) * 2, np.float32), (reach, reach), tip, 1)
        ends = np.stack(
            [cv2.filter2D(planes, -1, each, borderType=cv2.BORDER_CONSTANT) for each in (ray, ray[::-1, ::-1])]
        )
        seen = ends[..., -1:].clip(min=1e-3)
        means = ends[..., :-1] / seen
        weight = (seen.min(0) > 1) / (np.ptp(means, axis=0).mean(2, keepdims=True) + 0.02) ** 2
        total, weights = total + weight * means.mean(0), weights + weight
    return resized(total / weights, gain.shape).astype(np.float32)


def _runs_in_lines(ink: np.ndarray) -> bool:
    """Text resembles itself when moved along a line, and its opposite when moved by half a line. Hair does not."""
    strokes = ink.clip(0, 0.4) - blur(ink.clip(0, 0.4), 3)
    likeness = np.fft.irfft2(np.abs(np.fft.rfft2(strokes)) ** 2, ink.shape)
    shift = np.hypot(*np.meshgrid(*(np.fft.fftfreq(side, 1 / side) for side in ink.shape), indexing="ij"))
    along, across = likeness[(shift > 6) & (shift < 10)].max(), likeness[shift < 12].min()
    return bool(along > 0.35 * likeness[0, 0] and -across > 0.22 * likeness[0, 0])


def _range(image: np.ndarray, side: int) -> np.ndarray:
    return cv2.morphologyEx(image, cv2.MORPH_GRADIENT, np.ones((side, side), np.uint8)).reshape(image.shape)


def _hollows(brightness: np.ndarray) -> np.ndarray:
    """How deep water would stand on each pixel, if it could drain out of the picture."""
    ground = resized(brightness, (len(brightness) // 2, brightness.shape[1] // 2))[..., 0]
    level = ground.copy()
    level[1:-1, 1:-1] = ground.max()
    for _ in range(max(ground.shape)):
        level = np.maximum(cv2.erode(level, NEAR), ground)
    return resized(level - ground, brightness.shape)[..., 0]
