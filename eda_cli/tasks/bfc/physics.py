"""Simulated MRI: bias-free volumes in many guises, the fields of coils, the receiver's noise, and a head phantom."""

import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from eda_cli.diffusion.basis import smooth_basis
from eda_cli.diffusion.process import combine
from eda_cli.errors import EdaError
from eda_cli.image import Image, first_volume
from eda_cli.runtime.resampling import along_axes, resampling_matrix, resize
from eda_cli.tasks.bfc import FIELD_KINDS
from eda_cli.tasks.values import describe_range, looks_like_ct, value_sample
from eda_cli.training.data import volume_tensor
from eda_cli.training.draws import Rng, chance, chosen, coordinates, normal, pick_point, uniform

GRID = (32, 32, 32)
POINTS = coordinates(GRID).flatten(1)

# FreeSurfer numbers the same tissue differently on each side.
FREESURFER_RIGHT_TO_LEFT = {41: 2, 42: 3, 43: 4, 44: 5, 46: 7, 47: 8, 49: 10, 50: 11, 51: 12, 52: 13, 53: 17, 54: 18}
FREESURFER_RIGHT_TO_LEFT |= {57: 25, 58: 26, 60: 28, 62: 30, 63: 31}

T1_WEIGHTED = (0, 150, 430, 630, 50, 380, 900)  # air, fluid, grey and white matter, skull, muscle, fat


def draw_field(rng: Rng, body: Tensor, kind: str, strength: float) -> Tensor:
    """A log field shaped like `body`. Over the body its mean is 0 and its spread is `strength`."""
    weight = resize(body.float(), GRID).flatten() + 1e-6
    field = {"basis": _from_basis, "smooth": _smooth, "array": _array}[kind](rng, weight)
    return resize((strength * _standardised(field, weight)).clamp(-2.5, 2.5).view(GRID), body.shape)


def loop_sensitivity(squared_distance: Tensor, radius: float) -> Tensor:
    """The Biot–Savart field along the axis of a current loop, relative to its centre."""
    return (1 + squared_distance / radius**2) ** -1.5


def _standardised(field: Tensor, weight: Tensor) -> Tensor:
    centred = field - field @ weight / weight.sum()
    return centred / (centred.square() @ weight / weight.sum() + 1e-10).sqrt()


@functools.cache
def _basis() -> Tensor:
    return smooth_basis(GRID).flatten(1)


def _from_basis(rng: Rng, weight: Tensor) -> Tensor:
    return combine(_basis()[None], normal(rng, 1, len(_basis())))[0]


def _smooth(rng: Rng, weight: Tensor) -> Tensor:
    """A mix of gradients, waves, a few distant coils, and the central brightening of high field strengths."""
    polynomials = normal(rng, 20) @ _basis()[:20]  # the basis begins with the 20 Legendre products
    frequency = uniform(rng, 1.5, 6, 24, 1)
    phases = frequency * (F.normalize(normal(rng, 24, 3)) @ POINTS) + uniform(rng, 0, 6.3, 24, 1)
    waves = (phases.cos() * normal(rng, 24, 1) * frequency ** -rng.uniform(0.5, 3)).sum(0)
    centres = F.normalize(normal(rng, int(rng.integers(1, 13)), 3)) * rng.uniform(1.1, 1.7)
    coils = _combined_coils(rng, centres, rng.uniform(0.3, 0.9))
    bump = (-((POINTS - uniform(rng, -0.3, 0.3, 3, 1)) / uniform(rng, 0.4, 1.1, 3, 1)).square().sum(0)).exp()
    parts = [(polynomials, 0.8), (waves, 0.6), (coils, 1.3), (bump if chance(rng, 0.6) else -bump, 0.8)]
    return torch.stack([share * rng.random() ** 2 * _standardised(part, weight) for part, share in parts]).sum(0)


def _array(rng: Rng, weight: Tensor) -> Tensor:
    """A many-channel coil hugs the body: a dark middle, and a steep, lumpy rim that may be open on one side."""
    directions = F.normalize(normal(rng, int(rng.integers(16, 64)), 3))
    if chance(rng, 0.5):
        height = directions @ F.normalize(normal(rng, 3), dim=0)
        directions = directions[height >= height.quantile(rng.uniform(0.05, 0.35))]
    centres = directions * rng.uniform(0.9, 1.45) * uniform(rng, 0.85, 1.15, 3) + 0.08 * normal(rng, 3)
    rim = _standardised(_combined_coils(rng, centres, rng.uniform(0.25, 0.7)), weight)
    bowl = torch.lerp(rim, _standardised(-_depth(rng, weight), weight), rng.random() ** 1.5)
    return _standardised(bowl, weight) + 0.7 * rng.random() ** 1.5 * _standardised(_smooth(rng, weight), weight)


def _combined_coils(rng: Rng, centres: Tensor, radius: float) -> Tensor:
    """The log of the root sum of squares, which is how scanners join their channels."""
    sensitivity = loop_sensitivity((centres[..., None] - POINTS).square().sum(1), radius)
    return 0.5 * (uniform(rng, 0.6, 1.4, len(centres)) @ sensitivity.square()).log()


