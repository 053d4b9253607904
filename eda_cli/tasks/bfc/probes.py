"""Measuring a corrector on real scans, which have no truth: add a coil that it should remove, and a mass to keep."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import ndimage

from eda_cli.image import Image
from eda_cli.runtime.model import Model
from eda_cli.tasks.bfc.network import BiasNetwork
from eda_cli.tasks.bfc.restore import check_varies, correct_bias
from eda_cli.tasks.bfc.scores import n4
from eda_cli.tasks.bfc.sharing import best_volume
from eda_cli.tasks.scores import Scores
from eda_cli.tasks.values import positive

MASS_RADIUS_MM, MASS_EDGE_MM, MASS_GAIN = 20, 4, 1.5
CORE_MM, RING_MM = 16, (30, 60)
"""From the mass's centre: where its brightness is read, and where that of its surroundings is."""
BODY = 0.2  # of the typical intensity
N4_LEVELS = {"N4 stiff": 3, "N4 loose": 4}


def probe(scan: Image, model: Model[BiasNetwork], with_peer: bool) -> dict[str, Scores]:
    """By method: what is left of the coil, and how much of the mass's contrast went into the field, in per cent."""
    volume = positive(best_volume(scan.without_padding()[0]))
    check_varies(volume)
    scan = Image(volume, scan.affine)
    smooth = ndimage.gaussian_filter(volume, min(scan.spacing) / np.array(scan.spacing))
    body = (smooth > BODY * np.square(smooth, dtype=np.float64).sum() / smooth.sum(dtype=np.float64)) & (volume > 0)
    coil, distance = _coil(scan), _distance_from_bulk(scan, body)
    mass = MASS_GAIN ** ((1 - np.tanh((distance - MASS_RADIUS_MM) / (2 * MASS_EDGE_MM))) / 2)
    distance = distance[body]
    core, ring = distance < CORE_MM, (distance > RING_MM[0]) & (distance < RING_MM[1])
    has_room = core.any() and ring.any() and (distance > RING_MM[0]).mean() > 0.5

    def contrast(log_gain: np.ndarray) -> float:
        return float(log_gain[core].mean() - log_gain[ring].mean())

    def scores(correct: Callable[[Image], np.ndarray]) -> Scores:
        def log_result(gain: np.ndarray | int) -> np.ndarray:
            return np.log(correct(replace(scan, voxels=volume * gain))[body])

        plain = log_result(1)
        found = {"coil_error_pct": 100 * float((log_result(coil) - plain).std())}
        if has_room:
            found["mass_lost_pct"] = 100 * abs(1 - contrast(log_result(mass) - plain) / contrast(np.log(mass[body])))
        return found

    methods = {"input": lambda image: image.voxels, "eda": lambda image: correct_bias(image, model).voxels}
    peers = {name: partial(n4, levels=levels, body=body) for name, levels in N4_LEVELS.items() if with_peer}
    return {name: scores(correct) for name, correct in (methods | peers).items()}


def _millimetres(scan: Image) -> list[np.ndarray]:
    """Along each axis from the first voxel, shaped to broadcast."""
    sides = zip(scan.voxels.shape, scan.spacing, strict=True)
    return list(np.ix_(*(step * np.arange(side, dtype=np.float32) for side, step in sides)))


def _coil(scan: Image) -> np.ndarray:
    """The gain of one loop that lies just beyond the second longest side."""
    extent = np.multiply(scan.spacing, scan.voxels.shape)
    centre, across = extent / 2, np.argsort(-extent)[1]
    centre[across] *= -0.1
    squared = sum((along - float(at)) ** 2 for along, at in zip(_millimetres(scan), centre, strict=True))
    return 0.15 + 2 * np.power(1 + squared / float(0.42 * extent.max()) ** 2, -1.5)


def _distance_from_bulk(scan: Image, body: np.ndarray) -> np.ndarray:
    """In millimetres from the place that has most body around it."""
    bulk = body.astype(np.float32)
    for _ in range(3):
        bulk = ndimage.uniform_filter(
            bulk, [round(MASS_RADIUS_MM / step) * 2 + 1 for step in scan.spacing], mode="constant"
        )
    centre = np.multiply(np.unravel_index((bulk * body).argmax(), body.shape), scan.spacing)
    return np.sqrt(sum((along - float(at)) ** 2 for along, at in zip(_millimetres(scan), centre, strict=True)))
