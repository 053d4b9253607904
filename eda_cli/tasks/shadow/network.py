"""The shadow network. x is RGB from 0 to 1; the condition is `shadow_condition`."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from eda_cli.diffusion.process import per_sample
from eda_cli.runtime.model import Network, Networks
from eda_cli.runtime.unet import UNet

BLACK_LEVEL = 0.02  # added before a gain applies, so that black has a logarithm


def to_log(rgb: Tensor) -> Tensor:
    return (rgb.clamp(min=0) + BLACK_LEVEL).log()


def shadow_condition(rgb: Tensor, mask: Tensor | None) -> Tensor:
    """The mask, and a plane that says whether there is one. For one image or a batch."""
    plane = torch.zeros_like(rgb[..., :1, :, :])
    return torch.cat([plane, plane] if mask is None else [mask.to(plane), plane + 1], -3)


class GainNetwork(Network):
    """Predicts x_0 as x times a gain for each pixel and channel, so that it draws no texture of its own."""

    def __init__(
        self,
        widths: Sequence[int],
        depths: Sequence[int],
        size: int,
        attention_levels: int = 1,
        mask_scaled_by_sigma: bool = False,
    ) -> None:
        super().__init__()
        self.size = size
        self.mask_scaled_by_sigma = mask_scaled_by_sigma
        self.unet = UNet(2, 8, 12, widths, depths, attention_levels)

    def forward(self, x: Tensor, sigma: Tensor, condition: Tensor) -> Tensor:
        mask, has_mask = condition.split(1, 1)
        if self.mask_scaled_by_sigma:  # section E.4
            mask = mask * per_sample(sigma, mask)
        log_x = to_log(x)
        output = self.unet(torch.cat([2 * x - 1, log_x + 1, mask, has_mask], 1), sigma)
        return (log_x + 0.5 * F.pixel_shuffle(output, 2).clamp(-4, 4)).exp() - BLACK_LEVEL


NETWORKS: Networks[GainNetwork] = {"gain": GainNetwork}
