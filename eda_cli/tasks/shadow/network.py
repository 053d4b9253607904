"""The shadow network. x is RGB from 0 to 1, and then a plane for each of the network's `labels`."""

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
    """The mask, a plane that says whether there is one, and the photo as it was given. For one image or a batch."""
    plane = torch.zeros_like(rgb[..., :1, :, :])
    return torch.cat([plane, plane, rgb] if mask is None else [mask.to(plane), plane + 1, rgb], -3)


class GainNetwork(Network):
    """Predicts x_0 as x times a gain for each pixel and channel, so that it draws no texture of its own."""

    labels: tuple[str, ...] = ()
    inputs = 8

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
        self.unet = UNet(2, self.inputs, 12 + len(self.labels), widths, depths, attention_levels)

    def first_state(self, rgb: Tensor) -> Tensor:
        """The sampler's start for a batch of photos, with nothing labelled yet."""
        return F.pad(rgb, (0, 0, 0, 0, 0, len(self.labels)))

    def forward(self, x: Tensor, sigma: Tensor, condition: Tensor) -> Tensor:
        output = self.unet(self._planes(x, sigma, condition), sigma)
        return (to_log(x) + 0.5 * F.pixel_shuffle(output, 2).clamp(-4, 4)).exp() - BLACK_LEVEL

    def _planes(self, rgb: Tensor, sigma: Tensor, condition: Tensor) -> Tensor:
        mask, has_mask = condition[:, :1], condition[:, 1:2]
        if self.mask_scaled_by_sigma:  # section E.4
            mask = mask * per_sample(sigma, mask)
        return torch.cat([2 * rgb - 1, to_log(rgb) + 1, mask, has_mask], 1)


class LabellingNetwork(GainNetwork):
    """Also says what each pixel shows, and mends its own earlier estimate, in which a tint or a line stands out."""

    labels = ("shadow", "skin", "mark", "paper")
    """The probability of a cast shadow; of skin; of a lesion, a stain or a dark object; and of a page's paper."""
    inputs = 11

    def forward(self, x: Tensor, sigma: Tensor, condition: Tensor) -> Tensor:
        photo, level = condition[:, 2:], per_sample(sigma, x)
        estimate = (photo + (x[:, :3] - photo) / (1 - level).clamp(min=0.05)).clamp(0, 1)  # Eq. 21, solved for x_0
        log_estimate = to_log(estimate)
        planes = torch.cat([self._planes(estimate, sigma, condition), log_estimate - to_log(photo)], 1)
        gain, logits = self.unet(planes, sigma).split([12, len(self.labels)], 1)
        rgb = (log_estimate + 0.5 * F.pixel_shuffle(gain, 2).clamp(-6, 6)).exp() - BLACK_LEVEL
        return torch.cat([rgb, (4 * F.interpolate(logits, scale_factor=2.0, mode="bilinear")).sigmoid()], 1)


class Judge(GainNetwork):
    """Leaves the photo as it is, and only labels it. It is meant for a photo of half its `size`."""

    labels = LabellingNetwork.labels

    def __init__(self, widths: Sequence[int], depths: Sequence[int], size: int, attention_levels: int = 1) -> None:
        Network.__init__(self)
        self.size = size
        self.unet = UNet(2, 6, len(self.labels), widths, depths, attention_levels, normalise_output=True)

    def forward(self, x: Tensor, sigma: Tensor, condition: Tensor) -> Tensor:
        logs = to_log(x[:, :3])
        brightness = logs.mean(1, keepdim=True)
        grain = brightness - F.avg_pool2d(brightness, 3, 1, 1, count_include_pad=False)
        logits = self.unet(torch.cat([1.5 * logs + 1.2, 4 * logs.diff(dim=1), (15 * grain).asinh()], 1), sigma)
        return torch.cat([x[:, :3], F.interpolate(logits, scale_factor=2.0, mode="bilinear").sigmoid()], 1)


NETWORKS: Networks[GainNetwork] = {"gain": GainNetwork, "labelling": LabellingNetwork, "judge": Judge}
