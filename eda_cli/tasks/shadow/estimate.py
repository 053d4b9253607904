"""What the networks make of a photo's small copy, which is (row, column, 1 or 3) from 0 to 1."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from eda_cli import catalog
from eda_cli.runtime.model import Model, load_model
from eda_cli.runtime.threads import using_threads
from eda_cli.tasks.shadow.gain_map import resized
from eda_cli.tasks.shadow.network import BLACK_LEVEL, NETWORKS, ShadowNetwork, shadow_condition, to_log

JUDGE_FOLDER = catalog.model_folder("shadow", None) / "judge"
WIDEST_ASPECT = 4
VIEWS, MORE_VIEWS = ((), (-2, -1)), ((-1,), (-2,))
"""The axes to mirror. Views make different mistakes; given an outline, two are as good as four."""
BRIGHTENED = 0.1  # in the log gain

Views = Sequence[tuple[int, ...]]


def small_shape(shape: tuple[int, ...], size: int, stride: int) -> tuple[int, int]:
    """About size² pixels, in about the photo's proportions."""
    stretch = math.sqrt(np.clip(shape[0] / shape[1], 1 / WIDEST_ASPECT, WIDEST_ASPECT))
    return max(round(size * stretch / stride), 1) * stride, max(round(size / stretch / stride), 1) * stride


def log_gains(
    small: np.ndarray, mask: np.ndarray | None, model: Model[ShadowNetwork], views: Views = VIEWS
) -> np.ndarray:
    """(view, row, column, channel). The mask is boolean (row, column)."""
    rgb, answers = _answers(small, mask, model, views)
    gains = to_log(answers[:, :3]) - to_log(rgb)
    gains = gains if small.shape[2] == 3 else gains.mean(1, keepdim=True)
    return gains.permute(0, 2, 3, 1).contiguous().cpu().numpy()


def disagreement_of(small: np.ndarray, gains: np.ndarray) -> float:
    """The RMS difference between two views' results in levels of 255, over the area that any would brighten."""
    area = gains.mean(3).max(0) > BRIGHTENED
    results = ((small[area] + BLACK_LEVEL) * np.exp(gains[:, area])).clip(max=1 + BLACK_LEVEL)
    return float(255 * np.sqrt(2 * results.var(0, ddof=1).mean())) if area.any() else 0


class Verdict(NamedTuple):
    """The judge's probabilities, as (row, column)."""

    shadow: np.ndarray
    skin: np.ndarray
    mark: np.ndarray


@using_threads(1)
def verdict_on(small: np.ndarray) -> Verdict:
    """It is always the bundled judge's, so that no choice of model can put a lesion at risk."""
    judge = _judge()
    copy = resized(small, small_shape(small.shape, judge.network.size, judge.network.stride))
    labels = _answers(copy, None, judge, VIEWS)[1][:, 3:].mean(0)
    return Verdict(*(resized(plane.numpy(), small.shape)[..., 0] for plane in labels))


@functools.cache
def _judge() -> Model[ShadowNetwork]:
    return load_model("shadow", NETWORKS, JUDGE_FOLDER)


@torch.inference_mode()
def _answers(
    small: np.ndarray, mask: np.ndarray | None, model: Model[ShadowNetwork], views: Views
) -> tuple[Tensor, Tensor]:
    """The photo as (3, row, column), and the sampler's result for each view, mirrored back."""
    rgb = torch.from_numpy(small).to(model.device).permute(2, 0, 1).expand(3, -1, -1)
    condition = shadow_condition(rgb, None if mask is None else torch.from_numpy(mask)[None])
    images, conditions = (torch.stack([plane.flip(view) for view in views]) for plane in (rgb, condition))
    answers = model.restore(model.network.first_state(images), conditions)
    return rgb, torch.stack([answer.flip(view) for answer, view in zip(answers, views, strict=True)])
