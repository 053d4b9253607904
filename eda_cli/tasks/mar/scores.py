"""How good a restored CT is: its measures, NMAR beside it, and the demo."""

import numpy as np
import torch
from torch import Tensor

from eda_cli.errors import EdaError
from eda_cli.geometry import LPS_TO_RAS
from eda_cli.image import Image
from eda_cli.runtime.device import CPU
from eda_cli.runtime.model import Model
from eda_cli.tasks.mar.detection import METAL_HU
from eda_cli.tasks.mar.nmar import Trace, nmar
from eda_cli.tasks.mar.physics.cases import metal_case, pelvis_slice
from eda_cli.tasks.mar.restore import reduce_metal
from eda_cli.tasks.mar.review import view
from eda_cli.tasks.mar.slices import AIR_HU, as_slices, check_is_hu, gather, in_batches, outside_view
from eda_cli.tasks.scores import (
    Scores,
    Shown,
    methods_of,
    psnr,
    ssim_map,
)
from eda_cli.tasks.task import Trial

CT_RANGE = (-1000, 1604)  # SynDeepLesion's window


def score(trial: Trial[Image]) -> dict[str, Scores]:
    """Against a metal-free truth."""
    assert trial.truth is not None
    try:
        check_is_hu(trial.truth)
    except EdaError as error:
        raise EdaError(f"in its truth, {error}") from error
    grid = trial.result
    methods = {name: as_slices(voxels, grid)[0] for name, voxels in methods_of(trial.before, grid.voxels).items()}
    metal = (
        methods.get("input", methods["result"]) >= METAL_HU if trial.mask is None else as_slices(trial.mask, grid)[0]
    )
    if trial.with_peer:
        methods["NMAR"] = _peer(methods["input"], metal)
    return {name: metal_scores(slices, as_slices(trial.truth, grid)[0], metal) for name, slices in methods.items()}


def metal_scores(result: np.ndarray, truth: np.ndarray, metal: np.ndarray | None) -> Scores:
    """For (slice, row, column), outside the metal, and on the slices that have some."""
    metal = np.zeros(truth.shape, bool) if metal is None else metal
    chosen = metal.any((1, 2)) if metal.any() else slice(None)
    tissue, width = ~metal[chosen], CT_RANGE[1] - CT_RANGE[0]
    result, truth = (np.nan_to_num(v[chosen].astype(np.float32), nan=CT_RANGE[0]) for v in (result, truth))
    result, truth = ((v.clip(*CT_RANGE) - CT_RANGE[0]) * tissue for v in (result, truth))
    error = (result - truth)[tissue & (truth > 500)]
    if not error.size:
        raise EdaError("no tissue lies outside the metal; check the truth, and that the mask marks only metal")
    return {
        "psnr_db": psnr(result, truth, width),
        "ssim": float(ssim_map(result, truth, width, (1, 2)).mean()),
        "body_mae_hu": float(np.abs(error).mean()),
        "body_shift_hu": float(error.mean()),
    }


def _peer(slices: np.ndarray, metal: np.ndarray) -> np.ndarray:
    """NMAR on each slice's own reprojection."""

    def work(indices: np.ndarray, hu: Tensor) -> Tensor:
        mask, outside = gather(metal, indices, CPU), outside_view(hu, None)
        return torch.where(mask | outside, hu, nmar(hu.masked_fill(outside, AIR_HU), Trace(mask)))

    result = slices.astype(np.float32)
    for indices, planes in in_batches(slices, np.flatnonzero(metal.any((1, 2))), CPU, work):
        result[indices] = planes
    return result


def demo(rng: np.random.Generator, model: Model) -> Shown:
    """A pelvis with screws."""
    case = metal_case(rng, pelvis_slice(rng, 512)[None], 0.75, 1, ["screws", "fan"])
    before, truth, metal = case.degraded.numpy(), case.truth.numpy(), case.mask.numpy()
    image = Image(before.T, LPS_TO_RAS)
    after = reduce_metal(image, model)
    first, second = (metal_scores(hu, truth, metal)["body_mae_hu"] for hu in (before, after.voxels.T))
    return Shown("error in the body, HU", first, second, view(image, after.voxels, after.metal))
