"""Slices for `mar` to learn from: planes of clean HU, degraded HU, the user's mask, and the detector's target."""

from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor

from eda_cli.simulation.draws import Rng, chance, clouds, log_uniform, pick_point, random_view
from eda_cli.simulation.implants import IMPLANT_KINDS, Piece, place_implant
from eda_cli.simulation.metal import FLAT_FAN, draw_acquisition, metal_artifact, quantum_noise
from eda_cli.simulation.silhouettes import blurred
from eda_cli.simulation.teeth import with_teeth
from eda_cli.tasks.metal_mask import EDGE_HU, METAL_HU
from eda_cli.training.objective import Item

KIND_SHARES = (0.18, 0.14, 0.14, 0.14, 0.4)


def given_slice(rng: Rng, item: Item, size: int) -> Tensor:
    assert item.degraded is not None and item.mask is not None
    position = rng.integers(len(item.clean))
    planes = torch.stack([item.clean[position] + 1000.0, item.degraded[position] + 1000.0, item.mask[position]])
    if max(planes.shape[1:]) > size:  # a window around the metal, since a fixed corner may hold none
        centre = pick_point(rng, planes[2])
        top, left = (
            max(min(at - size // 2, side - size), 0) for at, side in zip(centre, planes.shape[1:], strict=True)
        )
        planes = planes[:, top : top + size, left : left + size]
    clean, degraded, mask = F.pad(planes.float(), (0, size - planes.shape[2], 0, size - planes.shape[1]))
    return torch.stack([clean - 1000, degraded - 1000, mask, _as_displayed(mask, degraded - 1000)])


def simulated_slice(rng: Rng, item: Item, size: int, flat_fan_share: float) -> Tensor:
    kind = str(rng.choice(IMPLANT_KINDS, p=KIND_SHARES))
    clean, pixel_mm = _clean_slice(rng, item, size, has_teeth=chance(rng, 0.6 if kind == "fillings" else 0.12))
    metal, material = place_implant(rng, clean, pixel_mm, kind)
    scan = draw_acquisition(
        rng, FLAT_FAN if chance(rng, flat_fan_share) else "fan" if chance(rng, 0.25) else "parallel"
    )
    if scan.beam == FLAT_FAN and metal.max() > 0.5 and chance(rng, 0.6):  # a hard edge aliases most
        metal, scan = (metal > 0.5).float(), replace(scan, focal_blur=0, softness=rng.random())
    path_mm = pixel_mm * (rng.uniform(0.45, 1) if chance(rng, 0.2) else 1)  # a smaller patient, or a harder beam
    density = rng.uniform(0.6, 1.05) if chance(rng, 0.84) else log_uniform(rng, 0.2, 0.6)  # thick slices dilute it
    artifact = metal_artifact(rng, clean, metal * density, material, path_mm, scan)
    if chance(rng, 0.05):  # the scanner has already removed most of the streaks
        artifact = artifact * metal.clamp(min=0.4 * rng.random() ** 2)
    low, high = (-1024 if chance(rng, 0.6) else -3000), rng.choice([3071, 3071, 3071, 4095, 30_000, 30_000])
    degraded, clean = (clean + artifact).clamp(low, high), clean.clamp(low, high)
    displayed, mask = _as_displayed(metal, degraded), metal > (0.5 if chance(rng, 0.7) else rng.uniform(0.02, 0.9))
    if chance(rng, 0.3):  # users' masks run from the bare metal to all of its glare
        mask = mask | (_peak(metal, int(rng.integers(4))) > 0) & (degraded > METAL_HU)
    elif chance(rng, 0.3):
        mask = displayed
    return torch.stack([clean, degraded, mask, displayed])


def _peak(plane: Tensor, reach: int) -> Tensor:
    return torch.from_numpy(ndimage.maximum_filter(plane.numpy(), 2 * reach + 1))


def _as_displayed(metal: Tensor, hu: Tensor) -> Tensor:
    """The metal as a reader outlines it: its own bright pixels, and their neighbours above half of the peak."""
    return (metal > 0.5) & (hu > EDGE_HU) | (_peak(metal, 1) > 0.1) & (hu >= (_peak(hu, 2) / 2).clamp(min=METAL_HU))


def _clean_slice(rng: Rng, item: Item, size: int, has_teeth: bool) -> tuple[Tensor, float]:
    assert item.affine is not None
    plane = item.clean[rng.integers(len(item.clean))].float().clamp(min=-1024) + 1000
    side = max(plane.shape)
    plane = F.pad(plane, (0, side - plane.shape[1], 0, side - plane.shape[0]))
    zoom = rng.uniform(0.65, 1.25) * max(0.6 * size / side, 1)
    hu = random_view(rng, plane[None], size, zoom, rng.uniform(0, 6.3), 0.1, "zeros", 0.08 * rng.random())[0] - 1000
    pixel_mm = float(np.clip(np.linalg.norm(item.affine[:3, 0]) * zoom * side / size, 0.3, 4))
    hu = _with_other_tissues(rng, hu, pixel_mm)
    if has_teeth:
        hu = with_teeth(rng, hu, pixel_mm, enamel_hu=rng.uniform(2500, 4500))
    if chance(rng, 0.45):
        hu = hu + quantum_noise(rng, hu, pixel_mm, log_uniform(rng, 4, 70))
    return hu, pixel_mm


def _with_other_tissues(rng: Rng, hu: Tensor, pixel_mm: float) -> Tensor:
    """Patients differ. A network that knew each tissue's HU by heart would paint it over what was measured."""
    hu = hu + ((hu + 500) / 300).clamp(0, 1) * (rng.normal(0, 12) + rng.normal(0, 0.12) * hu.clamp(-150, 250))
    if chance(rng, 0.3):  # cortical bone at a low voltage and contrast agent: bright, but not metal
        hu = hu + (hu - 250).clamp(min=0) * (rng.uniform(2000, 4500) / hu.max().clamp(min=1100) - 1).clamp(min=0)
    if chance(rng, 0.15):
        row, column = pick_point(rng, ((hu > 0) & (hu < 300)).float())
        vein = Piece((row, column), rng.uniform(3, 8) / pixel_mm, log_uniform(rng, 1, 4), rng.uniform(0, 3.2))
        pool = blurred(vein.coverage(len(hu)), 1.15)
        hu = hu + pool * rng.uniform(1200, 2500) * (1 + 0.15 * clouds(rng, len(hu) // 8, hu.shape))
    return hu
