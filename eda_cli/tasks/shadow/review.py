"""What a reviewer gets of a restored photo without a truth: figures, flags and pictures."""

import numpy as np

from eda_cli.tasks.scores import Cut, View, diverging, error_tile, grey
from eda_cli.tasks.task import UNFAMILIAR, Assessment

ASSESSED_SIDE, SHOWN_SIDE = 256, 1280
BRIGHTENED = 0.1  # in the log gain
LARGE_AREA_PCT = 70
DEEP_GAIN = 5  # over 95% of the simulated shadows are shallower


def assess(before: np.ndarray, after: np.ndarray) -> Assessment:
    """Of (row, column, channel) photos."""
    gain = _log_gain(*(_thinned(pixels, ASSESSED_SIDE) for pixels in (before, after)))
    area = 100 * (gain > BRIGHTENED).mean()
    figures = {"area_brightened_pct": area, "peak_gain_ratio": np.exp(np.quantile(gain, 0.999))}
    flags = ("unchanged",) * (not gain.any()) + ("large_change",) * bool(area > LARGE_AREA_PCT)
    return Assessment(figures, flags + (UNFAMILIAR,) * bool(figures["peak_gain_ratio"] > DEEP_GAIN))


def view(before: np.ndarray, after: np.ndarray, mask: np.ndarray | None, error: np.ndarray | None = None) -> View:
    """Before, after, the gain and the shadow."""
    first, second = (_thinned(pixels, SHOWN_SIDE) for pixels in (before, after))
    gain = _log_gain(first, second)
    shown = gain > BRIGHTENED if mask is None or mask.shape != before.shape[:2] else _every_nth(mask, SHOWN_SIDE)
    tiles = [
        ("before", first.repeat(3 // first.shape[2], 2)),
        ("after", second.repeat(3 // second.shape[2], 2)),
        ("gain, up to 4", diverging(gain, np.log(4))),
        ("shadow", grey(shown, 0, 1)),
    ]
    tiles += [] if error is None else [error_tile(_every_nth(error, SHOWN_SIDE), 25, "levels")]
    return View([Cut("", tiles)])


def _every_nth(pixels: np.ndarray, side: int) -> np.ndarray:
    step = -(-max(pixels.shape[:2]) // side)
    return pixels[::step, ::step]


def _thinned(pixels: np.ndarray, side: int) -> np.ndarray:
    return grey(_every_nth(pixels, side), 0, np.iinfo(pixels.dtype).max)


def _log_gain(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    return np.log((after.mean(2) + 5) / (before.mean(2) + 5))
