"""Bias field networks. x is log intensity on a fixed grid, and `condition_of` makes the condition."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from eda_cli.diffusion.process import per_sample
from eda_cli.runtime.model import Network, Networks
from eda_cli.runtime.resampling import gaussian_blurs, resize
from eda_cli.runtime.threads import using_threads, volume_sum
from eda_cli.runtime.unet import UNet, interleaved
from eda_cli.tasks.bfc.field_fit import BEND_MM, DATA_WEIGHT, CoilPrior, Evidence, FieldFit

THINNEST_MM = 20
SKIN_MM, SHALLOW_MM = 8, 15
PEAK_WEIGHT = 2.4  # times that of the data
FAINT_FIELD, CLEAR_FIELD = 0.02, 0.03  # the `_strength` at which loosening begins, and over which it grows
RIDGE_LEVEL, RIDGE_RISE = -2, 1.6  # loose on the slow cosines that a coil needs, stiff on those that a mass does
WIDE_VIEW_MM, SMALL_VIEW_MM = 130, 65  # the longest side
SMALL_VIEW_RIDGE, SMALL_VIEW_DOUBT = 5, 2


def to_log(intensity: Tensor) -> Tensor:
    """The networks' space, for intensities whose typical tissue is near 1."""
    return (intensity + 1e-4).log()


def condition_of(start: Tensor, size_mm: Tensor) -> Tensor:
    """The x that sampling begins with, and each voxel's squared distance from the centre in mm².

    So the grid's sides, (sample, axis), follow the image through any mirror.
    """
    first, second, third = (
        (size[:, None] * torch.linspace(-0.5, 0.5, side, device=start.device)).square()
        for size, side in zip(size_mm.to(start).unbind(1), start.shape[2:], strict=True)
    )
    squared = first[:, :, None, None] + second[:, None, :, None] + third[:, None, None]
    return torch.cat([start, squared[:, None]], 1)


class BiasNetwork(Network):
    """Works on one grid, whatever the scan's size."""

    has_fixed_size = True
    grid: tuple[int, ...]


