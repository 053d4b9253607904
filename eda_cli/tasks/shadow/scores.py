"""How good a restored photo is: its measures, and the demo."""

import cv2
import numpy as np

from eda_cli.image import Photo
from eda_cli.runtime.model import Model
from eda_cli.tasks.scores import Scores, Shown, methods_of, psnr, ssim_map
from eda_cli.tasks.shadow.physics import DAYLIGHT, shade
from eda_cli.tasks.shadow.restore import remove_shadow
from eda_cli.tasks.shadow.review import view
from eda_cli.tasks.shadow.scenes import as_pixels, paving, tree_shadow
from eda_cli.tasks.task import Trial


def score(trial: Trial[Photo]) -> dict[str, Scores]:
    """Against a shadow-free truth."""
    assert trial.truth is not None
    return {
        name: shadow_scores(pixels, trial.truth, trial.mask)
        for name, pixels in methods_of(trial.before, trial.result.pixels).items()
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


def demo(rng: np.random.Generator, model: Model) -> Shown:
    """A tree's shadow on paving."""
    lit, matte = paving(rng, (480, 640)), tree_shadow(rng, (480, 640))
    before, truth = as_pixels(shade(lit, matte, DAYLIGHT)), as_pixels(lit)
    after = remove_shadow(before, model)
    first, second = (shadow_scores(p, truth, matte.numpy() > 0.5)["lab_error_shadow"] for p in (before, after.pixels))
    return Shown("Lab error in the shadow", first, second, view(before, after.pixels, after.shadow))
