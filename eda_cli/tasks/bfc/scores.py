"""How good a correction is: its measures, N4 beside it, and the demo."""

import math
from dataclasses import replace

import numpy as np

from eda_cli.errors import EdaError
from eda_cli.image import Image
from eda_cli.runtime.model import Model
from eda_cli.tasks.bfc import physics
from eda_cli.tasks.bfc.framing import affine_from_content
from eda_cli.tasks.bfc.restore import correct_bias
from eda_cli.tasks.bfc.review import view
from eda_cli.tasks.scores import (
    Scores,
    Shown,
    methods_of,
    psnr,
    ssim_map,
)
from eda_cli.tasks.task import Trial

N4_SHRINK, N4_KNOTS_MM = 4, 200


def score(trial: Trial[Image]) -> dict[str, Scores]:
    """Against a truth, tissue labels, or both."""
    truth, labels, methods = trial.truth, trial.labels, methods_of(trial.before, trial.result.voxels)
    if labels is not None and not np.isin(trial.tissues, labels).all():
        raise EdaError(f"the label map lacks the labels {trial.tissues}; name two that it has with --tissues")
    if trial.with_peer:
        methods["N4"] = n4(replace(trial.result, voxels=methods["input"]))
    return {
        method: ({} if truth is None else bias_scores(voxels, truth, trial.mask))
        | ({} if labels is None else tissue_scores(voxels, labels, trial.tissues))
        for method, voxels in methods.items()
    }


def bias_scores(result: np.ndarray, truth: np.ndarray, body: np.ndarray | None) -> Scores:
    """In the body, and blind to the overall gain, which no method can know."""
    result, truth = (np.nan_to_num(volume.astype(np.float32)) for volume in (result, truth))
    if not (truth > 0).any():
        raise EdaError("the truth has nothing above zero; give an MR magnitude image")
    if body is None:
        body = truth > 0.25 * np.square(truth).mean() / truth.mean()
    body = body & (truth > 0)
    has_ratio = body & (result > 0)  # voxels that a method wiped out still count in PSNR and SSIM
    if not has_ratio.any():
        raise EdaError("no voxel of the body is above zero in both images; check the result and the mask")
    log_ratio = np.log(result[has_ratio] / truth[has_ratio])
    result, peak = result / np.exp(log_ratio.mean()), float(truth[body].max())
    return {
        "field_error_pct": 100 * float(log_ratio.std()),
        "psnr_db": psnr(result[body], truth[body], peak),
        "ssim": float(ssim_map(result, truth, peak, (0, 1, 2))[body].mean()),
    }


def tissue_scores(result: np.ndarray, labels: np.ndarray, tissues: tuple[int, int]) -> Scores:
    """The coefficient of variation of two tissues, and their coefficient of joint variation."""
    first, second = (result[(labels == tissue) & np.isfinite(result)].astype(np.float64) for tissue in tissues)
    if not (first.any() and second.any()):
        raise EdaError("one of the two tissues has no signal; check the labels, or name others with --tissues")
    return {
        f"cv_{tissues[0]}": first.std() / first.mean(),
        f"cv_{tissues[1]}": second.std() / second.mean(),
        "cjv": (first.std() + second.std()) / abs(first.mean() - second.mean()),
    }


def n4(image: Image, levels: int | None = None, body: np.ndarray | None = None) -> np.ndarray:
    """SimpleITK's N4 as its manual runs it: an Otsu mask, shrunk four times, with the field at full resolution.

    With `levels`, it starts from knots 200 mm apart, as pipelines run the program of ANTs.
    """
    import SimpleITK as sitk

    volume = np.nan_to_num(image.voxels.astype(np.float32))
    long_axes = [axis for axis in range(3) if volume.shape[axis] > 1]
    scan = sitk.GetImageFromArray(volume.squeeze().T)
    scan.SetSpacing([image.spacing[axis] for axis in long_axes])
    factors = [int(np.clip(volume.shape[axis] // 4, 1, N4_SHRINK)) for axis in long_axes]
    corrector = sitk.N4BiasFieldCorrectionImageFilter()
    if levels:
        corrector.SetMaximumNumberOfIterations([50] * levels)
        corrector.SetConvergenceThreshold(0)  # as in ANTs; SimpleITK's default stops early
        spans = [math.ceil(image.spacing[axis] * volume.shape[axis] / N4_KNOTS_MM) for axis in long_axes]
        corrector.SetNumberOfControlPoints([count + corrector.GetSplineOrder() for count in spans])
    try:
        mask = (
            sitk.OtsuThreshold(scan, 0, 1, 200)
            if body is None
            else sitk.GetImageFromArray(body.squeeze().T.astype(np.uint8))
        )
        mask.CopyInformation(scan)
        corrector.Execute(sitk.Shrink(scan, factors), sitk.Shrink(mask, factors))
    except RuntimeError as error:
        raise EdaError(f"N4 cannot fit this input ({str(error).strip().splitlines()[-1]}); drop --peer") from error
    return volume / np.exp(sitk.GetArrayFromImage(corrector.GetLogBiasFieldAsImage(scan))).T.reshape(volume.shape)


def demo(rng: np.random.Generator, model: Model) -> Shown:
    """A head under an array coil."""
    case = physics.bias_case(rng, physics.head_scan(rng, (128, 128, 128)), ["array"])
    before, truth, body = case.degraded.numpy(), case.truth.numpy(), case.mask.numpy()
    after = correct_bias(Image(before, affine_from_content(before)), model).voxels
    first, second = (bias_scores(voxels, truth, body)["field_error_pct"] for voxels in (before, after))
    return Shown("field error, %", first, second, view(Image(before), after, None))
