"""Metal artifact networks. x is HU / 1000 with the metal set to 0; the condition is `metal_condition`."""

import functools
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from eda_cli.runtime.model import Network, Networks
from eda_cli.runtime.threads import using_threads
from eda_cli.runtime.unet import UNet

HU_WINDOW = (-3000, 3071)
CUE_STRIDE = 8


def to_window(hu: Tensor, metal: Tensor) -> Tensor:
    """The network's space."""
    return hu.clamp(*HU_WINDOW).masked_fill(metal, 0) / 1000


@using_threads(1)
def metal_condition(metal: Tensor) -> Tensor:
    """The mask, and for each pixel how much metal its rays cross and in which direction.

    Streaks run along those rays. Without this cue a pixel far from the implant cannot tell a streak from noise.
    """
    mask = metal.float()
    coarse = F.avg_pool2d(mask, CUE_STRIDE, divisor_override=1, ceil_mode=True)
    rows, columns = coarse.shape[-2:]
    spectrum = torch.fft.rfft2(coarse, s=(2 * rows, 2 * columns)) * _ray_kernels(rows, columns, mask.device)
    rays = torch.fft.irfft2(spectrum)[..., :rows, :columns]
    amount = rays[:, :1].clamp(min=0)
    cue = torch.cat([(amount + 0.02).log() / 2, rays[:, 1:] / (amount + 1e-3)], 1)
    cue = F.interpolate(cue, scale_factor=float(CUE_STRIDE), mode="bilinear")
    return torch.cat([mask, cue[..., : mask.shape[-2], : mask.shape[-1]]], 1)


@functools.lru_cache(maxsize=8)
def _ray_kernels(rows: int, columns: int, device: torch.device) -> Tensor:
    """Spectra of (1, cos 2θ, sin 2θ) / distance: back-projection of a point's trace."""
    y, x = torch.meshgrid(*(torch.fft.fftfreq(2 * n) * 2 * n for n in (rows, columns)), indexing="ij")
    squared = x * x + y * y + 0.5
    angles = torch.stack([torch.ones_like(x), (x * x - y * y) / squared, 2 * x * y / squared])
    return torch.fft.rfft2(angles / (CUE_STRIDE * squared.sqrt())).to(device)


class MetalDetector(nn.Module):
    """Logits that each pixel of a slice in HU is metal, and not a streak, enamel, bone or contrast agent."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.unet = UNet(2, 4, 4, widths, [1] * len(widths))

    def forward(self, hu: Tensor) -> Tensor:
        x = hu.clamp(min=-1024) / 1000
        bright = (2 * (x - 2.5)).clamp(-3, 1.14)
        features = torch.cat([x.clamp(max=3.071), (4 * x).tanh(), bright, (x / 3.071).clamp(min=1).log()], 1)
        return 4 * F.pixel_shuffle(self.unet(features, x.new_ones(len(x))), 2) + 2 * bright


class StreakNetwork(Network):
    """Predicts x_0 as a correction to x or, without `residual`, the noise N.

    Its `detector` outlines the metal. Its `judge`, if it has one, says whether that is metal at all. A detector that
    doubted enamel as much would leave holes in faint metal, and the holes would be erased as streaks.
    """

    def __init__(
        self,
        widths: Sequence[int],
        depths: Sequence[int],
        detector_widths: Sequence[int],
        residual: bool = True,
        judge: bool = False,
    ) -> None:
        super().__init__()
        self.residual = residual
        self.unet = UNet(2, 7, 4, widths, depths)
        self.detector = MetalDetector(detector_widths)
        self.judge = MetalDetector(detector_widths) if judge else None

    def forward(self, x: Tensor, sigma: Tensor, condition: Tensor) -> Tensor:
        tissue = x * (1 - condition[:, :1])
        features = torch.cat([tissue, (4 * tissue).tanh(), torch.ones_like(x), condition], 1)
        output = 0.3 * F.pixel_shuffle(self.unet(features, sigma), 2)
        return tissue + output if self.residual else output


NETWORKS: Networks[StreakNetwork] = {"streak": StreakNetwork}
