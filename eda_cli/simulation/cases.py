"""Whole test cases on an image's own grid: a degraded input, its truth, and a mask."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from eda_cli.errors import EdaError
from eda_cli.networks.separable import resize
from eda_cli.simulation import mri
from eda_cli.simulation.bias_fields import FIELD_KINDS, draw_field
from eda_cli.simulation.draws import Rng, pick_point
from eda_cli.simulation.implants import IMPLANT_KINDS, place_implant
from eda_cli.simulation.metal import BEAMS, draw_acquisition, metal_artifact
from eda_cli.simulation.scenes import add_dark_object, draw_document
from eda_cli.simulation.shadow import cast_shadow, draw_matte

EFFECTS = {
    "bfc": (*FIELD_KINDS, "labels", "lesion", "thick-slices", "single-slice", "partial-view", "no-noise"),
    "mar": (*IMPLANT_KINDS, *BEAMS, "extended-scale"),
    "shadow": ("document", "dark-object"),
}
IMPLANT_LENGTH_MM = 20


@dataclass(frozen=True)
class Case:
    degraded: Tensor
    truth: Tensor
    mask: Tensor
    """The body, the metal or the shadow."""
    field: Tensor | None = None
    to_source: np.ndarray | None = None
    """Where the grid has changed: from its voxel indices to the source's."""


def bias_case(rng: Rng, volume: Tensor, effects: Collection[str] = ()) -> Case:
    """The truth has the input's noise, so input = truth × field."""
    volume = 1000 * mri.paint_labels(rng, mri.tissue_classes(volume)) if "labels" in effects else volume.clamp(min=0)
    if not volume.max() > 0:
        raise EdaError("it has nothing above zero; give an MR magnitude image")
    volume, to_source = _acquired(rng, volume, effects)
    typical = mri.typical_intensity(volume)
    body = volume > 0.25 * typical
    if "lesion" in effects:
        volume = mri.add_lesion(rng, volume, body)
    kind = _chosen(rng, FIELD_KINDS, effects)
    field = draw_field(rng, body, kind, rng.uniform(0.15, 0.45) if kind == "array" else rng.uniform(0.05, 0.2)).exp()
    degraded = volume * field
    if "no-noise" not in effects:
        degraded = mri.add_rician_noise(rng, degraded, rng.uniform(0.005, 0.03) * typical)
    return Case(degraded, degraded / field, body, field, to_source)


def metal_case(rng: Rng, slices: Tensor, pixel_mm: float, slice_mm: float, effects: Collection[str] = ()) -> Case:
    """(slice, row, column) in HU, with one implant that runs through the slices around a random one."""
    rows, columns = slices.shape[1:]
    side = max(rows, columns, 32)

    def square(index: int) -> Tensor:
        return F.pad(slices[index].clamp(min=-1024), (0, side - columns, 0, side - rows), value=-1000)

    (middle,) = pick_point(rng, (slices > 150).sum((1, 2)) + 0.01 * (slices > -300).sum((1, 2)))
    metal, material = place_implant(rng, square(middle), pixel_mm, _chosen(rng, IMPLANT_KINDS, effects))
    scan, reach = draw_acquisition(rng, _chosen(rng, BEAMS, effects)), int(IMPLANT_LENGTH_MM / 2 / slice_mm)
    degraded, mask = slices.clone(), torch.zeros_like(slices, dtype=torch.bool)
    for index in range(max(middle - reach, 0), min(middle + reach + 1, len(slices))):
        clean = square(index)
        streaked = (clean + metal_artifact(rng, clean, metal, material, pixel_mm, scan))[:rows, :columns]
        streaked = streaked.clamp(-1024, 30_000 if "extended-scale" in effects else 3071)
        degraded[index] = torch.where(slices[index] < -1024, slices[index], streaked)  # padding holds no streaks
        mask[index] = metal[:rows, :columns] > metal.max() / 2  # a wire may be thinner than a pixel
    return Case(degraded, slices, mask)


def shadow_case(rng: Rng, photo: Tensor, effects: Collection[str] = ()) -> Case:
    """(channel, row, column) from 0 to 1."""
    channels, rows, columns = photo.shape
    if "document" in effects:
        photo = draw_document(rng, max(rows, columns))[:channels, :rows, :columns]
    if "dark-object" in effects:
        photo = add_dark_object(rng, photo)[:channels]
    matte = draw_matte(rng, (rows, columns))
    return Case(cast_shadow(rng, photo, matte), photo, matte > 0.5)


def _chosen(rng: Rng, options: Sequence[str], effects: Collection[str]) -> str:
    return str(rng.choice([option for option in options if option in effects] or options))


def _acquired(rng: Rng, volume: Tensor, effects: Collection[str]) -> tuple[Tensor, np.ndarray]:
    to_source = np.eye(4)
    if "partial-view" in effects:
        axis = int(rng.integers(3))
        length = max(round(volume.shape[axis] * rng.uniform(0.4, 0.7)), 1)
        start = int(rng.integers(volume.shape[axis] - length + 1))
        volume, to_source[axis, 3] = volume.narrow(axis, start, length), start
    if "thick-slices" in effects:
        count = max(round(volume.shape[2] / rng.uniform(3, 6)), 1)
        to_source[2, 2] = volume.shape[2] / count
        to_source[2, 3] += (to_source[2, 2] - 1) / 2
        volume = resize(volume, (*volume.shape[:2], count))
    if "single-slice" in effects:
        (index,) = pick_point(rng, (volume.sum((0, 1)) / volume.sum()) ** 2 * volume.shape[2] ** 2)
        volume = volume[..., index : index + 1]
        to_source[2, 3] += index * to_source[2, 2]
    return volume, to_source
