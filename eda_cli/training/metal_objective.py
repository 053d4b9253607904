"""Examples and losses for `mar`, whose streak network and metal detector learn together."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from eda_cli.errors import EdaError
from eda_cli.image import Image
from eda_cli.networks.metal import HU_WINDOW, MetalDetector, metal_condition, to_window
from eda_cli.simulation.draws import Rng, pick_points, uniform
from eda_cli.tasks.ct_slices import axial_axis, check_is_hu
from eda_cli.tasks.metal_mask import EDGE_HU, METAL_HU, SURE_HU
from eda_cli.tasks.model import Model
from eda_cli.training.metal_examples import given_slice, simulated_slice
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


@dataclass(frozen=True)
class MetalOptions:
    size: int = 512
    crop: int = 192
    crops_per_slice: int = 12
    """Simulating a slice costs more than learning from a crop, so each is used this often."""
    flat_fan_share: float = 0.5

    def __post_init__(self) -> None:
        if not 32 <= self.crop <= self.size:
            raise ValueError(f"crop must be from 32 to size ({self.size}), got {self.crop}")


class MetalObjective(Objective):
    losses = ("do-no-harm", "mask-weighted")
    error_unit = "HU"
    Options = MetalOptions

    def prepare(self, item: Item, start: Model | None) -> Item:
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

    def example(self, rng: Rng, items: tuple[Item, ...], model: Model) -> Tensor:
        item = pick(rng, items, [math.sqrt(len(item.clean)) for item in items])
        if item.degraded is None:
            return simulated_slice(rng, item, self.options.size, self.options.flat_fan_share)
        return given_slice(rng, item, self.options.size)

    @property
    def uses(self) -> int:
        return self.options.crops_per_slice

    def views(self, rng: Rng, examples: list[Tensor], model: Model) -> Batch:
        slices, side = mirrored(rng, examples), self.options.crop
        planes = _crops(rng, torch.cat([slices, metal_condition(slices[:, 2:3])], 1), _focus(slices), side)
        clean, degraded, given, metal, condition = planes.split([1, 1, 1, 1, 4], 1)
        mask, lookalikes = given > 0, _lookalikes(rng, slices[:, :1], side)
        return {
            "clean": to_window(clean, mask),
            "degraded": to_window(degraded, mask),
            "condition": condition,
            "tissue": (~mask).float(),
            "artifact": (degraded.clamp(*HU_WINDOW) - clean).abs(),
            "lesions": _lesions(rng, clean[: -(-len(clean) // 4)]),
            "hu": degraded,
            "metal": metal,
            "lookalikes": lookalikes,
        }

    def loss(self, attempt: Attempt, batch: Batch, model: Model) -> Tensor:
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
    brightness = F.max_pool2d(clean[:, 0], CELL).clamp(1, SURE_HU).div(SURE_HU) ** 12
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


def _harmless_loss(attempt: Attempt, batch: Batch, model: Model) -> Tensor:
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


def _mask_weighted_loss(attempt: Attempt, batch: Batch, model: Model) -> Tensor:
    """Section E.3. The maxima are of magnitudes, and the divisor is at least 1 HU."""
    mask, artifact = batch["condition"][:, :1], batch["artifact"]
    inside, outside = ((part * artifact).amax((1, 2, 3), keepdim=True) for part in (mask, 1 - mask))
    return ((1 + (1 - mask) * inside / outside.clamp(min=1)) * attempt.noise_error(batch["clean"]).square()).mean()


def _finding_loss(batch: Batch, model: Model) -> Tensor:
    network, hu, metal, lookalikes = model.network, batch["hu"], batch["metal"], batch["lookalikes"]
    if not network.judge:
        return _pixel_loss(network.detector, hu, metal, 1, model)
    is_bright_tissue = batch["clean"] > METAL_HU / 1000  # which the detector leaves to the judge
    outline = _pixel_loss(network.detector, hu, metal, torch.maximum(metal, ~is_bright_tissue), model)
    hu, metal = torch.cat([hu, lookalikes]), torch.cat([metal, torch.zeros_like(lookalikes)])
    return outline + _pixel_loss(network.judge, hu, metal, 1, model)


def _pixel_loss(detector: MetalDetector, hu: Tensor, metal: Tensor, weight: Tensor | int, model: Model) -> Tensor:
    with model.computing():
        logits = detector(hu)
    doubtful = hu > EDGE_HU - 300
    loss = F.binary_cross_entropy_with_logits(logits, metal, weight * doubtful * (1 + metal), reduction="none")
    return 0.2 * (loss.flatten(1).sum(1) / (doubtful.flatten(1).sum(1) + 50)).mean()
