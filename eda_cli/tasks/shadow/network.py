"""The shadow networks. x is RGB from 0 to 1, and then a plane for each label; the condition is `shadow_condition`."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from eda_cli.diffusion.process import per_sample
from eda_cli.runtime.model import Network, Networks
from eda_cli.runtime.unet import UNet
from eda_cli.tasks.shadow.mobilenet import MobileNet

BLACK_LEVEL = 0.02  # added before a gain applies, so that black has a logarithm


def to_log(rgb: Tensor) -> Tensor:
    """Values from 0 to 1, in the space where a log gain is added."""
    return (rgb.clamp(min=0) + BLACK_LEVEL).log()


def shadow_condition(rgb: Tensor, mask: Tensor | None) -> Tensor:
    """The mask, and a plane that says whether there is one. For one image or a batch."""
    plane = torch.zeros_like(rgb[..., :1, :, :])
    return torch.cat([plane, plane] if mask is None else [mask.to(plane), plane + 1], -3)


class ShadowNetwork(Network):
    """Trained on scenes of `size` by `size` pixels. A photo's sides must be multiples of `stride`."""

    labels: tuple[str, ...] = ()

    def __init__(self, size: int, stride: int) -> None:
        super().__init__()
        self.size, self.stride = size, stride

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
        unet = UNet(2, 8, 12, widths, depths, attention_levels)
        super().__init__(size, unet.stride)
        self.unet, self.mask_scaled_by_sigma = unet, mask_scaled_by_sigma

    def forward(self, x: Tensor, sigma: Tensor, condition: Tensor) -> Tensor:
        mask, has_mask = condition.split(1, 1)
        if self.mask_scaled_by_sigma:  # section E.4
            mask = mask * per_sample(sigma, mask)
        log_x = to_log(x)
        output = self.unet(torch.cat([2 * x - 1, log_x + 1, mask, has_mask], 1), sigma)
        return (log_x + 0.5 * F.pixel_shuffle(output, 2).clamp(-4, 4)).exp() - BLACK_LEVEL


class Judge(ShadowNetwork):
    """Leaves the photo as it is, and says what each pixel shows. It reads features that were learnt on real photos."""

    labels = ("shadow", "skin", "mark")
    """Probabilities. A mark is a lesion or a dark object."""

    def __init__(self, width: int, size: int) -> None:
        super().__init__(size, 32)
        self.features = MobileNet()
        self.readers = nn.ModuleList(nn.Conv2d(inputs, width, 1) for inputs in (160, 80 + 112, 24 + 40 + 6))
        self.mixers = nn.ModuleList(
            nn.Sequential(nn.GELU(), nn.Conv2d(width, width, 3, padding=1), nn.GELU(), nn.Conv2d(width, width, 1))
            for _ in self.readers
        )
        self.head = nn.Conv2d(width, len(self.labels), 1)

    def forward(self, x: Tensor, sigma: Tensor, condition: Tensor) -> Tensor:
        rgb = x[:, :3]
        stages = [F.normalize(stage) * stage.shape[1] ** 0.5 for stage in self.features(rgb)[1:]]
        logs = to_log(F.avg_pool2d(rgb, 8))
        colours = torch.cat([2 * logs + 2, 6 * (logs - logs.mean(1, keepdim=True))], 1)
        levels = [stages[4:], stages[2:4], [F.avg_pool2d(stages[0], 2), stages[1], colours]]
        seen = None
        for level, reader, mixer in zip(levels, self.readers, self.mixers, strict=True):
            read = reader(torch.cat(level, 1))
            seen = read if seen is None else read + F.interpolate(seen, scale_factor=2.0, mode="bilinear")
            seen = seen + mixer(seen)
        logits = F.interpolate(self.head(seen).contiguous(), scale_factor=8.0, mode="bilinear")
        return torch.cat([rgb, logits.sigmoid()], 1)


NETWORKS: Networks[ShadowNetwork] = {"gain": GainNetwork, "judge": Judge}
