"""Bodies free of bias, in many guises, for `bfc` to learn from. Sizes are in millimetres."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from eda_cli.runtime.resampling import along_axes, resampling_matrix, resize
from eda_cli.training.draws import Rng, chance, log_uniform, normal, uniform

# FreeSurfer numbers the same tissue differently on each side.
FREESURFER_RIGHT_TO_LEFT = {41: 2, 42: 3, 43: 4, 44: 5, 46: 7, 47: 8, 49: 10, 50: 11, 51: 12, 52: 13, 53: 17, 54: 18}
FREESURFER_RIGHT_TO_LEFT |= {57: 25, 58: 26, 60: 28, 62: 30, 63: 31}

# Proton density, T1 and T2 in ms, in the order of BrainWeb's labels: air, fluid, grey and white matter, fat, muscle,
# skin, skull, vessels, connective tissue, dura, marrow.
HEAD_TISSUES = torch.tensor(
    [
        [0, 1, 0.85, 0.73, 0.95, 0.7, 0.7, 0.07, 0.3, 0.75, 0.65, 0.7],
        [1, 3000, 1100, 650, 330, 1000, 800, 500, 1400, 500, 1100, 520],
        [1, 600, 90, 72, 75, 45, 65, 60, 60, 65, 60, 62],
    ]
)
# Repetition, echo and inversion time in ms, and how often each is drawn: T1, T2, proton density, and FLAIR.
SEQUENCES, SEQUENCE_SHARES = ((450, 10, 0), (5000, 90, 0), (4000, 12, 0), (9000, 100, 1900)), (0.36, 0.36, 0.18, 0.1)
BEND_NODES = torch.cartesian_prod(*[torch.linspace(-1, 1, 6)] * 3).T


@dataclass(frozen=True)
class Body:
    """A volume free of bias."""

    intensity: Tensor
    size_mm: Tensor
    """The volume's three sides."""
    mask: Tensor | None = None
    """The share of each voxel that a user's mask holds."""


def smooth_noise(rng: Rng, cells: int, shape: Sequence[int]) -> Tensor:
    """Of about unit spread, with `cells` independent values along each side."""
    return 1.8 * resize(resize(normal(rng, cells, cells, cells), [2 * cells] * 3), shape)


def axes_of(shape: Sequence[int]) -> list[Tensor]:
    """Three coordinates from −1 to 1, which broadcast to `shape`."""
    lines = [(2 * torch.arange(side) + 1) / side - 1 for side in shape]
    return [lines[0][:, None, None], lines[1][:, None], lines[2]]


def typical_intensity(volume: Tensor) -> Tensor:
    """Σx² / Σx, which the amount of air around the body hardly moves."""
    return (volume.square().mean() / volume.mean().clamp(min=1e-12)).clamp(min=1e-12)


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
    is_head = count == HEAD_TISSUES.shape[1] and chance(rng, 0.75)
    brightness = _sequence_contrast(rng) if is_head else _any_contrast(rng, count)
    roughness = uniform(rng, 0, 0.24, count) * rng.random() ** (3 if is_head else 1)
    texture = resize(normal(rng, 40, 40, 40), classes.shape)
    index = classes.int()
    return brightness[index] * (1 + roughness[index] * texture).clamp(min=0)


def _any_contrast(rng: Rng, count: int) -> Tensor:
    brightness = uniform(rng, 0.05, 1, count) * (uniform(rng, 0, 1, count) > 0.08)
    if chance(rng, 0.2):  # as under fat suppression, where most of the body is dark
        brightness = 0.06 + brightness**3
    if chance(rng, 0.5):  # tissues that are nearly alike are the ones that get taken for a field
        alike = brightness[rng.integers(count, size=count)] * (0.1 * normal(rng, count)).exp()
        brightness = torch.where(uniform(rng, 0, 1, count) < 0.5, alike, brightness)
    brightness[0] = 0
    brightness[1 + rng.integers(count - 1)] = rng.uniform(0.3, 1)
    return brightness


def _sequence_contrast(rng: Rng) -> Tensor:
    """The `HEAD_TISSUES` in a spin echo that is weighted by T1, T2 or proton density, or that nulls fluid."""
    density, t1, t2 = HEAD_TISSUES
    usual_repetition, usual_echo, inversion = SEQUENCES[rng.choice(len(SEQUENCES), p=SEQUENCE_SHARES)]
    repetition, echo = usual_repetition * rng.lognormal(0, 0.4), usual_echo * rng.lognormal(0, 0.25)
    recovered = 1 - 2 * (-inversion / t1).exp() + (-repetition / t1).exp()
    variation = torch.tensor([0, 0.15, 0.07, 0.03] + [0.18] * 8) * normal(rng, len(t1))
    brightness = density * recovered.abs() * (-echo / t2 + variation).exp()
    return brightness / brightness.max()


