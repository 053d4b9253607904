"""Weighted least squares for the smooth field that makes each tissue class equally bright, and that a coil can make."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from eda_cli.runtime.resampling import along_axes
from eda_cli.runtime.threads import using_threads, volume_sum
from eda_cli.runtime.unet import zeroed

BAND_EDGES = (4.5, 12.5, 30.5)  # squared frequencies that part the field's spectrum into four bands
SPAN = 0.84  # of the cosines' half period. The grid stops short of their ends, so that a field may be steep there.
DATA_WEIGHT = 10  # the sum of the voxels' weights
BEND_MM = 30  # curvature is in units of 1 / BEND_MM²
FINEST_MM = 4  # nowhere does a field bend within such a length, however small the grid is
SOLVES = 2  # in each step of the sampler


@dataclass(frozen=True)
class Evidence:
    """What the network makes of an image, at half the grid's resolution."""

    log_image: Tensor
    weights: Tensor
    """(sample, class, *volume): how surely each voxel is as bright as the rest of each class."""


@dataclass(frozen=True)
class CoilPrior:
    """Coils lie outside the body, so inside it their log field may form bowls, but no small peaks."""

    size_mm: Tensor
    """(sample, axis): the grid's sides."""
    against_peaks: Tensor
    """At a quarter of the grid's resolution: the weight on the square of −∇²b beyond `free_peak`."""
    free_peak: Tensor
    """In units of 1 / `BEND_MM`²."""
    against_bends: Tensor
    """The weight on the square of ∇²b, whatever its sign."""
    stiffness: Tensor
    """(sample, 2): what is added to the log ridge's level, and to its rise with the frequency."""


def cosine_basis(points: int, orders: int) -> Tensor:
    """(point, order)."""
    position = 0.5 + SPAN * ((torch.arange(points)[:, None] + 0.5) / points - 0.5)
    return torch.cos(math.pi * position * torch.arange(orders))


