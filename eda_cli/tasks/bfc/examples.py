"""Training examples for `bfc`: two scans of one body, which differ by one thing that we know."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from eda_cli.tasks.bfc import anatomy, lesions
from eda_cli.tasks.bfc.anatomy import Body, typical_intensity
from eda_cli.tasks.bfc.network import to_log
from eda_cli.tasks.bfc.physics import draw_field, draw_surface_coil, part_of
from eda_cli.training.draws import Rng, chance, log_uniform, normal, pick_point
from eda_cli.training.objective import Item

TISSUE = 0.12  # of the typical intensity
LESION_WEIGHT = 6
COIL_MM = 190  # a smaller view sees only a part of a field
CROP_MM, UNBIASED_CROPS = 110, 0.4  # without these, every slope in a small view would be a coil's


@dataclass(frozen=True)
class BiasOptions:
    """The recipe's [examples]. docs/training.md explains them."""

    label_share: float = 0.68
    breast_share: float = 0.08
    trunk_share: float = 0.22
    array_share: float = 0.42
    unbiased_share: float = 0.06
    lesion_share: float = 0.25
    mass_share: float = 0.3
    object_share: float = 0.15
    crop_share: float = 0.15
    mask_share: float = 0.25
    scan_weight: float = 0.7
    pair_weight: float = 0.5
    mass_weight: float = 2.5
    views_per_volume: int = 1
    flatten_scans: bool = True
    basis_only: bool = False


@dataclass(frozen=True)
class Scan:
    """On the network's grid, with typical tissue near 1."""

    intensity: Tensor
    log_field: Tensor


@dataclass(frozen=True)
class Pair:
    """Whatever the network gets wrong in one scan, it should get wrong alike in the other."""

    scans: tuple[Scan, Scan]
    size_mm: Tensor
    weight: Tensor
    """How much each voxel's error counts."""
    probe: Tensor | None = None
    """If the second scan has a mass: the sum of this times a log field is the share of its contrast in that field."""


def draw_pair(rng: Rng, item: Item, grid: tuple[int, ...], options: BiasOptions) -> Pair:
    """From a label map, a real scan, or a user's own input and truth."""
    if item.degraded is not None:
        return _measured(rng, item, item.degraded, grid)
    if item.is_labels and chance(rng, options.breast_share):
        return _enhanced(rng, _perhaps_cropped(rng, anatomy.draw_breast(rng, grid), options), options)
    pair = _simulated(rng, _body(rng, item, grid, options), options)
    return _one_slice(rng, pair) if chance(rng, 0.04) else pair


def halved(volume: Tensor) -> Tensor:
    """Every other voxel, which is enough to measure a smooth field."""
    return volume[..., ::2, ::2, ::2]


def _size_mm(item: Item) -> Tensor:
    assert item.affine is not None
    return torch.from_numpy(item.affine.diagonal()[:3] * item.clean.shape).float()


def _body(rng: Rng, item: Item, grid: tuple[int, ...], options: BiasOptions) -> Body:
    is_masked = chance(rng, options.mask_share)
    if item.is_labels and chance(rng, options.trunk_share):
        body = _perhaps_cropped(rng, anatomy.draw_trunk(rng, grid), options)
    else:
        intensity = (anatomy.paint_labels if item.is_labels else anatomy.change_contrast)(rng, item.clean)
        mask = anatomy.draw_label_mask(rng, item.clean) if item.is_labels and is_masked else None
        if mask is not None:  # what the mask leaves out still shines into its rim
            intensity = anatomy.thicken(intensity, [max(round(rng.uniform(0.7, 1) * side), 1) for side in mask.shape])
        body = anatomy.posed(rng, Body(intensity, _size_mm(item), mask), grid, options.crop_share)
    intensity, mask = body.intensity / typical_intensity(body.intensity), body.mask
    if mask is None and is_masked:  # by a threshold, and perhaps of a part of the body
        part = anatomy.smooth_noise(rng, 3, grid) > (-0.6 if chance(rng, 0.4) else -9)
        mask = ((intensity > rng.uniform(0.03, 0.4)) & part).float()
    return Body(intensity, body.size_mm, mask)


