"""Bias field correction: estimate a smooth field on a small grid, and divide it out of the original voxels."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from eda_cli.diffusion.sampler import Mirror
from eda_cli.errors import EdaError
from eda_cli.geometry import standard_orientation
from eda_cli.image import Image
from eda_cli.runtime.arrays import memory_order, to_array, to_tensor
from eda_cli.runtime.model import Model
from eda_cli.runtime.resampling import resize
from eda_cli.runtime.threads import volume_sum
from eda_cli.tasks.bfc import framing
from eda_cli.tasks.bfc.network import BiasNetwork, condition_of, to_log
from eda_cli.tasks.values import value_sample

FEWEST_VOXELS = 64
FOREGROUND = 0.25  # of the typical intensity, Σx² / Σx
SMALLEST_MASK = 0.02  # of the foreground
SHORTEST_MASK_MM = 50
STRAY = 2.5  # times the 99.8th percentile
MIRRORS: tuple[Mirror, ...] = (
    lambda x: x,
    lambda x: x.flip(2, 3, 4).mT.contiguous(),
    lambda x: x.flip(2, 3),
    lambda x: x.mT.contiguous(),
    lambda x: x.flip(4),
)


@dataclass(frozen=True)
class BiasCorrection:
    """A corrected scan, and the field that was divided out of it."""

    voxels: np.ndarray
    """float32, shaped like the input."""
    field: np.ndarray
    """float32, one volume: input = voxels × field."""
    foreground: np.ndarray
    """bool, shaped like the field: the voxels whose mean was kept."""
    uncertainty: np.ndarray | None = None
    """The expected error, where the API was asked for it."""
    disagreement: float = 0
    """In per cent: the spread over the body of the log ratio between the last two steps' fields."""


@torch.inference_mode()
def correct_bias(image: Image, model: Model[BiasNetwork], mask: np.ndarray | None = None) -> BiasCorrection:
    """One 3-D volume, with its own field."""
    volume = image.voxels
    check_varies(volume)
    if mask is not None:
        check_mask_is_large(image, mask)
    # Work in the array's own memory order: the result does not depend on it, and it saves two transposes.
    order = memory_order(volume)
    inside = None if mask is None else to_tensor([mask.transpose(order)], model.device, torch.bool)[0]
    intensity = to_tensor([volume.transpose(order)], model.device, torch.float32)[0]
    kept = intensity.clone() if intensity.is_cuda else None  # a GPU also divides faster
    gain, inside, disagreement = estimate_field(intensity, inside, image.affine[:, order], model)
    field, foreground = (to_array(each).transpose(np.argsort(order)) for each in (gain, inside))
    if kept is None:
        voxels = np.divide(volume, field, dtype=np.float32)
    else:
        voxels = to_array(kept.div_(gain)).transpose(np.argsort(order))
    return BiasCorrection(voxels, field, foreground, disagreement=disagreement)


def estimate_field(
    intensity: Tensor, mask: Tensor | None, affine: np.ndarray, model: Model[BiasNetwork]
) -> tuple[Tensor, Tensor, float]:
    """The gain at each voxel, the foreground, whose mean it keeps, and the disagreement. `intensity` is overwritten."""
    known = mask
    if not intensity.sum().isfinite():
        known = intensity.isfinite() if mask is None else mask & intensity.isfinite()
    if known is not None:
        intensity.masked_fill_(~known, 0)
    check_has_signal(intensity.clamp_(min=0), mask is not None)
    # All that follows looks only inside the box of the signal, so that padding with zeros changes nothing.
    orientation = standard_orientation(intensity[framing.box_of_signal(intensity)].shape, affine)
    intensity = orientation.apply(intensity)
    filled = framing.box_of_signal(intensity)
    box, body = framing.find_body(_in_typical_units(intensity[filled]))
    box = tuple(slice(a.start + b.start, a.start + b.stop) for a, b in zip(filled, box, strict=True))
    small = framing.shrink(intensity[box], None if known is None else orientation.apply(known)[box], model.network.grid)
    check_is_contiguous(small)
    spacing = framing.voxel_size_mm(affine[:, orientation.order], intensity[filled].shape)
    size_mm = torch.from_numpy(spacing * intensity[box].shape).to(small)

    start = to_log(small)[None, None]
    clean, doubt = model.restore_with_doubt(start, condition_of(start, size_mm[None]), MIRRORS)
    disagreement = spread(resize(doubt, body.shape), body).item() if doubt.any() else 0.0
    log_field = framing.continued_into_air((start - clean)[0, 0], framing.with_hollows(body), size_mm)
    field = framing.expand(log_field, box, intensity.shape).exp_()
    signal = intensity if mask is not None else F.threshold(intensity, FOREGROUND, 0, inplace=True)
    foreground = known if mask is not None and known is not None else orientation.undo(signal.bool())
    total = volume_sum(signal)
    return orientation.undo(field.mul_(volume_sum(signal.div_(field)) / total)), foreground, disagreement


