"""Whole test scans with an implant, and a pelvis phantom to put one in."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from eda_cli.image import Image, first_volume
from eda_cli.tasks.mar import BEAMS, IMPLANT_KINDS
from eda_cli.tasks.mar.physics.artifacts import draw_acquisition, metal_artifact
from eda_cli.tasks.mar.physics.implants import place_implant
from eda_cli.tasks.mar.slices import as_slices, axial_axis, check_is_hu
from eda_cli.training.data import volume_tensor
from eda_cli.training.draws import Rng, blurred, chosen, clouds, coordinates, normal, pick_point

IMPLANT_LENGTH_MM = 20


@dataclass(frozen=True)
class Case:
    """A degraded scan, its truth, and the metal."""

    degraded: Tensor
    truth: Tensor
    mask: Tensor


def metal_case(rng: Rng, slices: Tensor, pixel_mm: float, slice_mm: float, effects: Collection[str] = ()) -> Case:
    """(slice, row, column) in HU, with one implant that runs through the slices around a random one."""
    rows, columns = slices.shape[1:]
    side = max(rows, columns, 32)

    def square(index: int) -> Tensor:
        return F.pad(slices[index].clamp(min=-1024), (0, side - columns, 0, side - rows), value=-1000)

    (middle,) = pick_point(rng, (slices > 150).sum((1, 2)) + 0.01 * (slices > -300).sum((1, 2)))
    metal, material = place_implant(rng, square(middle), pixel_mm, chosen(rng, IMPLANT_KINDS, effects))
    scan, reach = draw_acquisition(rng, chosen(rng, BEAMS, effects)), int(IMPLANT_LENGTH_MM / 2 / slice_mm)
    degraded, mask = slices.clone(), torch.zeros_like(slices, dtype=torch.bool)
    for index in range(max(middle - reach, 0), min(middle + reach + 1, len(slices))):
        clean = square(index)
        streaked = (clean + metal_artifact(rng, clean, metal, material, pixel_mm, scan))[:rows, :columns]
        streaked = streaked.clamp(-1024, 30_000 if "extended-scale" in effects else 3071)
        degraded[index] = torch.where(slices[index] < -1024, slices[index], streaked)  # padding holds no streaks
        mask[index] = metal[:rows, :columns] > metal.max() / 2  # a wire may be thinner than a pixel
    return Case(degraded, slices, mask)


def simulate(rng: Rng, image: Image, effects: Collection[str]) -> dict[str, Image]:
    """The files of one case, by role."""
    check_is_hu(image.voxels)
    across, truth = axial_axis(image), volume_tensor(first_volume(image.voxels)).numpy()
    slices = torch.from_numpy(as_slices(truth, image)[0].astype(np.float32)).nan_to_num(-1000)
    case = metal_case(rng, slices, image.spacing[across - 1], image.spacing[across], effects)
    degraded, mask = np.empty_like(truth), np.empty_like(truth, dtype=bool)
    as_slices(degraded, image)[0] = case.degraded.round() if truth.dtype.kind == "i" else case.degraded
    as_slices(mask, image)[0] = case.mask
    return {role: Image(v, image.affine) for role, v in (("truth", truth), ("mask", mask), ("input", degraded))}


def pelvis_slice(rng: Rng, size: int) -> Tensor:
    """(row, column) in HU, about 380 mm wide."""
    y, x = coordinates((size, size)) + 0.012 * torch.stack([clouds(rng, 9, (size, size)) for _ in range(2)])
    hu = torch.full((size, size), -1000.0)
    organs = [  # mirrored left and right: centre x and y, half width and height, HU
        (0, 0, 0.9, 0.6, 30),
        (0, 0, 0.885, 0.585, -100),
        (0.4, 0.1, 0.36, 0.36, 50),
        (0, -0.36, 0.32, 0.09, 50),
        (0, 0.02, 0.27, 0.3, -90),
        (0, -0.1, 0.17, 0.14, 10),
        (0, 0.2, 0.08, 0.07, 40),
        (0, 0.19, 0.03, 0.025, -900),
        (0.33, -0.3, 0.025, 0.025, 180),
        (0.4, 0, 0.17, 0.21, 800),
        (0.4, 0, 0.155, 0.195, 220),
        (0.45, -0.02, 0.135, 0.135, 70),
        (0.45, -0.02, 0.12, 0.12, 650),
        (0.45, -0.02, 0.108, 0.108, 300),
        (0, 0.42, 0.09, 0.04, 450),
    ]
    for across, down, width, height, value in organs:
        hu[((x.abs() - across) / width) ** 2 + ((y - down) / height) ** 2 < 1] = value
    texture = (4 + 40 * (hu > 200)) * clouds(rng, size // 5, hu.shape) + 14 * normal(rng, size, size)
    return blurred(hu + texture * (hu > -500), 0.7)
