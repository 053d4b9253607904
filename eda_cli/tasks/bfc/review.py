"""What a reviewer gets of a correction without a truth: figures, flags and slices."""

import numpy as np

from eda_cli.image import Image, volume_at
from eda_cli.tasks.bfc.sharing import best_volume, volume_to_fit
from eda_cli.tasks.scores import Cut, View, aspect, cut, diverging, error_tile, grey, most_changed, plane_of
from eda_cli.tasks.task import UNFAMILIAR, Assessment
from eda_cli.tasks.values import positive

SAMPLE_SIDE = 32
BODY = 0.15  # of white, which is the 99th percentile
STRONG_PCT = 50
FAMILIAR_VIEW_MM = 100  # over 95% of the training scans are longer


def assess(image: Image, field: np.ndarray) -> Assessment:
    """The field over the body. Its roughness is what no quadratic surface explains."""
    sparse = tuple(slice(None, None, 1 + side // SAMPLE_SIDE) for side in field.shape)
    values = positive(best_volume(image)[sparse] / field[sparse])
    body = values >= BODY * _white(values) * values.any()
    gains, points = np.log(field[sparse][body], dtype=np.float64), np.argwhere(body).T / SAMPLE_SIDE
    terms = np.stack(
        [np.ones(len(gains)), *points, *(points[i] * points[j] for i in range(3) for j in range(i + 1))], 1
    )
    bends = gains - terms @ np.linalg.lstsq(terms, gains)[0]
    low, high = np.exp(np.quantile(gains, [0.02, 0.98]))
    figures = {
        "field_spread_pct": 100 * gains.std(),
        "field_roughness_pct": 100 * bends.std(),
        "field_low_ratio": low,
        "field_high_ratio": high,
    }
    flags = ("strong_field",) * bool(figures["field_spread_pct"] > STRONG_PCT)
    return Assessment(figures, flags + (UNFAMILIAR,) * _is_unfamiliar(image))


def _is_unfamiliar(image: Image) -> bool:
    shape = image.voxels.shape[:3]
    return 1 in shape or (image.has_geometry and bool(np.multiply(shape, image.spacing).max() < FAMILIAR_VIEW_MM))


def correction(field: np.ndarray, foreground: np.ndarray) -> np.ndarray:
    """The log field in per cent, without its overall gain, which is no error."""
    log_field = 100 * np.log(field)
    return log_field - np.float32(
        log_field.sum(where=foreground, dtype=np.float64) / max(np.count_nonzero(foreground), 1)
    )


def view(image: Image, after: np.ndarray, mask: np.ndarray | None, error: np.ndarray | None = None) -> View:
    """Before, after, the field, and the mask or the foreground. Of a series, the volume that suits a fit best."""
    plane, fitted = plane_of(image), volume_to_fit(image)
    before, after = (plane.view(volume_at(voxels, fitted)) for voxels in (image.voxels, after))
    sparse = np.s_[:, :: 1 + before.shape[1] // 64, :: 1 + before.shape[2] // 64]
    white = _white(values := positive(after[sparse]))
    gains = np.abs(np.nan_to_num(_log_ratio(before[sparse], after[sparse]), posinf=0, neginf=0)) * (
        values > BODY * white
    )
    limit = max(np.quantile(gains[gains > 0], 0.98) if gains.any() else 0, 0.05)

    def shown(index: int) -> Cut:
        first, second = before[index], after[index]
        tiles = [
            ("before", grey(first, 0, 1.1 * white)),
            ("after", grey(second, 0, 1.1 * white)),
            (f"field, {np.exp(-limit):.2f} to {np.exp(limit):.2f}", diverging(_log_ratio(first, second), limit)),
            ("foreground", grey(second > BODY * white if mask is None else cut(plane, mask, index), 0, 1)),
        ]
        tiles += [] if error is None else [error_tile(cut(plane, error, index), 15, "%")]
        return Cut(f"slice {index + 1} of {len(before)}", tiles)

    return View(list(map(shown, most_changed(gains.sum((1, 2))))), aspect(plane, image))


def _white(values: np.ndarray) -> float:
    return float(np.quantile(values[values > 0], 0.99)) if values.any() else 1


def _log_ratio(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        return np.where(after != 0, np.log(before / after), np.nan)
