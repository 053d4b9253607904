"""Examples and losses for `mar`: the streak network and the metal detector learn from the same crops."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from eda_cli.errors import EdaError
from eda_cli.image import Image
from eda_cli.networks.metal import HU_WINDOW, metal_condition, to_window
from eda_cli.simulation.draws import Rng, chance, clouds, log_uniform, pick_point, random_view
from eda_cli.simulation.implants import IMPLANT_KINDS, Piece, place_implant
from eda_cli.simulation.metal import BEAMS, draw_acquisition, metal_artifact, quantum_noise
from eda_cli.tasks.ct_slices import axial_axis, check_is_hu
from eda_cli.tasks.metal_mask import EDGE_HU, METAL_HU
from eda_cli.tasks.model import Model
from eda_cli.training.objective import Attempt, Batch, Item, Objective, pick, root_mean_square, smooth_absolute
from eda_cli.training.recipe import Recipe

KIND_SHARES = (0.16, 0.14, 0.16, 0.16, 0.38)
BEAM_SHARES = (0.25, 0.75)  # rebinning a fan smooths away the finest streaks
SLICES_IN_USE = 48


@dataclass(frozen=True)
class MetalOptions:
    size: int = 512
    crop: int = 192
    crops_per_slice: int = 12
    """Simulating a slice costs more than learning from a crop, so each is used this often."""

    def __post_init__(self) -> None:
        if not 32 <= self.crop <= self.size:
            raise ValueError(f"crop must be from 32 to size ({self.size}), got {self.crop}")


class MetalObjective(Objective):
    losses = ("do-no-harm", "mask-weighted")
    error_unit = "HU"
    Options = MetalOptions

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self._recent: dict[tuple[int, int], Tensor] = {}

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

    def example(self, items: tuple[Item, ...], seed: int, index: int, model: Model) -> Batch:
        rng = np.random.default_rng([seed, index, 0])
        number = index // self.options.crops_per_slice + int(rng.integers(SLICES_IN_USE))
        planes = self._slice(items, seed, number)
        side = self.options.crop
        focus = planes[2] if chance(rng, 0.45) else (planes[0] + 500).clamp(0, 500 if chance(rng, 0.7) else None) ** 4
        corner = [np.clip(at - rng.uniform(0.1, 0.9) * side, 0, len(focus) - side) for at in pick_point(rng, focus)]
        crop = planes[:, int(corner[0]) : int(corner[0]) + side, int(corner[1]) : int(corner[1]) + side]
        clean, degraded, mask, condition, metal = crop[:1], crop[1:2], crop[2:3] > 0, crop[2:6], crop[6:]
        has_metal = chance(rng, 0.75)
        return {
            "clean": to_window(clean, mask),
            "degraded": to_window(degraded, mask),
            "condition": condition,
            "tissue": (~mask & (metal < 0.5)).float(),
            "artifact": (degraded.clamp(*HU_WINDOW) - clean).abs(),
            "lesions": _lesions(rng, side) * (clean > -200) * ~mask,
            "detector_input": degraded if has_metal else clean,
            "detector_target": _as_displayed(metal, degraded).float() * has_metal,
        }

    def loss(self, attempt: Attempt, batch: Batch, model: Model) -> Tensor:
        restoration = _mask_weighted_loss if self.recipe.training.loss == "mask-weighted" else _harmless_loss
        return restoration(attempt, batch, model) + _detector_loss(batch, model)

    def error(self, restored: Tensor, batch: Batch) -> Tensor:
        return 1000 * root_mean_square(restored.clamp(min=-1) - batch["clean"].clamp(min=-1), batch["tissue"])

    def _slice(self, items: tuple[Item, ...], seed: int, number: int) -> Tensor:
        """Clean HU, degraded HU, the four planes of the condition, and the metal's share of each pixel."""
        recent = self._recent
        if (seed, number) not in recent:
            rng = np.random.default_rng([seed, number, 1])
            item = pick(rng, items, [math.sqrt(len(item.clean)) for item in items])
            draw = _simulated_slice if item.degraded is None else _given_slice
            clean, degraded, mask, metal = draw(rng, item, self.options.size)
            condition = metal_condition(mask[None, None])[0]
            recent[seed, number] = torch.cat([torch.stack([clean, degraded]), condition, metal[None]])
            if len(recent) > 2 * SLICES_IN_USE:
                del recent[next(iter(recent))]
        return recent[seed, number]


def _dilated(mask: Tensor, pixels: int) -> Tensor:
    return F.max_pool2d(mask.float(), 2 * pixels + 1, 1, pixels) > 0


def _as_displayed(metal: Tensor, hu: Tensor) -> Tensor:
    """The metal as a reader sees it: its own bright pixels, and the glare right beside them."""
    return (metal > 0.5) & (hu > EDGE_HU) | _dilated(metal > 0.1, 1) & (hu >= METAL_HU)