def _depth(rng: Rng, weight: Tensor) -> Tensor:
    """Smooth depth in the body, or in a coil housing that does not follow it."""
    if chance(rng, 0.5):
        offset, half_axes = 0.12 * normal(rng, 3, 1), uniform(rng, 0.7, 1.15, 3, 1)
        weight = (((POINTS - offset) / half_axes).abs().pow(rng.uniform(2, 3)).sum(0) < 1).float()
    line = torch.linspace(-1, 1, GRID[0])
    blur = (-((line[:, None] - line) / rng.uniform(0.2, 0.6)).square()).exp()
    return along_axes(weight.view(GRID), [blur] * 3).flatten()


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


def head_labels(rng: Rng, shape: Sequence[int]) -> Tensor:
    """A head with a folded cortex, numbered as in T1_WEIGHTED."""
    x, y, z = coordinates(shape)
    radius = ((x / 0.82) ** 2 + (y / 0.92) ** 2 + (z / 0.86) ** 2).sqrt() + 0.015 * resize(normal(rng, 5, 5, 5), shape)
    folds = torch.minimum(resize(normal(rng, 18, 18, 18), shape).abs(), 14 * x.abs()) + 4 * (0.68 - radius).clamp(min=0)
    labels = torch.zeros(tuple(shape), dtype=torch.uint8)
    for label, outer in ((5, 1), (6, 0.96), (4, 0.91), (1, 0.85)):
        labels[radius < outer] = label
    labels[(radius < 0.82) & (folds > 0.05)] = 2
    labels[(radius < 0.77) & (folds > 0.3)] = 3
    labels[((x.abs() - 0.24) / 0.1) ** 2 + (y / 0.17) ** 2 + ((z + 0.06) / 0.14) ** 2 < 1] = 2
    labels[((x.abs() - 0.07 - 0.7 * y**2) / 0.055) ** 2 + (y / 0.36) ** 2 + (z / 0.13) ** 2 < 1] = 1
    return labels


def head_scan(rng: Rng, shape: Sequence[int]) -> Tensor:
    """T1-weighted, with partial volume, and without bias or noise."""
    return resize(torch.tensor(T1_WEIGHTED, dtype=torch.float32)[head_labels(rng, shape).int()], shape)


@dataclass(frozen=True)
class Case:
    """A degraded scan, its truth, and the body."""

    degraded: Tensor
    truth: Tensor
    mask: Tensor
    field: Tensor
    to_source: np.ndarray
    """From its voxel indices to those of the volume that it was made from."""


def bias_case(rng: Rng, volume: Tensor, effects: Collection[str] = ()) -> Case:
    """The truth has the input's noise, so input = truth × field."""
    volume = 1000 * paint_labels(rng, tissue_classes(volume)) if "labels" in effects else volume.clamp(min=0)
    if not volume.max() > 0:
        raise EdaError("it has nothing above zero; give an MR magnitude image")
    volume, to_source = _acquired(rng, volume, effects)
    typical = typical_intensity(volume)
    body = volume > 0.25 * typical
    if "lesion" in effects:
        volume = add_lesion(rng, volume, body)
    kind = chosen(rng, FIELD_KINDS, effects)
    field = draw_field(rng, body, kind, rng.uniform(0.15, 0.45) if kind == "array" else rng.uniform(0.05, 0.2)).exp()
    degraded = volume * field
    if "no-noise" not in effects:
        degraded = add_rician_noise(rng, degraded, rng.uniform(0.005, 0.03) * typical)
    return Case(degraded, degraded / field, body, field, to_source)


def _acquired(rng: Rng, volume: Tensor, effects: Collection[str]) -> tuple[Tensor, np.ndarray]:
    to_source = np.eye(4)
    if "partial-view" in effects:
        axis = int(rng.integers(3))
        length = max(round(volume.shape[axis] * rng.uniform(0.4, 0.7)), 1)
        start = int(rng.integers(volume.shape[axis] - length + 1))
        volume, to_source[axis, 3] = volume.narrow(axis, start, length), start
    if "thick-slices" in effects:
        count = max(round(volume.shape[2] / rng.uniform(3, 6)), 1)
        to_source[2, 2] = volume.shape[2] / count
        to_source[2, 3] += (to_source[2, 2] - 1) / 2
        volume = resize(volume, (*volume.shape[:2], count))
    if "single-slice" in effects:
        (index,) = pick_point(rng, (volume.sum((0, 1)) / volume.sum()) ** 2 * volume.shape[2] ** 2)
        volume = volume[..., index : index + 1]
        to_source[2, 3] += index * to_source[2, 2]
    return volume, to_source


def simulate(rng: Rng, image: Image, effects: Collection[str]) -> dict[str, Image]:
    """The files of one case, by role."""
    if looks_like_ct(value_sample(image.voxels)):
        raise EdaError(f"this looks like CT ({describe_range(image.voxels)}); give an MRI, or simulate mar")
    case = bias_case(rng, volume_tensor(first_volume(image.voxels)).float().nan_to_num(0, 0, 0), effects)
    volumes = {"truth": case.truth, "mask": case.mask, "field": case.field, "input": case.degraded}
    return {role: Image(np.asarray(volume), image.affine @ case.to_source) for role, volume in volumes.items()}
