"""A dental arch. Its enamel can saturate a CT scale as metal does, and few training slices cut through any."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from eda_cli.simulation.draws import Rng, chance, clouds, pick_point
from eda_cli.simulation.implants import Piece
from eda_cli.simulation.silhouettes import blurred

CROWN_WIDTHS_MM = (7.5, 6.5, 7.5, 7, 7, 10.5, 10)  # from the first incisor to the second molar
TURNS = (0.2, 0.55, 0.95, 1.2, 1.3, 1.38, 1.45)  # of the arch at each tooth, in radians


def with_teeth(rng: Rng, hu: Tensor, pixel_mm: float, enamel_hu: float) -> Tensor:
    """A square slice with an arch somewhere in its soft tissue. The slice is tilted, so it cuts crowns and roots."""
    centre = np.array(pick_point(rng, blurred((hu > -150) & (hu < 200), 12 / pixel_mm) ** 8), float)
    teeth = _arch(rng, centre, rng.uniform(0.8, 1.15) / pixel_mm)
    level, tilt = rng.uniform(0.1, 1), rng.normal(0, 0.012 * pixel_mm, 2)
    outer, dentine, pulp = torch.zeros(3, *hu.shape)
    for tooth in teeth:
        height = np.clip(level + tilt @ (tooth.centre - centre) + rng.normal(0, 0.12), 0, 1)  # 1 at the cusps
        enamel = tooth.radius * 0.9 * height**2
        outer = outer.maximum(tooth.coverage(len(hu)))
        dentine = dentine.maximum(replace(tooth, radius=tooth.radius - enamel).coverage(len(hu)))
        if height < 0.5:
            pulp = pulp.maximum(replace(tooth, radius=tooth.radius * (0.5 - height)).coverage(len(hu)))
    density = (outer - rng.uniform(0.35, 0.55) * dentine - 0.4 * pulp) * (
        1 + 0.05 * clouds(rng, len(hu) // 6, hu.shape)
    )
    share, added = blurred(torch.stack([outer, enamel_hu * density]), rng.uniform(0.4, 1.1))
    if chance(rng, 0.35):  # a bone kernel overshoots
        added = added + rng.uniform(0.3, 1.2) * (added - blurred(added, 1.2))
    return hu * (1 - share) + added


def _arch(rng: Rng, centre: np.ndarray, per_mm: float) -> list[Piece]:
    teeth, facing = [], rng.uniform(0, 2 * math.pi)
    for side in (-1, 1):
        point = centre - 20 * per_mm * np.array([math.sin(facing), math.cos(facing)])
        for width, turn in zip(CROWN_WIDTHS_MM, TURNS, strict=True):
            angle = facing + side * (math.pi / 2 - turn)
            step = width * per_mm * np.array([math.sin(angle), math.cos(angle)])
            if chance(rng, 0.9):
                radius, elongation = width * per_mm * rng.uniform(0.38, 0.48), rng.uniform(1, 1.25)
                shape = rng.uniform(2, 3.2), int(rng.integers(2, 6)), rng.uniform(0, 0.1)
                teeth.append(Piece(tuple(point + step / 2), radius, elongation, angle, *shape))
            point = point + step
    return teeth
