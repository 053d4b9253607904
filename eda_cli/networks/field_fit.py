"""Weighted least squares for the smooth field that makes each tissue class equally bright."""

import math

import torch
from torch import Tensor, nn

from eda_cli.networks.repeatable import using_threads, volume_sum
from eda_cli.networks.separable import along_axes
from eda_cli.networks.unet import zeroed

BAND_EDGES = (4.5, 12.5, 30.5)  # squared frequencies that part the field's spectrum into four bands


def cosine_basis(points: int, orders: int) -> Tensor:
    """(point, order). The grid stops short of the cosines' ends, so that a field may be steep at its border."""
    return torch.cos(math.pi * (0.08 + 0.84 * (torch.arange(points)[:, None] + 0.5) / points) * torch.arange(orders))


class FieldFit(nn.Module):
    """Fits at half resolution and answers at full resolution. Its smoothness prior is learned."""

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