class FieldFit(nn.Module):
    """Fits at half resolution and answers at full resolution. Its ridge is learned."""

    basis: Tensor
    coarse: Tensor
    analysis: Tensor
    squared_orders: Tensor
    bands: Tensor

    def __init__(self, grid: int, orders: int, cues: int = 0) -> None:
        super().__init__()
        squared_orders = torch.cartesian_prod(*[torch.arange(orders).float() ** 2] * 3)
        frequency = squared_orders.sum(1)
        bands = nn.functional.one_hot(torch.bucketize(frequency, torch.tensor(BAND_EDGES)), len(BAND_EDGES) + 1)
        basis = cosine_basis(grid, orders)
        self.register_buffer("basis", basis, persistent=False)
        self.register_buffer("coarse", cosine_basis(grid // 4, orders), persistent=False)
        self.register_buffer("analysis", torch.linalg.solve(basis.T @ basis, basis.T), persistent=False)
        self.register_buffer("squared_orders", squared_orders, persistent=False)
        self.register_buffer("bands", bands * (frequency > 0).float()[:, None], persistent=False)
        self.prior = nn.Parameter(torch.zeros(3))
        self.adapt = nn.Sequential(nn.Linear(bands.shape[1] + 2 + cues, 32), nn.SiLU(), zeroed(nn.Linear(32, 3)))

    def forward(self, evidence: Evidence, prior: CoilPrior, sigma: Tensor, removed: Tensor, cues: Tensor) -> Tensor:
        """The log field left in the image, beyond the one `removed` by earlier steps. `cues` adapt the ridge."""
        earlier = along_axes(removed, [self.analysis] * 3).flatten(1)
        ridge, pull = self._ridge(sigma, earlier, cues, prior.stiffness)
        # The cosines are the Laplacian's eigenfunctions, so −∇² only scales each coefficient.
        bend = (self.squared_orders * (math.pi * SPAN * BEND_MM / prior.size_mm[:, None]).square()).sum(2)
        ridge = ridge + DATA_WEIGHT / 8 * (bend * (FINEST_MM / BEND_MM) ** 2).square()

        def descent(change: Tensor, peaks: Tensor) -> Tensor:
            """Minus half the gradient of the cost."""
            height = _synthesise(bend * (earlier + change), self.coarse)
            penalty = peaks * (height - prior.free_peak) + prior.against_bends * height
            misfit = _project(self._misfit(evidence, change), self.basis[::2])
            return misfit - ridge * (change + pull * earlier) - bend * _project(penalty, self.coarse)

        with torch.no_grad():
            matrix = self._normal_matrix(evidence.weights)
            matrix.diagonal(dim1=1, dim2=2).add_(ridge)
            # Newton's method, from the whole field that the earlier steps found, of which they removed 1 − σ.
            change = earlier * (sigma / (1 - sigma).clamp(min=0.05))[:, None]
            for _ in range(SOLVES):
                peaks = prior.against_peaks * (_synthesise(bend * (earlier + change), self.coarse) > prior.free_peak)
                penalty = _gram(peaks + prior.against_bends, self.coarse).mul_(bend[:, None])
                factor = _factorise(torch.addcmul(matrix, penalty, bend[..., None], out=penalty))
                change = change + _solve(factor, descent(change, peaks))
        if torch.is_grad_enabled():  # one more step has the exact gradient, without differentiating any matrix
            step = _solve(factor, descent(change, prior.against_peaks * (peaks > 0)))
            change = change + step - step.detach()
        return _synthesise(change, self.basis)

    def _misfit(self, evidence: Evidence, change: Tensor) -> Tensor:
        """How much brighter each voxel still is than its classes, weighted."""
        left, weights = evidence.log_image - _synthesise(change, self.basis[::2]), evidence.weights
        brightness = volume_sum(weights * left) / (volume_sum(weights) + 1e-3)
        return weights.sum(1, keepdim=True) * left - (weights * brightness).sum(1, keepdim=True)

    def _normal_matrix(self, weights: Tensor) -> Tensor:
        """With each class's unknown brightness eliminated."""
        classes = along_axes(weights, [self.basis[::2].T] * 3).flatten(2)
        mass = volume_sum(weights).flatten(2) + 1e-3
        return _gram(weights.sum(1, keepdim=True), self.basis[::2]).baddbmm_(classes.mT, classes / mass, alpha=-1)

    def _ridge(self, sigma: Tensor, earlier: Tensor, cues: Tensor, stiffness: Tensor) -> tuple[Tensor, Tensor]:
        """The ridge on each coefficient, and how far it also holds back what earlier steps found.

        One fixed ridge is too stiff for an array coil or too loose for a body coil, so it follows the field so far.
        """
        sigma = sigma[:, None]
        spectrum = (earlier.square() @ self.bands).sqrt() / (1.05 - sigma)
        features = torch.cat([torch.log1p(30 * spectrum) - 1.5, 4 * sigma - 2, (sigma > 0.99).float(), cues], 1)
        level, slope, pull = self.adapt(features).split(1, 1)
        level, slope = 4 * level + stiffness[:, :1], slope + stiffness[:, 1:]
        order = torch.log1p(self.squared_orders.sum(1))
        log_ridge = 3 * self.prior[0] - 8 + (2 + self.prior[1]) * order - (1 + self.prior[2]) * sigma.log()
        return (log_ridge + level + (order - 2.5) * slope).clamp(max=12).exp() + 3e-4, pull.tanh()


def _synthesise(coefficients: Tensor, basis: Tensor) -> Tensor:
    return along_axes(coefficients.view(-1, 1, *[basis.shape[1]] * 3), [basis] * 3)


def _project(volume: Tensor, basis: Tensor) -> Tensor:
    return along_axes(volume, [basis.T] * 3).flatten(1)


def _gram(weight: Tensor, basis: Tensor) -> Tensor:
    """Σ weight · φ_i · φ_j, for every two of the 3-D cosines."""
    orders = basis.shape[1]
    products = along_axes(weight, [(basis[:, :, None] * basis[:, None]).flatten(1).T] * 3)
    return products.view(-1, *[orders] * 6).permute(0, 1, 3, 5, 2, 4, 6).reshape(-1, orders**3, orders**3)


@using_threads(1)
def _factorise(matrix: Tensor) -> Tensor:
    matrix.diagonal(dim1=1, dim2=2).mul_(1 + 2e-5)  # rounding must not make it indefinite
    return torch.linalg.cholesky_ex(matrix.mT).L  # transposed, it is in LAPACK's order already


@using_threads(1)
def _solve(factor: Tensor, target: Tensor) -> Tensor:
    half = torch.linalg.solve_triangular(factor, target[..., None], upper=False)
    return torch.linalg.solve_triangular(factor.mT, half, upper=True)[..., 0]
