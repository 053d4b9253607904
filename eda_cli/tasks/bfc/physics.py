"""Simulated MRI: the fields of coils, the receiver's noise, a head phantom, and whole test cases."""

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
from eda_cli.runtime.resampling import along_axes, resize
from eda_cli.tasks.bfc import FIELD_KINDS
from eda_cli.tasks.bfc.anatomy import paint_labels, tissue_classes, typical_intensity
from eda_cli.tasks.bfc.framing import HEAD_MM
from eda_cli.tasks.bfc.lesions import add_lesion
from eda_cli.tasks.values import describe_range, looks_like_ct, value_sample
from eda_cli.training.data import volume_tensor
from eda_cli.training.draws import Rng, chance, chosen, coordinates, normal, pick_point, uniform

GRID = (32, 32, 32)
POINTS = coordinates(GRID).flatten(1)

T1_WEIGHTED = (0, 150, 430, 630, 50, 380, 900)  # air, fluid, grey and white matter, skull, muscle, fat


def draw_field(rng: Rng, body: Tensor, kind: str, strength: float) -> Tensor:
    """A log field shaped like `body`. Over the body its mean is 0 and its spread is `strength`."""
    weight = resize(body.float(), GRID).flatten() + 1e-6
    field = {"basis": _from_basis, "smooth": _smooth, "array": _array}[kind](rng, weight)
    return resize((strength * _standardised(field, weight)).clamp(-2.5, 2.5).view(GRID), body.shape)


def draw_surface_coil(rng: Rng, shape: Sequence[int], size_mm: Tensor) -> Tensor:
    """The log field of one to three loops beside the volume, over a floor from the more distant coils."""
    half = size_mm / size_mm.max()
    centres = uniform(rng, -0.7, 0.7, int(rng.choice([1, 1, 2, 3])), 3)
    for centre in centres:
        centre[pick_point(rng, half**2)] = rng.choice([-1, 1]) * rng.uniform(1, 1.4)
    distances = ((centres[..., None] - POINTS) * half[:, None]).square().sum(1)
    # A coil does not shrink with the view, so a small view mostly sees a small part of its fall.
    radius = rng.uniform(0.5, 1.2) * max(160 / float(size_mm.max()), 1) ** rng.random()
    sensitivity = loop_sensitivity(distances, radius).square().sum(0).sqrt() + rng.uniform(0.02, 0.25)
    return resize((rng.uniform(0.5, 1.1) * (sensitivity.log() - sensitivity.log().mean())).view(GRID), shape)


def part_of(rng: Rng, field: Tensor, shares: Sequence[float]) -> Tensor:
    """What a slab or a crop sees of a field: those shares of its sides, on the same grid."""
    window = []
    for share, side in zip(shares, field.shape, strict=True):
        length = max(round(share * side), 2)
        start = int(rng.binomial(side - length, rng.uniform(0.2, 0.8)))
        window.append(slice(start, start + length))
    return resize(field[tuple(window)], field.shape)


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
    centres = directions * rng.uniform(1, 1.45) * uniform(rng, 0.85, 1.15, 3) + 0.08 * normal(rng, 3)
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


def add_rician_noise(rng: Rng, volume: Tensor, spread: Tensor | float) -> Tensor:
    """The magnitude of the signal with Gaussian noise in both quadrature channels."""
    real, imaginary = spread * normal(rng, 2, *volume.shape)
    return ((volume + real).square() + imaginary.square()).sqrt()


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
        volume = add_lesion(rng, volume, body, torch.full((3,), float(HEAD_MM)))[0]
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
