"""Metal artifact reduction: restore the slices that hold metal, and leave everything else bit for bit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from eda_cli.diffusion.sampler import Mirror
from eda_cli.image import Image
from eda_cli.runtime.arrays import copy_values
from eda_cli.runtime.model import Model
from eda_cli.runtime.threads import using_threads
from eda_cli.settings import Settings
from eda_cli.tasks.mar.detection import check_window_shows_metal, fill_implants, find_metal
from eda_cli.tasks.mar.fusion import fuse
from eda_cli.tasks.mar.network import HU_WINDOW, StreakNetwork, metal_condition, to_window
from eda_cli.tasks.mar.nmar import Trace, nmar
from eda_cli.tasks.mar.slices import (
    AIR_HU,
    as_slices,
    check_is_metal_mask,
    gather,
    in_batches,
    outside_view,
    padded,
    pixel_size,
    slicewise_zeros,
    travelling_type,
)
from eda_cli.tasks.task import MASK, Inputs, Progress, Restored

NO_METAL = "No metal was found, so the scan is unchanged."
EMPTY_MASK = "The mask marks no metal, so the scan is unchanged."
LOWEST_HU, BODY_HU = -1024, -500
MIRRORS: tuple[Mirror, ...] = (lambda x: x, lambda x: x.flip(2, 3))  # half a turn keeps the streaks' directions


@dataclass(frozen=True)
class MetalReduction:
    """A restored scan, and its metal."""

    voxels: np.ndarray
    """HU, with the input's shape and type."""
    metal: np.ndarray
    """The boolean mask that was given or found, shaped like the input."""
    restored_slices: int
    notes: tuple[str, ...] = ()
    """What the command says on stderr."""
    uncertainty: np.ndarray | None = None
    """The expected error, where the API was asked for it."""
    disagreement: float = 0
    """In HU: the RMS difference in the body between the estimates with and without NMAR, on the worst slice."""


def restore(inputs: Inputs[Image], model: Model[StreakNetwork], settings: Settings, progress: Progress) -> Restored:
    """One job."""
    if settings.window and inputs.mask is None:
        check_window_shows_metal(settings.window, settings.threshold)
    result = reduce_metal(inputs.before, model, inputs.mask, settings.threshold, progress)
    mask = result.metal if result.metal.ndim == 3 else result.metal.max(3)
    return Restored(result.voxels, {MASK: mask}, result.notes, disagreement=result.disagreement)


def reduce_metal(
    image: Image,
    model: Model[StreakNetwork],
    metal: np.ndarray | None = None,
    threshold: float | None = None,
    progress: Progress = lambda done, total: None,
) -> MetalReduction:
    """A scan in HU. The metal is a 3-D mask, or all from `threshold` HU up, or else is found."""
    voxels, mask = slicewise_zeros(image, image.voxels.dtype), slicewise_zeros(image, bool)
    copy_values(voxels, image.voxels)
    volumes, masks = as_slices(voxels, image), as_slices(mask, image)
    notes: list[str] = []
    if metal is not None:
        check_is_metal_mask(metal, image.voxels)
        copy_values(mask, np.broadcast_to(metal if mask.ndim == 3 else metal[..., None], mask.shape))
    elif threshold is not None:
        np.greater_equal(voxels, threshold, out=mask)
        for slices, found in zip(volumes, masks, strict=True):
            fill_implants(slices, found)
    else:
        for slices, found in zip(volumes, masks, strict=True):
            notes += find_metal(slices, found, model, image.padding, pixel_size(image))

    has_metal, done, disagreements = masks.max((2, 3)), 0, [0.0]
    for slices, found, chosen in zip(volumes, masks, has_metal, strict=True):
        work = partial(_correction, slices, found, model, image, disagreements)
        for indices, correction in in_batches(slices, np.flatnonzero(chosen), model.device, work):
            for index, plane in zip(indices, correction, strict=True):
                np.add(slices[index], plane, out=slices[index], casting="unsafe")
            done += len(indices)
            progress(done, int(has_metal.sum()))
    if not done:
        notes.insert(0, NO_METAL if metal is None else EMPTY_MASK)
    return MetalReduction(voxels, mask, done, tuple(dict.fromkeys(notes)), disagreement=max(disagreements))


def _correction(
    slices: np.ndarray,
    masks: np.ndarray,
    model: Model[StreakNetwork],
    image: Image,
    disagreements: list[float],
    indices: np.ndarray,
    hu: Tensor,
) -> Tensor:
    """The HU to add to the slices. Their disagreements are added to the list."""
    metal, outside = gather(masks, indices, model.device), outside_view(hu, image.padding)
    hu = hu.masked_fill(outside, AIR_HU)
    trace = Trace(metal)
    direct, after_nmar = _estimates(hu, trace, outside, model)
    restored = fuse(hu.clamp(min=HU_WINDOW[0]), trace, direct, after_nmar, pixel_size(image))
    disagreements += _disagreement(direct, after_nmar, (restored > BODY_HU) & ~metal).tolist()
    # Beyond the window the network sees its edge. Where it keeps that, the rest was anatomy too, and comes back.
    seen = hu.clamp(*HU_WINDOW)
    kept = (2.5 * (restored / HU_WINDOW[1] - 0.5)).clamp(0, 1)
    restored = restored + kept * (hu - seen).clamp(min=0)
    # Staying within the slice's own range means that the input's type and format can hold the result.
    low, high = hu.amin((2, 3), keepdim=True).clamp(min=LOWEST_HU), hu.amax((2, 3), keepdim=True)
    correction = (restored.clamp(torch.minimum(low, hu), high) - hu).masked_fill(metal | outside, 0)
    if slices.dtype.kind == "f":
        return correction
    return correction.round().int().to(travelling_type(slices))  # if int16 wraps around, the sum wraps back


@using_threads(1)
def _disagreement(first: Tensor, second: Tensor, body: Tensor) -> Tensor:
    return (((first - second) * body).square().sum((1, 2, 3)) / body.sum((1, 2, 3)).clamp(min=1)).sqrt()


def _estimates(hu: Tensor, trace: Trace, outside: Tensor, model: Model[StreakNetwork]) -> tuple[Tensor, Tensor]:
    """The network takes the first half of its steps on the slices, and the rest on NMAR's result."""

    def sampled(start: Tensor, steps: int, mirrors: Sequence[Mirror]) -> Tensor:
        def sample(start: Tensor, metal: Tensor) -> Tensor:
            return replace(model, steps=steps).restore(to_window(start, metal > 0), metal_condition(metal), mirrors)

        estimate = 1000 * padded(sample, model.network.unet.stride, start.masked_fill(outside, AIR_HU), metal.float())
        return estimate.masked_fill(outside, AIR_HU)

    metal, later = trace.metal, model.steps // 2
    direct = sampled(hu, model.steps - later, MIRRORS)
    return direct, sampled(nmar(hu, trace), later, MIRRORS[::-1]) if later else direct
