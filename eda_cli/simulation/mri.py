"""Bias-free MR volumes in many guises, and the receiver's noise."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from eda_cli.networks.separable import along_axes, resampling_matrix, resize
from eda_cli.simulation.draws import Rng, chance, coordinates, normal, pick_point, uniform

# FreeSurfer numbers the same tissue differently on each side.
FREESURFER_RIGHT_TO_LEFT = {41: 2, 42: 3, 43: 4, 44: 5, 46: 7, 47: 8, 49: 10, 50: 11, 51: 12, 52: 13, 53: 17, 54: 18}
FREESURFER_RIGHT_TO_LEFT |= {57: 25, 58: 26, 60: 28, 62: 30, 63: 31}


def tissue_classes(labels: Tensor) -> Tensor:
    """A label map renumbered 0, 1, 2, ..., with the background at 0."""
    labels = labels.long()
    present = torch.cat([labels.new_zeros(1), labels.flatten()]).unique()
    is_freesurfer = {2, 3, 41, 42} <= set(present.tolist()) and 1 not in present
    merged = [FREESURFER_RIGHT_TO_LEFT.get(label, label) if is_freesurfer else label for label in present.tolist()]
    return torch.tensor(merged).unique(return_inverse=True)[1][torch.bucketize(labels, present)].short()


def paint_labels(rng: Rng, classes: Tensor) -> Tensor:
    """A scan of a random contrast, exactly free of bias."""
    count = int(classes.max()) + 1
    brightness = uniform(rng, 0.05, 1, count) * (uniform(rng, 0, 1, count) > 0.08)
    brightness[0] = 0
    brightness[1 + rng.integers(count - 1)] = rng.uniform(0.3, 1)
    roughness = uniform(rng, 0, 0.24, count) * rng.random()
    texture = resize(normal(rng, 40, 40, 40), classes.shape)
    index = classes.int()
    return brightness[index] * (1 + roughness[index] * texture).clamp(min=0)


def change_contrast(rng: Rng, volume: Tensor) -> Tensor:
    curved = (volume / volume.max().clamp(min=1e-6)) ** rng.lognormal(0, 0.25)
    if chance(rng, 0.7):
        return curved
    knots = torch.cat([torch.zeros(1), uniform(rng, 0.1, 1, 8)])
    position = 8 * curved.clamp(max=0.999)
    below = position.int()
    return torch.lerp(curved, torch.lerp(knots[below], knots[below + 1], position - below), rng.random())


def warp(rng: Rng, volumes: Tensor, shape: Sequence[int], partial_view: float) -> Tensor:
    """(channel, *volume) in another pose. Each axis shows only part of the body with the chance `partial_view`."""
    twist = 0.13 * normal(rng, 3, 3)
    zoom = torch.tensor([rng.uniform(*((0.45, 0.9) if chance(rng, partial_view) else (0.88, 1.15))) for _ in range(3)])
    axes = torch.eye(3)[rng.permutation(3)] * normal(rng, 3).sign()
    matrix = (torch.linalg.matrix_exp(twist - twist.T) * zoom) @ axes
    shift = uniform(rng, -1, 1, 3) * (0.7 * (1 - zoom).clamp(min=0) + 0.06)
    bend = resize(0.06 * rng.random() * normal(rng, 3, 6, 6, 6), shape)
    grid = (coordinates(shape).flatten(1).T @ matrix.T + shift).view(*shape, 3) + bend.movedim(0, -1)
    return F.grid_sample(volumes[None], grid[None], align_corners=False)[0]


def add_lesion(rng: Rng, volume: Tensor, body: Tensor) -> Tensor:
    """A sharp-edged lump of another brightness, which is no bias."""
    points = coordinates(volume.shape)
    centre = points.movedim(0, -1)[pick_point(rng, body * (1 - points.square().sum(0)).clamp(min=0.01))]
    radii = rng.uniform(0.08, 0.35) * uniform(rng, 0.7, 1.3, 3)
    distance = ((points.movedim(0, -1) - centre) / radii).square().sum(-1)
    distance = distance + 0.4 * rng.random() * resize(normal(rng, 10, 10, 10), volume.shape)
    inside = (8 * (1 - distance)).clamp(0, 1) * body
    gain = rng.uniform(0.4, 0.85) if chance(rng, 0.5) else rng.uniform(1.15, 1.9)
    level = (volume * inside).sum() / inside.sum().clamp(min=1e-6)
    return torch.lerp(volume, gain * (volume if chance(rng, 0.3) else level.expand_as(volume)), inside)


def thicken(volume: Tensor, slices: Sequence[int]) -> Tensor:
    """The volume as if each axis had been acquired in that many slices, on its own grid."""
    pairs = zip(volume.shape[-3:], slices, strict=True)
    return along_axes(volume, [resampling_matrix(few, many) @ resampling_matrix(many, few) for many, few in pairs])


def add_rician_noise(rng: Rng, volume: Tensor, spread: Tensor | float) -> Tensor:
    """The magnitude of the signal with Gaussian noise in both quadrature channels."""
    real, imaginary = spread * normal(rng, 2, *volume.shape)
    return ((volume + real).square() + imaginary.square()).sqrt()


def typical_intensity(volume: Tensor) -> Tensor:
    return (volume.square().mean() / volume.mean().clamp(min=1e-12)).clamp(min=1e-12)