def _perhaps_cropped(rng: Rng, drawn: Body, options: BiasOptions) -> Body:
    """A drawn body has the large organs that a crop takes for a field, so more of them are cropped."""
    return anatomy.posed(rng, drawn, drawn.intensity.shape, 1) if chance(rng, 1.5 * options.crop_share) else drawn


def _simulated(rng: Rng, body: Body, options: BiasOptions) -> Pair:
    clean, size_mm = body.intensity, body.size_mm
    known = torch.ones_like(clean, dtype=torch.bool) if body.mask is None else body.mask > 0.25
    lesion = torch.zeros_like(known)
    if chance(rng, options.lesion_share):
        clean, lesion = _diseased(rng, clean, (clean > TISSUE) & known, size_mm)
    clean = _blurred_by_acquisition(rng, clean) if body.mask is None else clean
    noise = rng.uniform(0.04, 0.14) if chance(rng, 0.1) else 0.05 * rng.random() ** 2
    tissue = (clean > max(TISSUE, 1.5 * noise)) & known
    solid = lesions.solidity(tissue)
    is_spared = size_mm.max() < CROP_MM and not options.basis_only and chance(rng, UNBIASED_CROPS)
    kind = "none" if is_spared else _field_kind(rng, options)
    field = _field(rng, kind, tissue, size_mm)
    field = field - field[tissue].sum() / tissue.sum().clamp(min=1)
    # The noise must say nothing about this field, or the network reads the field off the background.
    decoy = draw_field(rng, tissue, "array", 0.4 * rng.random()).exp().clamp(max=3) if chance(rng, 0.4) else 1
    real, imaginary = noise * decoy * normal(rng, 2, *clean.shape)

    def received(signal: Tensor) -> Tensor:
        return ((signal + real).square() + imaginary.square()).sqrt() * known

    signal, probe = clean * field.exp(), None
    first = Scan(received(signal), field)
    if chance(rng, options.mass_share):
        gain, beyond = lesions.draw_mass(rng, clean, tissue, size_mm)
        second, probe = Scan(received(signal * gain.exp()), field), _probe(gain, beyond, tissue)
    elif chance(rng, options.object_share):
        bright = lesions.draw_bright_object(rng, clean > TISSUE) * (clean < TISSUE)
        second = Scan(first.intensity + log_uniform(rng, 1.5, 10) * bright, field)
    elif chance(rng, 0.06):  # a lesion is cut out of the mask
        radius_mm = min(rng.uniform(10, 35), 0.25 * float(size_mm.max()))
        second = Scan(first.intensity * (lesions.draw_lump(rng, solid, size_mm, radius_mm) > 0), field)
    else:
        kinds = ["surface", "surface", "smooth"] + ["array", "array"] * (kind != "array")
        added = _field(rng, str(rng.choice(kinds)), tissue, size_mm)
        second = Scan(received(signal * added.exp()), field + added)
    return Pair((first, second), size_mm, (0.4 * tissue + solid) * (1 + LESION_WEIGHT * lesion), probe)


def _enhanced(rng: Rng, body: Body, options: BiasOptions) -> Pair:
    """A noisy breast, before and after a tumour takes up contrast. Readers compare it with the whole gland."""
    size_mm, typical = body.size_mm, typical_intensity(body.intensity)
    clean, gland = body.intensity / typical, body.intensity > 0.6
    tissue = clean > TISSUE
    field = _field(rng, "surface" if chance(rng, 0.4) else _field_kind(rng, options), tissue, size_mm)
    field = field - field[tissue].sum() / tissue.sum().clamp(min=1)
    gain, beyond = lesions.draw_mass(rng, clean, tissue, size_mm, enhancing=0.85)
    after = clean * gain.exp()
    if chance(rng, 0.5):  # a solid tumour, which also fills the fat
        solid = (0.5 - (beyond + 3 * anatomy.smooth_noise(rng, 20, clean.shape)) / 3).clamp(0, 1) * tissue
        after = torch.lerp(
            after, (gain.max() + 0.12 * anatomy.smooth_noise(rng, 16, clean.shape)).exp() / typical, solid
        )
    real, imaginary = rng.uniform(0.03, 0.2) * normal(rng, 2, *clean.shape)
    first, second = (Scan((each * field.exp() + real).hypot(imaginary), field) for each in (clean, after))
    return Pair((first, second), size_mm, 0.4 * tissue + 3.0 * gland, _probe(gain, beyond, gland, 100))