def change_contrast(rng: Rng, volume: Tensor) -> Tensor:
    """A real scan through a random curve, which may reorder its tissues."""
    curved = (volume / volume.max().clamp(min=1e-6)) ** rng.lognormal(0.05, 0.3)
    if chance(rng, 0.7):
        return curved
    knots = torch.cat([torch.zeros(1), uniform(rng, 0.1, 1, 8)])
    position = 8 * curved.clamp(max=0.999)
    below = position.int()
    return torch.lerp(curved, torch.lerp(knots[below], knots[below + 1], position - below), rng.random())


def draw_trunk(rng: Rng, shape: Sequence[int]) -> Body:
    """A trunk or limb of no real anatomy: skin, fat and muscle around organs, vessels and lacy tissue."""
    along, y, x = axes_of(shape)
    coarse = [side // 2 for side in shape]
    power, taper = rng.uniform(2, 3.2), rng.uniform(-0.15, 0.15) * along + 0.7 * chance(rng, 0.3) * along**2
    reach = rng.uniform(0.85, 1, 2) * np.where(rng.random(2) < 0.3, rng.uniform(1.1, 1.6, 2), 1)
    shift = rng.uniform(-1, 1, 2) * (reach - 0.85)
    radius = (((y - shift[0]) / reach[0]).abs() ** power + ((x - shift[1]) / reach[1]).abs() ** power + taper) / 2
    depth = 1 - (2 * radius).clamp(min=0) ** (1 / power) + 0.03 * smooth_noise(rng, 4, shape)
    is_suppressed = chance(rng, 0.55)
    muscle = rng.uniform(0.08, 0.4)
    fat = muscle * rng.uniform(0.35, 1.2) if is_suppressed else rng.uniform(0.55, 1)

    def texture(most: float) -> Tensor:
        cells = int(log_uniform(rng, 6, 30))
        return (most * rng.random() ** 2 * min(cells / 14, 1) * smooth_noise(rng, cells, coarse)).exp()

    # An organ is where its own smooth noise is the highest; fat fills the seams.
    count, cells = int(rng.integers(4, 12)), int(rng.integers(3, 8))
    rough = 0.25 * rng.random()
    heights = torch.stack(
        [smooth_noise(rng, cells, coarse) + rough * smooth_noise(rng, 14, coarse) for _ in range(count)]
    )
    highest, organ = heights.max(0)
    levels = [0.02 if chance(rng, 0.12) else log_uniform(rng, 0.08, 1.1) for _ in range(count)]
    levels[0] = muscle
    if chance(rng, 0.5):
        levels[1] = muscle
    inner = torch.stack([level * texture(0.2) for level in levels]).gather(0, organ[None])[0]
    seam = highest - heights.scatter(0, organ[None], -9).amax(0)
    volume = _laid_over(resize(inner, shape), fat, rng.uniform(-0.05, 0.3) - resize(seam, shape), 12)
    wall = log_uniform(rng, 0.04, 0.5) * (1 + 0.35 * smooth_noise(rng, 4, shape))
    volume = _laid_over(volume, muscle * resize(texture(0.2), shape), wall + rng.uniform(0, 0.25) - depth, 50)
    for _ in range(rng.integers(1, 4)):  # bowel, vessels and glands
        patch = smooth_noise(rng, int(rng.integers(3, 6)), coarse) - rng.uniform(0.3, 1.5)
        lace = smooth_noise(rng, int(rng.integers(10, 30)), coarse)
        lace = rng.uniform(0.1, 0.5) - lace.abs() if chance(rng, 0.4) else lace - rng.uniform(-0.5, 1.2)
        level = log_uniform(rng, 0.4, 1.6) if chance(rng, 0.7) else rng.uniform(0.01, 0.3)
        volume = _laid_over(volume, level * resize(texture(0.4), shape), resize(torch.minimum(patch, lace), shape), 4)
    if chance(rng, 0.75):  # paired organs, such as kidneys, which are as bright as each other
        centre, radii = (
            rng.uniform([-0.5, -0.45, 0.2], [0.5, 0.45, 0.55]),
            rng.uniform([0.3, 0.12, 0.1], [0.8, 0.3, 0.22]),
        )
        away = sum(((axis - c) / r) ** 2 for axis, c, r in zip((along, y, x.abs()), centre, radii, strict=True))
        organ_level = log_uniform(rng, 0.45, 1.6) * resize(texture(0.15), shape)
        volume = _laid_over(volume, organ_level, 1 - away + 0.3 * smooth_noise(rng, 8, shape), 5)
    if chance(rng, 0.3):
        volume = _with_chest(rng, volume, muscle, wall + 0.1 - depth)
    volume = _laid_over(volume, fat * resize(texture(0.25), shape), wall - depth, 50)
    if chance(rng, 0.5):
        volume = _laid_over(volume, rng.uniform(0.1, 0.7), rng.uniform(0.01, 0.04) - depth, 50)
    width = log_uniform(rng, 130, 420)
    size_mm = width * torch.tensor([rng.uniform(0.25, 1), rng.uniform(0.65, 1), 1], dtype=torch.float32)
    return Body(_laid_over(volume, 0.0, -depth, 50), size_mm)


def _with_chest(rng: Rng, volume: Tensor, muscle: float, beyond_ribs: Tensor) -> Tensor:
    """Dark lungs, and a heart whose chambers hold equally bright blood."""
    shape, axes = volume.shape, axes_of(volume.shape)
    coarse = [side // 2 for side in shape]
    lungs = rng.choice([-1, 1]) * axes[rng.integers(3)] + rng.uniform(0, 0.4) + 0.25 * smooth_noise(rng, 4, shape)
    volume = _laid_over(volume, rng.uniform(0.005, 0.05), torch.minimum(lungs, -beyond_ribs), 30)
    centre, radii = rng.uniform(-0.3, 0.3, 3), rng.uniform([0.4, 0.3, 0.3], [1, 0.55, 0.5])
    away = sum(((axis - c) / r) ** 2 for axis, c, r in zip(axes, centre, radii, strict=True))
    heart = 0.15 * smooth_noise(rng, 6, shape) + (1 - away)
    volume = _laid_over(volume, muscle * rng.uniform(0.7, 1.2), heart, 10)
    septa = smooth_noise(rng, 4, shape).abs() - rng.uniform(0.1, 0.3)
    blood = rng.uniform(0.5, 1.2) * resize((0.08 * rng.random() * smooth_noise(rng, 20, coarse)).exp(), shape)
    return _laid_over(volume, blood, torch.minimum(heart - rng.uniform(0.1, 0.35), septa), 8)


def draw_breast(rng: Rng, shape: Sequence[int]) -> Body:
    """Under fat suppression: a dark body on a chest wall, in which only a lacy gland and the skin are bright."""
    side, height, forward = (axes_of(shape)[axis] for axis in (0, *rng.permutation([1, 2])))
    wall = rng.uniform(-0.8, 0) + 0.1 * smooth_noise(rng, 3, shape)
    reach = rng.uniform([0.7, 0.6, 0.6], [1.4, 1.1, 1])
    outward = (forward - wall).clamp(min=0) / (reach[2] - wall)
    depth = torch.maximum(1 - ((side / reach[0]) ** 2 + (height / reach[1]) ** 2 + outward**2).sqrt(), wall - forward)

    def tissue(level: float, spread: float) -> Tensor:
        return level * (spread * rng.random() * smooth_noise(rng, int(rng.integers(5, 24)), shape)).exp()

    fat = rng.uniform(0.08, 0.35)
    volume = tissue(fat, 0.2)
    centre = rng.normal([0, 0, 0.25], 0.15)
    away = ((side - centre[0]) ** 2 + (height - centre[1]) ** 2 + (forward - centre[2]) ** 2).sqrt()
    lace = 0.15 * smooth_noise(rng, 6, shape) + rng.uniform(0.05, 0.2) * smooth_noise(rng, 28, shape)
    volume = _laid_over(volume, tissue(1, 0.3), rng.uniform(0.25, 0.65) - away + lace, rng.uniform(3, 12))
    vessels = 0.1 - smooth_noise(rng, 9, shape).abs() - smooth_noise(rng, 9, shape).abs()
    volume = _laid_over(volume, rng.uniform(0.3, 1.2), vessels, 5)
    behind = wall - forward + 0.1 * smooth_noise(rng, 6, shape)
    volume = _laid_over(volume, tissue(fat * rng.uniform(1, 2.5), 0.3), behind - 0.1, 15)
    volume = _laid_over(volume, tissue(fat * log_uniform(rng, 0.1, 3), 0.3), behind - rng.uniform(0.25, 0.5), 15)
    volume = _laid_over(volume, rng.uniform(fat, 0.9), rng.uniform(0.02, 0.05) - depth, 40)
    size_mm = log_uniform(rng, 140, 280) * torch.tensor([rng.uniform(0.55, 1), 1, 1], dtype=torch.float32)
    return Body(_laid_over(volume, 0.0, -depth, 40), size_mm)


def _laid_over(volume: Tensor, tissue: Tensor | float, height: Tensor, sharpness: float) -> Tensor:
    """`tissue` wherever `height` is above zero, with partial volume at its edge."""
    return torch.lerp(volume, torch.as_tensor(tissue, dtype=volume.dtype), (sharpness * height).add_(0.5).clamp_(0, 1))


def draw_label_mask(rng: Rng, classes: Tensor) -> Tensor:
    """As from a segmentation: the innermost tissues, a few of them or all, as with a brain and its fluid."""
    sample = classes[::3, ::3, ::3].long()
    x, y, z = axes_of(sample.shape)
    radius = (x.square() + y.square() + z.square()).flatten()
    counts = sample.flatten().bincount(minlength=int(classes.max()) + 1)
    spread = sample.flatten().bincount(radius, len(counts)) / counts.clamp(min=1)
    spread[0] = torch.inf
    order = (spread * uniform(rng, 0.9, 1.1, len(counts))).argsort()
    last = torch.searchsorted(counts[order].cumsum(0), rng.uniform(0.15, 0.6) * counts[1:].sum())
    chosen = torch.zeros(len(counts))
    chosen[order[: last + 1]] = 1
    is_minor = counts < 0.5 * (chosen * counts).max()
    chosen[is_minor & (uniform(rng, 0, 1, len(counts)) < rng.random())] = 0
    return chosen[classes.int()]


def posed(rng: Rng, body: Body, shape: Sequence[int], crop_share: float) -> Body:
    """Turned, bent and framed as `bfc` frames a scan: around the body or its mask, or else a crop of it."""
    signal = (body.intensity if body.mask is None else body.mask)[::2, ::2, ::2]
    filled = (signal > 0.15 * typical_intensity(signal)).float()
    profiles = [filled.mean(others) for others in ((1, 2), (0, 2), (0, 1))]
    ends = torch.tensor([_occupied(profile) for profile in profiles])
    centre, share = ends.mean(1), (ends[:, 1] - ends[:, 0]) / 2
    is_cut_off = max(float(profile[[0, -1]].max()) for profile in profiles) > 0.5
    if chance(rng, crop_share):
        wanted = (log_uniform(rng, 45, 170) * uniform(rng, 0.75, 1.3, 3) / body.size_mm).minimum(share)
        wanted = torch.where(uniform(rng, 0, 1, 3) < 0.75, wanted, share)
        centre, share = centre + uniform(rng, -0.9, 0.9, 3) * (share - wanted), wanted
    elif is_cut_off:
        share = share * uniform(rng, 0.8, 1, 3)
    else:
        share = share * uniform(rng, 0.95, 1.15, 3) * (rng.uniform(1, 1.4) if chance(rng, 0.15) else 1)
    size_mm = body.size_mm * share * rng.lognormal(0, 0.1)
    order = (size_mm * uniform(rng, 0.7, 1.4, 3)).argsort()  # the shortest side tends to come first
    twist = 0.1 * normal(rng, 3, 3)
    matrix = share[:, None] * torch.linalg.matrix_exp(twist - twist.T)[:, order]
    points = (centre + 0.03 * share * normal(rng, 3))[:, None] + matrix @ BEND_NODES
    points = points.view(3, 6, 6, 6) + share.view(3, 1, 1, 1) * 0.04 * rng.random() * normal(rng, 3, 6, 6, 6)
    # A few slices must lie inside the frame. At its ends they would only graze the body.
    lines = [F.interpolate(torch.eye(6)[None], side, mode="linear", align_corners=side > 6)[0].T for side in shape]
    grid = along_axes(points.flip(0), lines).movedim(0, -1)
    planes = body.intensity[None] if body.mask is None else torch.stack([body.intensity * body.mask, body.mask])
    padding = "reflection" if is_cut_off else "zeros"
    intensity, *masks = F.grid_sample(planes[None], grid[None], padding_mode=padding, align_corners=False)[0]
    if masks:  # as `bfc` shrinks a masked scan
        return Body(intensity / masks[0].clamp(min=0.25), size_mm[order], masks[0])
    return Body(intensity, size_mm[order])


def _occupied(profile: Tensor) -> tuple[float, float]:
    """The first and last place with signal, from −1 to 1."""
    places = (profile >= 0.02 * profile.max()).nonzero()[:, 0].tolist()
    return 2 * places[0] / len(profile) - 1, 2 * (places[-1] + 1) / len(profile) - 1


def thicken(volume: Tensor, slices: Sequence[int]) -> Tensor:
    """The volume as if each axis had been acquired in that many slices, on its own grid."""
    pairs = zip(volume.shape[-3:], slices, strict=True)
    return along_axes(volume, [resampling_matrix(few, many) @ resampling_matrix(many, few) for many, few in pairs])
