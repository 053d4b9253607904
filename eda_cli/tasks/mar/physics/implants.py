"""Metal objects, placed in a CT slice where they belong, and teeth, whose enamel can saturate a scale as they do."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from eda_cli.training.draws import Rng, blurred, chance, clouds, log_uniform, pick_point

CELL = 4  # places are chosen on a grid of this many pixels

CROWN_WIDTHS_MM = (7.5, 6.5, 7.5, 7, 7, 10.5, 10)  # from the first incisor to the second molar
TURNS = (0.2, 0.55, 0.95, 1.2, 1.3, 1.38, 1.45)  # of the arch at each tooth, in radians


@dataclass(frozen=True)
class Piece:
    """A rounded, perhaps lobed or hollow bar. Lengths are in pixels."""

    centre: tuple[float, float]
    radius: float
    elongation: float = 1
    angle: float = 0
    squareness: float = 2
    lobes: int = 3
    lobe_depth: float = 0
    hollow: float = 0

    def coverage(self, size: int) -> Tensor:
        """The share of each pixel that the piece fills."""
        canvas = torch.zeros(size, size)
        reach = 1.7 * self.radius * self.elongation + 2
        window = tuple(slice(max(int(middle - reach), 0), max(int(middle + reach) + 1, 0)) for middle in self.centre)
        y, x = torch.arange(size)[window[0], None] - self.centre[0], torch.arange(size)[window[1]] - self.centre[1]
        along = (x * math.cos(self.angle) + y * math.sin(self.angle)) / self.elongation
        across = y * math.cos(self.angle) - x * math.sin(self.angle)
        distance = (along.abs() ** self.squareness + across.abs() ** self.squareness) ** (1 / self.squareness)
        distance = distance * (1 + self.lobe_depth * (self.lobes * across.atan2(along) + 2 * self.angle).sin())
        solid = (self.radius - distance + 0.5).clamp(0, 1)
        canvas[window] = solid * (distance - self.hollow * self.radius).clamp(0, 1) if self.hollow else solid
        return canvas


def place_implant(rng: Rng, hu: Tensor, pixel_mm: float, kind: str) -> tuple[Tensor, str]:
    """The share of each pixel of a square slice that is metal, and the metal's name."""
    place = {"hip": _hip, "screws": _screws, "fillings": _fillings, "wires": _wires, "fragments": _fragments}[kind]
    pieces, metals = place(rng, F.avg_pool2d(hu[None], CELL)[0], 1 / pixel_mm)
    return torch.stack([piece.coverage(len(hu)) for piece in pieces]).amax(0), str(rng.choice(metals))


def _around(mask: Tensor, cells: int) -> Tensor:
    return F.avg_pool2d(mask.float()[None], 2 * cells + 1, 1, cells)[0]


def _site(rng: Rng, coarse: Tensor, preference: Tensor) -> tuple[float, float]:
    """A point in the body, which is likelier where `preference` is high."""
    row, column = pick_point(rng, (_around(coarse > -300, 2) > 0.85) * (preference + 1e-6))
    return (row + rng.random()) * CELL, (column + rng.random()) * CELL


def _near(rng: Rng, point: tuple[float, float], spread: float) -> tuple[float, float]:
    return rng.normal(point[0], spread), rng.normal(point[1], spread)


def _hip(rng: Rng, coarse: Tensor, per_mm: float) -> tuple[list[Piece], list[str]]:
    """A stem, or a head in its cup, in the thickest bone."""
    pieces = []
    for _ in range(1 + chance(rng, 0.35)):
        centre, radius = _site(rng, coarse, _around(coarse > 150, 3) ** 4), rng.uniform(6, 16) * per_mm
        pieces.append(Piece(centre, radius, rng.uniform(1, 1.6), rng.uniform(0, 3.2), rng.uniform(1.8, 3)))
        if chance(rng, 0.3):
            pieces.append(Piece(_near(rng, centre, per_mm), radius * rng.uniform(1.5, 1.9), hollow=0.8))
    return pieces, ["titanium", "steel"]


def _screws(rng: Rng, coarse: Tensor, per_mm: float) -> tuple[list[Piece], list[str]]:
    """Long bars through bone, alone or as a converging pair."""
    (row, column), angle = _site(rng, coarse, _around(coarse > 200, 2) ** 3), rng.uniform(0, 3.2)
    radius, elongation, gap = rng.uniform(1.5, 3.5) * per_mm, log_uniform(rng, 1, 9), rng.uniform(10, 18) * per_mm
    pieces = []
    for side in (-1, 1) if chance(rng, 0.6) else (0,):
        centre = row + side * gap * math.cos(angle), column - side * gap * math.sin(angle)
        pieces.append(Piece(centre, radius, elongation, angle + side * rng.uniform(0, 0.35), rng.uniform(2, 5)))
    return pieces, ["titanium", "titanium", "steel"]


def _fillings(rng: Rng, coarse: Tensor, per_mm: float) -> tuple[list[Piece], list[str]]:
    """Small lumps in the densest tissue, which in a jaw is the teeth."""
    density = (coarse.clamp(min=0) / coarse.max().clamp(min=1)) ** 6
    sites = [_site(rng, coarse, density) for _ in range(rng.integers(1, 6))]
    return [_lump(rng, site, rng.uniform(1.3, 5) * per_mm) for site in sites], ["amalgam", "amalgam", "steel"]


def _wires(rng: Rng, coarse: Tensor, per_mm: float) -> tuple[list[Piece], list[str]]:
    """Wires, clips and leads, mostly along the surface of a bone."""
    bone = _around(coarse > 200, 1)
    site = _site(rng, coarse, bone * (1 - bone) + 0.005)
    pieces = [
        Piece(_near(rng, site, 7 * per_mm), rng.uniform(0.5, 1.3) * per_mm, log_uniform(rng, 1, 8), rng.uniform(0, 3.2))
        for _ in range(rng.integers(1, 5))
    ]
    return pieces, ["steel", "steel", "amalgam"]


def _fragments(rng: Rng, coarse: Tensor, per_mm: float) -> tuple[list[Piece], list[str]]:
    """Ports, plates and foreign bodies of any size, anywhere in the body."""
    count, preference = int(1.5 + 6 * rng.random() ** 3), 1 + 8.0 * (coarse > 250)
    radius, sites = log_uniform(rng, 1.8, 22) / math.sqrt(count) * per_mm, [_site(rng, coarse, preference)]
    clustered = chance(rng, 0.4)
    for _ in range(count - 1):
        sites.append(_near(rng, sites[0], 14 * per_mm) if clustered else _site(rng, coarse, preference))
    return [_lump(rng, site, radius * rng.uniform(0.6, 1.2)) for site in sites], ["titanium", "titanium", "steel"]


def _lump(rng: Rng, centre: tuple[float, float], radius: float) -> Piece:
    return Piece(
        centre,
        radius,
        elongation=log_uniform(rng, 1, 2.2),
        angle=rng.uniform(0, 3.2),
        squareness=rng.uniform(1.6, 4),
        lobes=int(rng.integers(2, 6)),
        lobe_depth=rng.uniform(0, 0.2),
        hollow=0.7 * (radius > 7 and chance(rng, 0.2)),
    )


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
