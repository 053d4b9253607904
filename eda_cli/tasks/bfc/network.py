"""Bias field networks. x is log intensity on a fixed grid; the condition is the x that sampling began with."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from eda_cli.runtime.model import Network, Networks
from eda_cli.runtime.resampling import along_axes, resize
from eda_cli.runtime.threads import using_threads, volume_sum
from eda_cli.runtime.unet import UNet, interleaved, zeroed

BAND_EDGES = (4.5, 12.5, 30.5)  # squared frequencies that part the field's spectrum into four bands


def to_log(intensity: Tensor) -> Tensor:
    """The networks' space, for intensities whose typical tissue is near 1."""
    return (intensity + 1e-4).log()


class BiasNetwork(Network):
    """Works on one grid, whatever the scan's size."""

    has_fixed_size = True
    grid: tuple[int, ...]


class TissueFieldNetwork(BiasNetwork):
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


class SliceNoiseNetwork(BiasNetwork):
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


NETWORKS: Networks[BiasNetwork] = {"tissue-field": TissueFieldNetwork, "slice-noise": SliceNoiseNetwork}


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


def cosine_basis(points: int, orders: int) -> Tensor:
    """(point, order). The grid stops short of the cosines' ends, so that a field may be steep at its border."""
    return torch.cos(math.pi * (0.08 + 0.84 * (torch.arange(points)[:, None] + 0.5) / points) * torch.arange(orders))


class FieldFit(nn.Module):
    """Weighted least squares for the smooth field that makes each tissue class equally bright.

    Fits at half resolution and answers at full resolution. Its smoothness prior is learned.
    """

    basis: Tensor
    analysis: Tensor
    frequency: Tensor
    bands: Tensor

    def __init__(self, grid: int, orders: int) -> None:
        super().__init__()
        squares = torch.arange(orders).float() ** 2
        frequency = (squares[:, None, None] + squares[:, None] + squares).flatten()
        bands = nn.functional.one_hot(torch.bucketize(frequency, torch.tensor(BAND_EDGES)), len(BAND_EDGES) + 1)
        basis = cosine_basis(grid, orders)
        self.register_buffer("basis", basis, persistent=False)
        self.register_buffer("analysis", torch.linalg.solve(basis.T @ basis, basis.T), persistent=False)
        self.register_buffer("frequency", frequency, persistent=False)
        self.register_buffer("bands", bands * (frequency > 0).float()[:, None], persistent=False)
        self.prior = nn.Parameter(torch.zeros(3))
        self.adapt = nn.Sequential(nn.Linear(bands.shape[1] + 2, 32), nn.SiLU(), zeroed(nn.Linear(32, 3)))

    def forward(self, log_image: Tensor, weights: Tensor, sigma: Tensor, removed: Tensor) -> Tensor:
        """The field left in `log_image`, given each class's `weights` and the field `removed` by earlier steps."""
        matrix, target = self._normal_equations(log_image, weights)
        earlier = along_axes(removed, [self.analysis] * 3).flatten(1)
        ridge, pull = self._smoothness(sigma, earlier)
        matrix.diagonal(dim1=1, dim2=2).add_(ridge)
        coefficients = _solve(matrix, target - (ridge * pull * earlier)[..., None])
        return along_axes(coefficients.view(len(sigma), 1, *[self.basis.shape[1]] * 3), [self.basis] * 3)

    def _normal_equations(self, log_image: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """With each class's unknown brightness eliminated."""
        half, orders = self.basis[::2], self.basis.shape[1]
        total = weights.sum(1, keepdim=True)
        products = along_axes(total, [(half[:, :, None] * half[:, None]).flatten(1).T] * 3)
        matrix = products.view(-1, *[orders] * 6).permute(0, 1, 3, 5, 2, 4, 6).reshape(-1, orders**3, orders**3)
        moments = along_axes(torch.cat([weights, total * log_image], 1), [half.T] * 3).flatten(2)
        classes, target = moments[:, :-1], moments[:, -1:].mT
        mass = volume_sum(weights).flatten(2) + 1e-3
        brightness = volume_sum(weights * log_image).flatten(2) / mass
        return matrix.baddbmm_(classes.mT, classes / mass, alpha=-1), target - classes.mT @ brightness

    def _smoothness(self, sigma: Tensor, earlier: Tensor) -> tuple[Tensor, Tensor]:
        """The ridge on each coefficient, and how far it also holds back what earlier steps found.

        One fixed ridge is too stiff for an array coil or too loose for a body coil, so it follows the field so far.
        """
        sigma = sigma[:, None]
        spectrum = (earlier.square() @ self.bands).sqrt() / (1.05 - sigma)
        features = torch.cat([torch.log1p(30 * spectrum) - 1.5, 4 * sigma - 2, (sigma > 0.99).float()], 1)
        level, slope, pull = self.adapt(features).split(1, 1)
        order = torch.log1p(self.frequency)
        log_ridge = 3 * self.prior[0] - 8 + (2 + self.prior[1]) * order - (1 + self.prior[2]) * sigma.log()
        return (log_ridge + 4 * level + (order - 2.5) * slope).clamp(max=12).exp() + 3e-4, pull.tanh()


def _solve(matrix: Tensor, target: Tensor) -> Tensor:
    with using_threads(1):
        factor = torch.linalg.cholesky_ex(matrix.detach()).L
    solution = torch.cholesky_solve(target.detach(), factor)
    if not matrix.requires_grad:
        return solution
    # One refinement step has the exact gradient, at a tenth of the cost of differentiating the factorisation.
    return solution + torch.cholesky_solve(target - matrix @ solution, factor)
