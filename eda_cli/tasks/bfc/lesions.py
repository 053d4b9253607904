"""What is brighter or darker than its surroundings, and is no bias. Sizes are in millimetres."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from eda_cli.runtime.resampling import resize
from eda_cli.tasks.bfc.anatomy import axes_of, smooth_noise
from eda_cli.training.draws import Rng, chance, log_uniform, pick_point


def draw_lump(rng: Rng, where: Tensor, size_mm: Tensor, radius_mm: float) -> Tensor:
    """Each voxel's distance in mm beyond the edge of a roundish lump, centred by the weights `where`."""
    coarse = [-(-side // 2) for side in where.shape]
    centre = pick_point(rng, where[::2, ::2, ::2])
    stretch = rng.lognormal(0, 0.2 * rng.random(), 3)
    offsets = [
        (axis - axis.flatten()[index]) * size * factor / 2
        for axis, index, size, factor in zip(axes_of(coarse), centre, size_mm.tolist(), stretch.tolist(), strict=True)
    ]
    distance = (offsets[0] ** 2 + offsets[1] ** 2 + offsets[2] ** 2).sqrt()
    return resize(distance * (0.25 * rng.random() ** 2 * smooth_noise(rng, 10, coarse)).exp() - radius_mm, where.shape)


def solidity(tissue: Tensor) -> Tensor:
    """High deep in the body, and zero outside it."""
    coarse = F.avg_pool3d(F.pad(resize(tissue.float(), (12, 12, 12)), (1,) * 6)[None], 3, 1)[0]
    return resize(coarse**4, tissue.shape) * tissue


def draw_mass(
    rng: Rng, intensity: Tensor, tissue: Tensor, size_mm: Tensor, enhancing: float = 0.25
) -> tuple[Tensor, Tensor]:
    """The log gain of a soft bright or dark mass, and each voxel's distance in mm beyond its edge."""
    radius_mm = min(rng.uniform(10, 36), 0.3 * float(size_mm.max()))
    enhances = chance(rng, enhancing)  # only the brighter tissue takes up contrast
    beyond = draw_lump(rng, solidity(tissue) * (intensity**2 if enhances else 1), size_mm, radius_mm)
    height = rng.uniform(0.2, 0.9) * (1 if enhances or chance(rng, 0.7) else -1)
    gain = height * (-beyond / rng.uniform(1.5, 6)).sigmoid()
    if enhances:
        level = (gain * intensity).sum() / gain.sum()
        gain = gain * (2 * intensity / level.clamp(min=1e-3) - 0.7).clamp(0, 1)
    return gain, beyond


def add_lesion(rng: Rng, healthy: Tensor, tissue: Tensor, size_mm: Tensor) -> tuple[Tensor, Tensor]:
    """The intensity with a sharp-edged lump of another brightness, and where that is."""
    beyond = draw_lump(rng, solidity(tissue), size_mm, min(log_uniform(rng, 8, 50), 0.3 * float(size_mm.max())))
    inside = (0.5 - beyond / rng.uniform(1, 4)).clamp(0, 1) * tissue
    level = (healthy * inside).sum() / inside.sum().clamp(min=1e-6)
    gain = rng.uniform(0.4, 0.85) if chance(rng, 0.4) else log_uniform(rng, 1.15, 2 if chance(rng, 0.85) else 5)
    texture = (0.3 * rng.random() ** 2 * smooth_noise(rng, 20, healthy.shape)).exp()
    return torch.lerp(healthy, gain * level * texture, inside), beyond < 0


def draw_bright_object(rng: Rng, tissue: Tensor) -> Tensor:
    """A marker, a bag of fluid or a wrapped-in limb: a ball or a block in the air, from 0 to 1."""
    air = (1 - resize(resize(tissue.float(), (8, 8, 8)), (24, 24, 24))).clamp(min=0) ** 16
    centre = (2 * np.array(pick_point(rng, air)) + 1) / 24 - 1
    radii = rng.uniform(0.08, 0.35) * rng.uniform(0.6, 1.5, 3)
    power = rng.choice([2, 8])
    x, y, z = (((axis - c) / r) ** power for axis, c, r in zip(axes_of(tissue.shape), centre, radii, strict=True))
    return (8 * (1 - x - y - z)).clamp(0, 1)