def _given_slice(rng: Rng, item: Item, size: int) -> tuple[Tensor, ...]:
    assert item.degraded is not None and item.mask is not None
    position = rng.integers(len(item.clean))
    planes = torch.stack([item.clean[position] + 1000.0, item.degraded[position] + 1000.0, item.mask[position]])
    if max(planes.shape[1:]) > size:  # a window around the metal, since a fixed corner may hold none
        centre = pick_point(rng, planes[2])
        top, left = (
            max(min(at - size // 2, side - size), 0) for at, side in zip(centre, planes.shape[1:], strict=True)
        )
        planes = planes[:, top : top + size, left : left + size]
    planes = F.pad(planes.float(), (0, size - planes.shape[2], 0, size - planes.shape[1]))
    planes = (planes.flip(1) if chance(rng, 0.5) else planes).rot90(int(rng.integers(4)), (1, 2))
    return planes[0] - 1000, planes[1] - 1000, planes[2] > 0, planes[2]


def _simulated_slice(rng: Rng, item: Item, size: int) -> tuple[Tensor, ...]:
    clean, pixel_mm = _clean_slice(rng, item, size)
    metal, material = place_implant(rng, clean, pixel_mm, str(rng.choice(IMPLANT_KINDS, p=KIND_SHARES)))
    scan = draw_acquisition(rng, str(rng.choice(BEAMS, p=BEAM_SHARES)))
    path_mm = pixel_mm * (rng.uniform(0.45, 1) if chance(rng, 0.3) else 1)  # a smaller patient, or a harder beam
    density = rng.uniform(0.55, 1) if chance(rng, 0.75) else log_uniform(rng, 0.2, 0.55)  # thick slices dilute it
    degraded = clean + metal_artifact(rng, clean, metal * density, material, path_mm, scan)
    low, high = (-1024 if chance(rng, 0.65) else -3000), rng.choice([3071, 3071, 3071, 4095, 30_000])
    clean, degraded = clean.clamp(low, high), degraded.clamp(low, high)
    reach = int(rng.choice([0, 0, 0, 1, 2, 3]))  # users' masks run from the bare metal to all of its glare
    near = _dilated(metal[None] > 0, reach)[0]
    mask = (metal > 0.5) | (near & (degraded > METAL_HU) & (reach > 0 or chance(rng, 0.4)))
    return clean, degraded, mask, metal


def _clean_slice(rng: Rng, item: Item, size: int) -> tuple[Tensor, float]:
    assert item.affine is not None
    plane = item.clean[rng.integers(len(item.clean))].float().clamp(min=-1024) + 1000
    side = max(plane.shape)
    plane = F.pad(plane, (0, side - plane.shape[1], 0, side - plane.shape[0]))
    zoom = rng.uniform(0.65, 1.15) * max(0.6 * size / side, 1)
    hu = random_view(rng, plane[None], size, zoom, rng.uniform(0, 6.3), 0.1, "zeros")[0] - 1000
    pixel_mm = float(np.clip(np.linalg.norm(item.affine[:3, 0]) * zoom * side / size, 0.3, 4))
    if chance(rng, 0.35):  # enamel, cortical bone at a low voltage, and contrast agent: bright, but not metal
        hu = hu + (hu - 250).clamp(min=0) * (rng.uniform(2200, 3100) / hu.max().clamp(min=1100) - 1).clamp(min=0)
    if chance(rng, 0.15):
        row, column = pick_point(rng, ((hu > 0) & (hu < 300)).float())
        vein = Piece((row, column), rng.uniform(3, 8) / pixel_mm, log_uniform(rng, 1, 4), rng.uniform(0, 3.2))
        pool = F.avg_pool2d(F.avg_pool2d(vein.coverage(size)[None], 3, 1, 1), 3, 1, 1)[0]
        hu = hu + pool * rng.uniform(1200, 2500) * (1 + 0.15 * clouds(rng, size // 8, hu.shape))
    if chance(rng, 0.5):
        hu = hu + quantum_noise(rng, hu, pixel_mm, log_uniform(rng, 4, 70))
    return hu, pixel_mm


def _lesions(rng: Rng, side: int) -> Tensor:
    """Faint discs, in the network's units."""
    discs = [Piece(tuple(rng.uniform(0, side, 2)), rng.uniform(3, 14)).coverage(side) for _ in range(6)]
    return torch.stack([disc * rng.choice([-1, 1]) * rng.uniform(0.02, 0.06) for disc in discs]).sum(0, keepdim=True)


def _harmless_loss(attempt: Attempt, batch: Batch, model: Model) -> Tensor:
    """Pixel error; error in local means, which is what a radiologist measures; and loss of a lesion's contrast."""
    error = (attempt.denoised - batch["clean"]) * batch["tissue"] * (0.3 + 0.7 * (batch["clean"] > -0.4))
    fidelity = (
        smooth_absolute(error) + 0.7 * root_mean_square(error).mean() + 0.4 * F.avg_pool2d(error, 16).abs().mean()
    )
    some = slice(-(-len(error) // 4))
    lesions = batch["lesions"][some]
    with_lesions = model.denoiser(batch["condition"][some])(attempt.state[some] + lesions, attempt.sigma[some])
    lost = F.avg_pool2d((with_lesions - lesions - attempt.denoised[some]) * batch["tissue"][some], 4)
    return 10 * (fidelity + 6 * lost.abs().mean())


def _mask_weighted_loss(attempt: Attempt, batch: Batch, model: Model) -> Tensor:
    """Section E.3. The maxima are of magnitudes, and the divisor is at least 1 HU."""
    mask, artifact = batch["condition"][:, :1], batch["artifact"]
    inside, outside = ((part * artifact).amax((1, 2, 3), keepdim=True) for part in (mask, 1 - mask))
    return ((1 + (1 - mask) * inside / outside.clamp(min=1)) * attempt.noise_error(batch["clean"]).square()).mean()


def _detector_loss(batch: Batch, model: Model) -> Tensor:
    hu, target = batch["detector_input"], batch["detector_target"]
    with model.computing():
        logits = model.network.detector(hu)
    doubtful = hu > EDGE_HU - 300
    loss = (
        F.binary_cross_entropy_with_logits(logits, target, doubtful * (1 + target), reduction="none").flatten(1).sum(1)
    )
    return 0.2 * (loss / (doubtful.flatten(1).sum(1) + 50)).mean()
