"""Refusing scans and masks in which no bias field can be found."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from eda_cli.diffusion.sampler import Mirror
from eda_cli.errors import EdaError
from eda_cli.geometry import standard_orientation
from eda_cli.image import Image, first_volume
from eda_cli.runtime.arrays import memory_order, to_array, to_tensor
from eda_cli.runtime.model import Model
from eda_cli.runtime.resampling import along_axes, resampling_matrix, resize
from eda_cli.runtime.threads import volume_sum
from eda_cli.tasks.bfc.network import BiasNetwork, to_log
from eda_cli.tasks.values import value_sample

FEWEST_VOXELS = 64
FOREGROUND = 0.25  # of the typical intensity, Σx² / Σx
SMALLEST_MASK = 0.02  # of the foreground

BODY, SIGNAL = 0.15, 0.04  # thresholds, as shares of the typical intensity
STRAY = 2.5  # times the 99.8th percentile
BOX_MARGIN = 0.05
MIRRORS: tuple[Mirror, ...] = (
    lambda x: x,
    lambda x: x.flip(2, 3, 4).mT.contiguous(),
    lambda x: x.flip(2, 3),
    lambda x: x.mT.contiguous(),
    lambda x: x.flip(4),
)

Box = tuple[slice, ...]


@dataclass(frozen=True)
class BiasCorrection:
    """A corrected scan, and the field that was divided out of it."""

    voxels: np.ndarray
    """float32, shaped like the input."""
    field: np.ndarray
    """float32, one volume: input = voxels × field."""


@torch.inference_mode()
def correct_bias(image: Image, model: Model[BiasNetwork], mask: np.ndarray | None = None) -> BiasCorrection:
    """One 3-D volume, with its own field."""
    volume = image.voxels
    check_varies(volume)
    if mask is not None:
        check_mask_is_large(volume, mask)
    # Work in the array's own memory order: the result does not depend on it, and it saves two transposes.
    order = memory_order(volume)
    inside = None if mask is None else to_tensor([mask.transpose(order)], model.device, torch.bool)[0]
    intensity = to_tensor([volume.transpose(order)], model.device, torch.float32)[0]
    kept = intensity.clone() if intensity.is_cuda else None  # a GPU also divides faster
    gain = estimate_field(intensity, inside, image.affine[:, order], model)
    field = to_array(gain).transpose(np.argsort(order))
    if kept is not None:
        return BiasCorrection(to_array(kept.div_(gain)).transpose(np.argsort(order)), field)
    return BiasCorrection(np.divide(volume, field, dtype=np.float32), field)


def estimate_field(intensity: Tensor, mask: Tensor | None, affine: np.ndarray, model: Model[BiasNetwork]) -> Tensor:
    """The gain at each voxel. `intensity` is overwritten."""
    known = mask
    if not intensity.sum().isfinite():
        known = intensity.isfinite() if mask is None else mask & intensity.isfinite()
    if known is not None:
        intensity.masked_fill_(~known, 0)
    check_has_signal(intensity.clamp_(min=0), mask is not None)
    orientation = standard_orientation(intensity.shape, affine)
    intensity = _in_typical_units(orientation.apply(intensity))
    known = None if known is None else orientation.apply(known)

    box = _body_box(intensity)
    small = _shrink(intensity[box], None if known is None else known[box], model.network.grid)
    check_is_contiguous(small)
    field = _expand(_sample_log_field(small, model), box, intensity.shape).exp_()
    foreground = intensity if mask is not None else F.threshold(intensity, FOREGROUND, 0, inplace=True)
    total = volume_sum(foreground)
    return orientation.undo(field.mul_(volume_sum(foreground.div_(field)) / total))  # keeps the foreground's mean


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


def _body_box(intensity: Tensor) -> Box:
    body = (intensity > BODY).float()
    plane = body.sum(2)
    box = []
    for profile in torch.cat([plane.sum(1), plane.sum(0), body.sum(0).sum(0)]).cpu().split(body.shape):
        occupied = np.flatnonzero(profile > 0.02 * profile.max()).tolist()
        margin = int(0.5 + BOX_MARGIN * (occupied[-1] - occupied[0]))
        box.append(slice(max(occupied[0] - margin, 0), min(occupied[-1] + 1 + margin, len(profile))))
    return tuple(box)


def _shrink(intensity: Tensor, known: Tensor | None, grid: tuple[int, ...]) -> Tensor:
    small = resize(intensity, grid)
    if known is None:
        return small
    coverage = resize(known.float(), grid)  # unknown voxels must not darken their neighbours
    return torch.where(coverage > 0.25 * coverage.max(), small / coverage, 0)


def _sample_log_field(small: Tensor, model: Model[BiasNetwork]) -> Tensor:
    start = to_log(small)[None, None]
    log_field = (start - model.restore(start, start, MIRRORS))[0, 0]
    measured = small.clone().gt_(SIGNAL * small.max().clamp(max=1))
    log_field -= volume_sum(measured * log_field) / volume_sum(measured)  # now 0 lies within the measured range
    low, high = (measured * log_field).aminmax()
    return log_field.clamp(low, high) - (low + high) / 2  # where no signal is, the fit runs wild


def _expand(log_field: Tensor, box: Box, shape: torch.Size) -> Tensor:
    """Onto the original voxels. Beyond the box the field continues from its edge."""
    matrices = []
    for old, span, length in zip(log_field.shape, box, shape, strict=True):
        inside = span.stop - span.start
        rows = (torch.arange(length, device=log_field.device) - span.start).clamp(0, inside - 1)
        matrices.append(resampling_matrix(old, inside, log_field.device)[rows])
    return along_axes(log_field, matrices)


def affine_from_content(voxels: np.ndarray) -> np.ndarray:
    """For an array without geometry: axes ranked by the body's spread along them, each pointing to its centre."""
    volume = np.nan_to_num(first_volume(voxels), posinf=0).clip(min=0).astype(np.float32)
    weight = np.sqrt(np.sqrt(volume, out=volume), out=volume)  # a few very bright voxels must not tip the balance
    body = weight > weight.mean(dtype=np.float64)
    centres, spreads = [], []
    for axis, length in enumerate(body.shape):
        profile = np.count_nonzero(body, axis=tuple({0, 1, 2} - {axis}))
        position = 2 * np.arange(length) - (length - 1)
        centres.append(profile @ position)
        spreads.append(profile @ position**2)
    affine = np.eye(4)
    affine[:3, :3] = np.eye(3)[np.argsort(spreads, kind="stable")] * np.where(np.less(centres, 0), -1, 1)
    return affine


def check_varies(voxels: np.ndarray) -> None:
    values = value_sample(voxels)
    if values.size and values.min() == values.max() and np.nanmin(voxels) == np.nanmax(voxels):
        raise EdaError(f"every voxel is {values[0]:g}, so there is no field to find; check the export of this scan")


def check_mask_is_large(volume: np.ndarray, mask: np.ndarray) -> None:
    """In a small patch, anatomy looks like a field, and that would be applied to the whole scan."""
    values = value_sample(volume).clip(min=0).astype(np.float64)
    body = volume.size * np.count_nonzero(values > FOREGROUND * np.square(values).sum() / (values.sum() or 1))
    share = np.count_nonzero(mask) * len(values) / max(int(body), 1)
    if share < SMALLEST_MASK:
        raise EdaError(
            f"the mask covers {share:.1%} of the body, and a fit needs {SMALLEST_MASK:.0%}; enlarge it, or leave it out"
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
