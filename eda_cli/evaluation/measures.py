"""The usual measures of each field."""

import cv2
import numpy as np
from scipy import ndimage

from eda_cli.errors import EdaError

CT_RANGE = (-1000, 1604)  # SynDeepLesion's window
SSIM_WINDOW = 7

Scores = dict[str, float]


def psnr(result: np.ndarray, truth: np.ndarray, data_range: float) -> float:
    error = float(np.mean(np.square(result - truth), dtype=np.float64))
    return float(10 * np.log10(data_range**2 / error)) if error else float("inf")


def ssim_map(result: np.ndarray, truth: np.ndarray, data_range: float, axes: tuple[int, ...]) -> np.ndarray:
    """Wang et al. 2004 at each voxel, in a uniform window along those of `axes` that are long enough."""
    axes = tuple(axis for axis in axes if truth.shape[axis] >= SSIM_WINDOW)
    count = SSIM_WINDOW ** len(axes)

    def mean(values: np.ndarray) -> np.ndarray:
        return ndimage.uniform_filter(values, SSIM_WINDOW, axes=axes)

    x, y, unbiased = result / data_range, truth / data_range, count / max(count - 1, 1)
    mean_x, mean_y = mean(x), mean(y)
    squares, product = mean_x**2 + mean_y**2, mean_x * mean_y
    variances, covariance = unbiased * (mean(x * x + y * y) - squares), unbiased * (mean(x * y) - product)
    return (2 * product + 0.01**2) * (2 * covariance + 0.03**2) / ((squares + 0.01**2) * (variances + 0.03**2))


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


def shadow_scores(result: np.ndarray, truth: np.ndarray, shadow: np.ndarray | None) -> Scores:
    """The Lab error is summed over L, a and b, which shadow papers call RMSE."""
    result, truth = (np.float32(1 / np.iinfo(p.dtype).max) * p.repeat(3 // p.shape[2], 2) for p in (result, truth))
    lab_error = np.abs(cv2.cvtColor(result, cv2.COLOR_RGB2Lab) - cv2.cvtColor(truth, cv2.COLOR_RGB2Lab)).sum(2)
    scores = {
        "psnr_db": psnr(result, truth, 1),
        "ssim": float(ssim_map(result, truth, 1, (0, 1)).mean()),
        "lab_error": float(lab_error.mean()),
    }
    if shadow is not None and shadow.any() and not shadow.all():
        scores |= {
            "lab_error_shadow": float(lab_error[shadow].mean()),
            "lab_error_lit": float(lab_error[~shadow].mean()),
        }
    return scores