def _measured(rng: Rng, item: Item, degraded: Tensor, grid: tuple[int, ...]) -> Pair:
    """The user's input, and the same under one more field."""
    seed, frame = rng.integers(2**62), (item.clean > 0).float()
    truth, given = (
        anatomy.posed(np.random.default_rng(seed), Body(each, _size_mm(item), frame), grid, 0.05)
        for each in (item.clean, degraded)
    )
    clean, intensity = (each.intensity / typical_intensity(truth.intensity) for each in (truth, given))
    field, tissue = to_log(intensity) - to_log(clean), clean > TISSUE
    added = _field(rng, "smooth", tissue, truth.size_mm)
    return Pair((Scan(intensity, field), Scan(intensity * added.exp(), field + added)), truth.size_mm, tissue.float())


def _one_slice(rng: Rng, pair: Pair) -> Pair:
    """`bfc` repeats a single slice along the first axis."""
    (index,) = pick_point(rng, (pair.weight if pair.probe is None else pair.probe.relu()).sum((1, 2)) ** 2)

    def repeated(volume: Tensor) -> Tensor:
        return volume[index].expand_as(volume)

    first, second = (Scan(repeated(scan.intensity), repeated(scan.log_field)) for scan in pair.scans)
    return Pair((first, second), pair.size_mm * torch.tensor([0, 1, 1]), repeated(pair.weight))


def _diseased(rng: Rng, healthy: Tensor, tissue: Tensor, size_mm: Tensor) -> tuple[Tensor, Tensor]:
    """The intensity with a mass or a lesion, and where that is."""
    if chance(rng, 0.5):
        gain, beyond = lesions.draw_mass(rng, healthy, tissue, size_mm)
        return healthy * gain.exp(), beyond < 0
    return lesions.add_lesion(rng, healthy, tissue, size_mm)


def _blurred_by_acquisition(rng: Rng, volume: Tensor) -> Tensor:
    if chance(rng, 0.25):
        return anatomy.thicken(volume, [int(log_uniform(rng, 8, 60)), *volume.shape[1:]])
    if chance(rng, 0.25):
        share = rng.uniform(0.3, 1)
        return anatomy.thicken(volume, [max(round(share * side), 1) for side in volume.shape])
    return volume


def _field_kind(rng: Rng, options: BiasOptions) -> str:
    if options.basis_only:
        return "basis"
    if chance(rng, options.array_share):
        return "array"
    if chance(rng, options.unbiased_share):
        return "none"
    return "surface" if chance(rng, 0.15) else "smooth"


def _field(rng: Rng, kind: str, tissue: Tensor, size_mm: Tensor) -> Tensor:
    if kind == "none":
        return torch.zeros(tissue.shape)
    if kind == "surface":
        return draw_surface_coil(rng, tissue.shape, size_mm)
    strengths = {
        "basis": rng.uniform(0.05, 0.5),
        "smooth": 0.03 + 0.35 * rng.random() ** 2,
        "array": rng.uniform(0.08, 0.7),
    }
    field = draw_field(rng, tissue, kind, strengths[kind])
    shares = (1.4 * size_mm / size_mm.max().clamp(min=COIL_MM)).clamp(max=1)
    return field if kind == "basis" or shares.min() > 0.75 else part_of(rng, field, shares.tolist())


def _probe(gain: Tensor, beyond: Tensor, tissue: Tensor, reach_mm: float = 40) -> Tensor | None:
    """The mass's core less the tissue around it, scaled so that the mass itself gives 1. None if it hardly shows."""
    core, ring = (halved(region & tissue).float() for region in (beyond < -3, (beyond > 10) & (beyond < reach_mm)))
    probe = core / core.sum().clamp(min=1) - ring / ring.sum().clamp(min=1)
    contrast = (probe * halved(gain)).sum()
    if min(core.sum(), ring.sum()) < 8 or contrast.abs() < 0.12:
        return None
    return (probe / contrast / 8).repeat_interleave(2, 0).repeat_interleave(2, 1).repeat_interleave(2, 2)