class TissueFieldNetwork(BiasNetwork):
    """Predicts x_0. It says which voxels should be equally bright, and least squares finds the field.

    A `coil_aware` one also knows the grid's size, and says where the coil prior is firmer or softer.
    Deep in the body, a peak of the log field is free up to a curvature of about 1 / `peak_mm`².
    """

    def __init__(
        self,
        widths: Sequence[int],
        depths: Sequence[int],
        grid: int,
        orders: int,
        classes: int,
        coil_aware: bool = False,
        peak_mm: float = 85,
    ) -> None:
        super().__init__()
        self.grid = (grid,) * 3
        self.outputs = [classes, 1, 1, 4 * coil_aware]
        self.free_peak = (BEND_MM / peak_mm) ** 2
        self.cues = 3 * coil_aware
        self.unet = UNet(3, 3, sum(self.outputs), widths, depths, 1, normalise_output=True, cues=self.cues)
        head = self.unet.get_parameter("head.weight")
        nn.init.normal_(head[: sum(self.outputs[:-1])], std=0.1)  # equal classes would stay equal
        self.fit = FieldFit(grid, orders, self.cues)

    def forward(self, x: Tensor, sigma: Tensor, condition: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            size_mm = _size_of(condition)
            cues = (size_mm / 160).log()[:, : self.cues]
            image = _normalised(x)
            features = _features(image)
        output = self.unet(features, sigma, cues).contiguous()
        with torch.autocast(x.device.type, enabled=False):
            classes, confidence, offset, firmness = output.split(self.outputs, 1)
            image = image[..., ::2, ::2, ::2]
            weight = (4 * (confidence / 2).tanh()).exp() * (10 * image).clamp(max=1).square() + 1e-6
            weight = DATA_WEIGHT * weight / volume_sum(weight)  # a free total collapses to zero in training
            odds = (6 * (classes / 3).tanh()).exp()  # torch's softmax depends on the number of threads
            evidence = Evidence((image + 0.003).log() - 0.3 * offset, odds * (weight / odds.sum(1, keepdim=True)))
            removed = condition[:, :1] - x
            found = resize(removed, [side // 4 for side in self.grid]) / per_sample(1 - sigma, x).clamp(min=0.05)
            prior = _coil_prior(image, found, size_mm, firmness, self.free_peak)
            return x - self.fit(evidence, prior, sigma, removed, cues)


class SliceNoiseNetwork(BiasNetwork):
    """Predicts N on each slice alone, as in section E.2, at an eighth of the resolution so that it is smooth."""

    def __init__(self, widths: Sequence[int], depths: Sequence[int], grid: int, slices: int) -> None:
        super().__init__()
        self.grid = (slices, grid, grid)
        self.unet = UNet(2, 2, 1, widths, depths, attention_levels=1)

    def forward(self, x: Tensor, sigma: Tensor, condition: Tensor) -> Tensor:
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


def _size_of(condition: Tensor) -> Tensor:
    """The sides that `condition_of` was given. A thinner grid could show no more curvature, and ruins the solve."""
    squared, middle = condition[:, 1], condition.shape[2] // 2
    edges = torch.stack([squared[:, middle, 0, 0], squared[:, 0, middle, 0], squared[:, 0, 0, middle]], 1)
    return (4 * (squared[:, 0, 0, :1] - edges)).clamp(min=THINNEST_MM**2).sqrt()


def _coil_prior(image: Tensor, found: Tensor, size_mm: Tensor, firmness: Tensor, deep_peak: float) -> CoilPrior:
    """It holds in the body's interior: at the skin, a field does peak under each coil.

    `found` is the log field so far. A coil's magnitude has ∇²B ≥ 0, so its log may curve as far as its squared slope.
    """
    coarse = found.shape[2:]
    body = resize((image / 0.15 - 0.5).clamp(0, 1), coarse)
    interior = (2.5 * _blurred(body, size_mm / SKIN_MM) - 1.5).clamp(min=0).square() + 1e-3 * body
    interior = DATA_WEIGHT * interior / (volume_sum(interior) + 1e-6)
    is_aware = firmness.shape[1] > 0
    firmness = resize(firmness, coarse) / 2 if is_aware else body.new_zeros(len(body), 4, *coarse)
    peaks, bends = firmness[:, :2].tanh().split(1, 1)
    # A head's clear tissues bear a loose ridge, and the vague ones of a trunk need a stiff one.
    level, rise = (volume_sum(firmness[:, 2:] * interior).flatten(1) / DATA_WEIGHT).tanh().unbind(1)
    # Only a field that has shown itself loosens it further, so that a scan without one is left alone.
    # In a small view one organ looks like a field, so there it starts stiffer, and a field must be stronger to show.
    small = is_aware * ((WIDE_VIEW_MM - size_mm.amax(1)) / (WIDE_VIEW_MM - SMALL_VIEW_MM)).clamp(0, 1)
    strength = _strength(found, interior, image) / (1 + SMALL_VIEW_DOUBT * small)
    shown = is_aware * ((strength - FAINT_FIELD) / CLEAR_FIELD).clamp(0, 1)
    level = 3 * level + RIDGE_LEVEL * shown + SMALL_VIEW_RIDGE * small * (1 - shown)
    stiffness = torch.stack([level, rise + RIDGE_RISE * shown], 1)
    shallow = (4 - 4 * _blurred(body, size_mm / SHALLOW_MM)).clamp(0, 1)
    cells = (BEND_MM * coarse[0] / size_mm).unbind(1)
    slopes = [each * per_sample(n, each) for each, n in zip(torch.gradient(found, dim=(2, 3, 4)), cells, strict=True)]
    steepness = torch.stack(slopes).square().sum(0)
    # Left free to soften the prior at depth, the network does so everywhere, and real tumours fade again.
    free_peak = (deep_peak * (shallow * (1.2 + peaks)).exp() + steepness) * (0.8 * peaks).exp()
    return CoilPrior(size_mm, PEAK_WEIGHT * interior, free_peak, 3e-3 * interior * (6 * bends).exp(), stiffness)


def _strength(found: Tensor, interior: Tensor, image: Tensor) -> Tensor:
    """The mean deviation of each log field, without what is far brighter than tissue, such as a bag of fluid."""
    weight = interior * (3 - resize(image, found.shape[2:])).clamp(0, 1)
    weight = weight / (volume_sum(weight) + 1e-6)
    return volume_sum(weight * (found - volume_sum(weight * found)).abs()).flatten()


@using_threads(1)
def _blurred(cubes: Tensor, lengths: Tensor) -> Tensor:
    """Each with its own Gaussian, for sides of those (sample, axis) lengths in standard deviations."""
    for blur in gaussian_blurs(lengths, cubes.shape[-1]).unbind(1):
        cubes = (cubes.flatten(3).mT @ blur[:, None].mT).view(cubes.shape)  # the blurred axis moves to the end
    return cubes


NETWORKS: Networks[BiasNetwork] = {"tissue-field": TissueFieldNetwork, "slice-noise": SliceNoiseNetwork}
