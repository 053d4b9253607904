"""Bias field networks. x is log intensity on a fixed grid; the condition is the x that sampling began with."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from eda_cli.networks.field_fit import FieldFit
from eda_cli.networks.repeatable import volume_sum
from eda_cli.networks.separable import resize
from eda_cli.networks.unet import UNet, interleaved


def to_log(intensity: Tensor) -> Tensor:
    """The networks' space, for intensities whose typical tissue is near 1."""
    return (intensity + 1e-4).log()


class TissueFieldNetwork(nn.Module):
    """Predicts x_0. It says which voxels should be equally bright, and least squares finds the field."""

    def __init__(self, widths: Sequence[int], depths: Sequence[int], grid: int, orders: int, classes: int) -> None:
        super().__init__()
        self.grid = (grid,) * 3
        self.unet = UNet(3, 3, classes + 2, widths, depths, attention_levels=1, normalise_output=True)
        nn.init.normal_(self.unet.get_parameter("head.weight"), std=0.1)  # equal classes would stay equal
        self.fit = FieldFit(grid, orders)

    def forward(self, x: Tensor, sigma: Tensor, start: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            image = _normalised(x)
            features = _features(image)
        output = self.unet(features, sigma).contiguous()
        with torch.autocast(x.device.type, enabled=False):
            classes, confidence, offset = output[:, :-2], output[:, -2:-1], output[:, -1:]
            image = image[..., ::2, ::2, ::2]
            weight = (4 * (confidence / 2).tanh()).exp() * (10 * image).clamp(max=1).square() + 1e-6
            weight = 10 * weight / volume_sum(weight)  # a free total collapses to zero in training
            odds = (6 * (classes / 3).tanh()).exp()  # torch's softmax depends on the number of threads
            weights = odds * (weight / odds.sum(1, keepdim=True))
            return x - self.fit((image + 0.003).log() - 0.3 * offset, weights, sigma, start - x)


class SliceNoiseNetwork(nn.Module):
    """Predicts N on each slice alone, as in section E.2, at an eighth of the resolution so that it is smooth."""

    def __init__(self, widths: Sequence[int], depths: Sequence[int], grid: int, slices: int) -> None:
        super().__init__()
        self.grid = (slices, grid, grid)
        self.unet = UNet(2, 2, 1, widths, depths, attention_levels=1)

    def forward(self, x: Tensor, sigma: Tensor, start: Tensor) -> Tensor:
        slices = x.reshape(-1, 1, *x.shape[-2:])
        features = torch.cat([slices.clamp(min=-4) / 2, slices.exp().clamp(max=4) - 1], 1)
        noise = F.avg_pool2d(self.unet(features, sigma.repeat_interleave(x.shape[2])), 4)
        return F.interpolate(noise, scale_factor=8.0, mode="bilinear").view(x.shape)


def _normalised(x: Tensor) -> Tensor:
    """Intensity over the foreground's geometric mean."""
    image = x.exp()
    typical = volume_sum(image * image) / volume_sum(image)
    for _ in range(2):
        foreground = image.detach().clone().gt_(0.08 * typical)  # several times quicker than through booleans
        typical = (volume_sum(foreground * x) / volume_sum(foreground).clamp(min=1)).exp()
    return image / typical


def _features(image: Tensor) -> Tensor:
    """Log intensity, intensity, and intensity relative to the neighbourhood."""
    coarse = [side // 8 for side in image.shape[2:]]
    moments = torch.cat([resize(image * image, coarse), resize(image, coarse)], 1)
    moments = F.avg_pool3d(F.pad(moments, (1,) * 6), 3, 1)
    local = resize((2 / (moments[:, :1] / moments[:, 1:] + 0.1)).log(), image.shape[2:]).exp_()
    lifted = image + 0.03
    return interleaved([lifted.log(), image.clamp(max=4).sub_(1), (lifted * local).sub_(1.6)])
