"""The shadow networks. x is RGB from 0 to 1, and then a plane for each label; the condition is `shadow_condition`."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from eda_cli.diffusion.process import per_sample
from eda_cli.runtime.model import Network, Networks
from eda_cli.runtime.unet import UNet

BLACK_LEVEL = 0.02  # added before a gain applies, so that black has a logarithm


def to_log(rgb: Tensor) -> Tensor:
    """Values from 0 to 1, in the space where a log gain is added."""
    return (rgb.clamp(min=0) + BLACK_LEVEL).log()


def shadow_condition(rgb: Tensor, mask: Tensor | None) -> Tensor:
    """The mask, and a plane that says whether there is one. For one image or a batch."""
    plane = torch.zeros_like(rgb[..., :1, :, :])
    return torch.cat([plane, plane] if mask is None else [mask.to(plane), plane + 1], -3)


class ShadowNetwork(Network):
    """Trained on scenes of `size` by `size` pixels."""

    labels: tuple[str, ...] = ()

    def __init__(self, size: int, unet: UNet) -> None:
        super().__init__()
        self.size, self.unet = size, unet

    def first_state(self, rgb: Tensor) -> Tensor:
        """The sampler's start for a batch of photos, with nothing labelled yet."""
        return F.pad(rgb, (0, 0, 0, 0, 0, len(self.labels)))


class GainNetwork(ShadowNetwork):
    """Predicts x_0 as x times a gain for each pixel and channel, so that it draws no texture of its own."""

    def __init__(
        self,
        widths: Sequence[int],
        depths: Sequence[int],
        size: int,
        attention_levels: int = 1,
        mask_scaled_by_sigma: bool = False,
    ) -> None:
        super().__init__(size, UNet(2, 8, 12, widths, depths, attention_levels))
        self.mask_scaled_by_sigma = mask_scaled_by_sigma

    def forward(self, x: Tensor, sigma: Tensor, condition: Tensor) -> Tensor:
        mask, has_mask = condition.split(1, 1)
        if self.mask_scaled_by_sigma:  # section E.4
            mask = mask * per_sample(sigma, mask)
        log_x = to_log(x)
        output = self.unet(torch.cat([2 * x - 1, log_x + 1, mask, has_mask], 1), sigma)
        return (log_x + 0.5 * F.pixel_shuffle(output, 2).clamp(-4, 4)).exp() - BLACK_LEVEL


class Judge(ShadowNetwork):
    """Leaves the photo as it is, and says what each pixel shows. It looks at half its `size`."""

    labels = ("shadow", "skin", "mark", "paper")
    """Probabilities. Restoring reads that of skin; the others make it learn what else a scene holds."""

    def __init__(self, widths: Sequence[int], depths: Sequence[int], size: int, attention_levels: int = 1) -> None:
        super().__init__(size, UNet(2, 6, len(self.labels), widths, depths, attention_levels, normalise_output=True))

    def forward(self, x: Tensor, sigma: Tensor, condition: Tensor) -> Tensor:
        logs = to_log(x[:, :3])
        brightness = logs.mean(1, keepdim=True)
        grain = brightness - F.avg_pool2d(brightness, 3, 1, 1, count_include_pad=False)
        logits = self.unet(torch.cat([1.5 * logs + 1.2, 4 * logs.diff(dim=1), (15 * grain).asinh()], 1), sigma)
        return torch.cat([x[:, :3], F.interpolate(logits, scale_factor=2.0, mode="bilinear").sigmoid()], 1)


NETWORKS: Networks[ShadowNetwork] = {"gain": GainNetwork, "judge": Judge}
