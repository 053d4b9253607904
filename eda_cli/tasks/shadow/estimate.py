"""What the network makes of a photo's small copy, seen from several sides."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from eda_cli.runtime.model import Model
from eda_cli.tasks.shadow.network import BLACK_LEVEL, GainNetwork, shadow_condition, to_log

VIEWS, MORE_VIEWS = ((), (-2, -1)), ((-1,), (-2,))
"""The axes to mirror. Views make different mistakes."""
MIRRORS = (lambda x: x, lambda x: x.flip(-1), lambda x: x.flip(-2))
"""For the steps of one view."""
BRIGHTENED = 0.1  # in the log gain


@dataclass(frozen=True)
class Estimate:
    """One answer for each view."""

    gains: np.ndarray
    """Logs, as (view, row, column, channel)."""
    labels: dict[str, np.ndarray]
    """Probabilities, as (view, row, column)."""

    @property
    def gain(self) -> np.ndarray:
        """Of all views, as (row, column, channel)."""
        return self.gains.mean(0).clip(min=0)

    def joined(self, other: "Estimate") -> "Estimate":
        """With the other's views too."""
        labels = {name: np.concatenate([planes, other.labels[name]]) for name, planes in self.labels.items()}
        return Estimate(np.concatenate([self.gains, other.gains]), labels)

    def disagreement(self, small: np.ndarray) -> float:
        """The RMS difference between two views' results in levels of 255, over the area that any would brighten."""
        area = self.gains.mean(3).max(0) > BRIGHTENED
        results = ((small[area] + BLACK_LEVEL) * np.exp(self.gains[:, area])).clip(max=1 + BLACK_LEVEL)
        return float(255 * np.sqrt(2 * results.var(0, ddof=1).mean())) if area.any() else 0


@torch.inference_mode()
def estimate(
    small: np.ndarray, mask: np.ndarray | None, model: Model[GainNetwork], views: Sequence[tuple[int, ...]] = VIEWS
) -> Estimate:
    """`small` is (row, column, 1 or 3) from 0 to 1, and `mask` is boolean (row, column)."""
    rgb = torch.from_numpy(small).to(model.device).permute(2, 0, 1).expand(3, -1, -1)
    condition = shadow_condition(rgb, None if mask is None else torch.from_numpy(mask)[None])
    images, conditions = (torch.stack([plane.flip(view) for view in views]) for plane in (rgb, condition))
    answers = model.restore(model.network.first_state(images), conditions, MIRRORS)
    answers = torch.stack([answer.flip(view) for answer, view in zip(answers, views, strict=True)])
    gains = to_log(answers[:, :3]) - to_log(rgb)
    gains = gains if small.shape[2] == 3 else gains.mean(1, keepdim=True)
    labels = dict(zip(model.network.labels, answers[:, 3:].transpose(0, 1).cpu().numpy(), strict=True))
    return Estimate(gains.permute(0, 2, 3, 1).contiguous().cpu().numpy(), labels)