def spread(log_field: Tensor, weight: Tensor) -> Tensor:
    """The weighted standard deviation of each volume, in per cent. A field's overall gain does not count."""
    total = volume_sum(weight).clamp(min=1)
    centred = log_field - volume_sum(log_field * weight) / total
    return 100 * (volume_sum(centred.square() * weight) / total + 1e-8).sqrt().flatten()


def _in_typical_units(intensity: Tensor) -> Tensor:
    """Drop stray bright voxels, and scale so that typical tissue is 1."""
    values = intensity.flatten()[:: intensity.numel() // 100_000 | 1]
    values = values[values > 0]
    if len(values) < FEWEST_VOXELS:
        values = intensity[intensity > 0]
    top = values.topk(max(len(values) // 500, 5)).values[-1]
    intensity.div_(top).masked_fill_(intensity > STRAY, 0)
    squares = torch.linalg.vector_norm(intensity, dim=2, keepdim=True) ** 2  # without a second full-size array
    return intensity.mul_(volume_sum(intensity) / volume_sum(squares))


def check_varies(voxels: np.ndarray) -> None:
    values = value_sample(voxels)
    if values.size and values.min() == values.max() and np.nanmin(voxels) == np.nanmax(voxels):
        raise EdaError(f"every voxel is {values[0]:g}, so there is no field to find; check the export of this scan")


def check_mask_is_large(image: Image, mask: np.ndarray) -> None:
    """A small patch, such as a lesion, shows nothing of the field. A thin but long one, such as the cord, does."""
    values = value_sample(image.voxels).clip(min=0).astype(np.float64)
    body = mask.size * np.count_nonzero(values > FOREGROUND * np.square(values).sum() / (values.sum() or 1))
    share = np.count_nonzero(mask) * len(values) / max(int(body), 1)
    if share >= SMALLEST_MASK:
        return
    planes = [np.count_nonzero(mask.any(others)) for others in ((1, 2), (0, 2), (0, 1))]
    length = (framing.voxel_size_mm(image.affine, mask.shape) * planes).max()
    if length < SHORTEST_MASK_MM:
        raise EdaError(
            f"the mask covers {share:.1%} of the body and is {length:.0f} mm long, and a fit needs "
            f"{SMALLEST_MASK:.0%} or {SHORTEST_MASK_MM} mm; enlarge it, or leave it out"
        )


def check_has_signal(intensity: Tensor, masked: bool) -> None:
    count = int(intensity.count_nonzero())
    if count < FEWEST_VOXELS:
        where, what = (" inside the mask", "mask") if masked else ("", "export of this scan")
        raise EdaError(f"{count} voxels{where} are above zero, and a fit needs {FEWEST_VOXELS}; check the {what}")


def check_is_contiguous(small: Tensor) -> None:
    """On the network's grid, where a cell counts only if enough of its voxels are known."""
    if not small.any():
        raise EdaError("the signal lies in scattered voxels only, and a fit needs a region; check the mask and any NaN")
