"""Examples and losses for the streak network and the metal detector, which learn together.

An example has planes of clean HU, degraded HU, the user's mask, the detector's target, and the HU that the streak
network is shown.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor

from eda_cli.errors import EdaError
from eda_cli.image import Image
from eda_cli.runtime.model import Model
from eda_cli.tasks.mar import IMPLANT_KINDS
from eda_cli.tasks.mar.detection import BRIGHT_HU, EDGE_HU, METAL_HU
from eda_cli.tasks.mar.network import HU_WINDOW, NETWORKS, MetalDetector, StreakNetwork, metal_condition, to_window
from eda_cli.tasks.mar.nmar import Trace, nmar
from eda_cli.tasks.mar.physics.artifacts import FLAT_FAN, draw_acquisition, metal_artifact, quantum_noise, with_faults
from eda_cli.tasks.mar.physics.implants import Piece, place_implant, with_teeth
from eda_cli.tasks.mar.restore import MIRRORS
from eda_cli.tasks.mar.slices import axial_axis, check_is_hu
from eda_cli.training.draws import (
    Rng,
    blurred,
    chance,
    clouds,
    log_uniform,
    pick_point,
    pick_points,
    random_view,
    uniform,
)
from eda_cli.training.objective import (
    Attempt,
    Batch,
    Item,
    Objective,
    mirrored,
    pick,
    root_mean_square,
    smooth_absolute,
)

CELL = 8  # crops are placed on a grid of this many pixels

KIND_SHARES = (0.18, 0.14, 0.14, 0.14, 0.4)


@dataclass(frozen=True)
class MetalOptions:
    size: int = 512
    crop: int = 192
    crops_per_slice: int = 12
    """Simulating a slice costs more than learning from a crop, so each is used this often."""
    flat_fan_share: float = 0.5
    fault_share: float = 0.0
    """Of the simulated scans, those with errors beyond the physics."""
    nmar_share: float = 0.0
    """Of the examples, those that the streak network sees after NMAR, as it does in its later steps."""

    def __post_init__(self) -> None:
        if not 32 <= self.crop <= self.size:
            raise ValueError(f"crop must be from 32 to size ({self.size}), got {self.crop}")


class MetalObjective(Objective[StreakNetwork, MetalOptions]):
    losses = ("do-no-harm", "mask-weighted")
    error_unit = "HU"
    options_type = MetalOptions
    networks = NETWORKS
    mirrors = MIRRORS

    def prepare(self, item: Item, start: Model[StreakNetwork] | None) -> Item:
        image = Image(item.clean.numpy(), np.eye(4) if item.affine is None else item.affine)
        check_is_hu(image.voxels)
        axis = axial_axis(image)
        item = replace(item, affine=np.delete(image.affine, axis, 1))
        if item.degraded is None:
            return replace(item, clean=item.clean.movedim(axis, 0))
        check_is_hu(item.degraded.numpy())
        mask = (item.degraded > METAL_HU if item.mask is None else item.mask).movedim(axis, 0)
        has_metal = mask.flatten(1).any(1)
        if not has_metal.any():
            raise EdaError("this pair has no metal")
        clean, degraded = (volume.movedim(axis, 0)[has_metal] for volume in (item.clean, item.degraded))
        return replace(item, clean=clean, degraded=degraded, mask=mask[has_metal])

    def example(self, rng: Rng, items: tuple[Item, ...], model: Model[StreakNetwork]) -> Tensor:
        item = pick(rng, items, [math.sqrt(len(item.clean)) for item in items])
        is_pair = item.degraded is not None
        planes = given_slice(rng, item, self.options.size) if is_pair else simulated_slice(rng, item, self.options)
        shown = planes[None, 1:2]
        if chance(rng, self.options.nmar_share):
            shown = nmar(shown, Trace(planes[None, 2:3]))
        return torch.cat([planes, shown[0]])

    @property
    def uses(self) -> int:
        return self.options.crops_per_slice

    def views(self, rng: Rng, examples: list[Tensor], model: Model[StreakNetwork]) -> Batch:
        slices, side = mirrored(rng, examples), self.options.crop
        planes = _crops(rng, torch.cat([slices, metal_condition(slices[:, 2:3])], 1), _focus(slices), side)
        clean, hu, given, metal, degraded, condition = planes.split([1, 1, 1, 1, 1, 4], 1)
        mask, lookalikes = given > 0, _lookalikes(rng, slices[:, :1], side)
        return {
            "clean": to_window(clean, mask),
            "degraded": to_window(degraded, mask),
            "condition": condition,
            "tissue": (~mask).float(),
            "artifact": (degraded.clamp(*HU_WINDOW) - clean).abs(),
            "lesions": _lesions(rng, clean[: -(-len(clean) // 4)]),
            "hu": hu,
            "metal": metal,
            "lookalikes": lookalikes,
        }

    def loss(self, attempt: Attempt, batch: Batch, model: Model[StreakNetwork]) -> Tensor:
        restoration = _mask_weighted_loss if self.recipe.training.loss == "mask-weighted" else _harmless_loss
        return restoration(attempt, batch, model) + _finding_loss(batch, model)

    def error(self, restored: Tensor, batch: Batch) -> Tensor:
        return 1000 * root_mean_square(restored.clamp(min=-1) - batch["clean"].clamp(min=-1), batch["tissue"])


def _focus(slices: Tensor) -> Tensor:
    """Every other crop holds metal, and the rest lie anywhere in the body."""
    hu, metal = F.max_pool2d(slices[:, :3:2], CELL).unbind(1)
    focus = (hu > -500).float()
    focus[::2] = metal[::2]
    return focus


def _lookalikes(rng: Rng, clean: Tensor, side: int) -> Tensor:
    """Crops of the brightest tissue, from the half of the metal-free slices that look most like metal."""
    brightness = F.max_pool2d(clean[:, 0], CELL).clamp(1, BRIGHT_HU).div(BRIGHT_HU) ** 12
    chosen = brightness.sum((1, 2)).topk(-(-len(clean) // 2)).indices
    return _crops(rng, clean[chosen], brightness[chosen], side)


def _crops(rng: Rng, slices: Tensor, focus: Tensor, side: int) -> Tensor:
    """Each around a cell that is drawn in proportion to `focus`."""
    points = CELL * pick_points(rng, focus)
    corners = (points - rng.uniform(0.1, 0.9, points.shape) * side).clip(0, slices.shape[-1] - side).astype(int)
    return torch.stack([each[:, y : y + side, x : x + side] for each, (y, x) in zip(slices, corners, strict=True)])


def _lesions(rng: Rng, hu: Tensor) -> Tensor:
    """Faint discs in soft tissue, in the network's units."""
    side = hu.shape[-1]
    row, column, radius, level = uniform(rng, 0, 1, 4, len(hu), 1 + side**2 // 4000, 1, 1).to(hu)
    line = torch.arange(side, device=hu.device)
    discs = (3 + 11 * radius**2 - torch.hypot(line[:, None] - side * row, line - side * column)).clamp(0, 1)
    return (discs * (0.08 * (level - 0.5) + 0.02 * (level - 0.5).sign())).sum(1, keepdim=True) * (hu > -200)


def _harmless_loss(attempt: Attempt, batch: Batch, model: Model[StreakNetwork]) -> Tensor:
    """Pixel error; error in local means, which is what a radiologist measures; and loss of a lesion's contrast."""
    error = (attempt.denoised - batch["clean"]) * batch["tissue"] * (0.3 + 0.7 * (batch["clean"] > -0.4))
    fidelity = (
        smooth_absolute(error) + 0.7 * root_mean_square(error).mean() + 0.4 * F.avg_pool2d(error, 16).abs().mean()
    )
    some = slice(len(batch["lesions"]))
    lesions = batch["lesions"] * batch["tissue"][some]
    with_lesions = model.denoiser(batch["condition"][some])(attempt.state[some] + lesions, attempt.sigma[some])
    lost = F.avg_pool2d((with_lesions - lesions - attempt.denoised[some]) * batch["tissue"][some], 4)
    inside = F.avg_pool2d(lesions, 4).abs() > 0.015
    return 10 * (fidelity + (lost.abs() * (2 + 10 * inside)).mean())


def _mask_weighted_loss(attempt: Attempt, batch: Batch, model: Model[StreakNetwork]) -> Tensor:
    """Section E.3. The maxima are of magnitudes, and the divisor is at least 1 HU."""
    mask, artifact = batch["condition"][:, :1], batch["artifact"]
    inside, outside = ((part * artifact).amax((1, 2, 3), keepdim=True) for part in (mask, 1 - mask))
    return ((1 + (1 - mask) * inside / outside.clamp(min=1)) * attempt.noise_error(batch["clean"]).square()).mean()


def _finding_loss(batch: Batch, model: Model[StreakNetwork]) -> Tensor:
    network, hu, metal, lookalikes = model.network, batch["hu"], batch["metal"], batch["lookalikes"]
    if not network.judge:
        return _pixel_loss(network.detector, hu, metal, 1, model)
    is_bright_tissue = batch["clean"] > METAL_HU / 1000  # which the detector leaves to the judge
    outline = _pixel_loss(network.detector, hu, metal, torch.maximum(metal, ~is_bright_tissue), model)
    hu, metal = torch.cat([hu, lookalikes]), torch.cat([metal, torch.zeros_like(lookalikes)])
    return outline + _pixel_loss(network.judge, hu, metal, 1, model)


def _pixel_loss(
    detector: MetalDetector, hu: Tensor, metal: Tensor, weight: Tensor | int, model: Model[StreakNetwork]
) -> Tensor:
    with model.computing():
        logits = detector(hu)
    doubtful = hu > EDGE_HU - 300
    loss = F.binary_cross_entropy_with_logits(logits, metal, weight * doubtful * (1 + metal), reduction="none")
    return 0.2 * (loss.flatten(1).sum(1) / (doubtful.flatten(1).sum(1) + 50)).mean()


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


def simulated_slice(rng: Rng, item: Item, options: MetalOptions) -> Tensor:
    kind = str(rng.choice(IMPLANT_KINDS, p=KIND_SHARES))
    clean, pixel_mm = _clean_slice(rng, item, options.size, has_teeth=chance(rng, 0.6 if kind == "fillings" else 0.12))
    metal, material = place_implant(rng, clean, pixel_mm, kind)
    scan = draw_acquisition(
        rng, FLAT_FAN if chance(rng, options.flat_fan_share) else "fan" if chance(rng, 0.25) else "parallel"
    )
    if scan.beam == FLAT_FAN and metal.max() > 0.5 and chance(rng, 0.6):  # a hard edge aliases most
        metal, scan = (metal > 0.5).float(), replace(scan, focal_blur=0, softness=rng.random())
    if chance(rng, options.fault_share):
        scan = with_faults(rng, scan)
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
