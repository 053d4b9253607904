"""Metal artifacts of a polychromatic beam. Only what the metal adds is simulated, and added to the real slice."""

from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from eda_cli.tasks.mar.physics.tomography import FanBeam, FlatFanBeam, parallel_beam
from eda_cli.training.draws import Rng, chance, log_uniform, normal

KEV = torch.tensor([30, 40, 50, 60, 70, 80, 100, 120.0])
BIN_WIDTHS = torch.tensor([10, 10, 10, 10, 10, 15, 20, 25.0])
REFERENCE_BIN = 4  # HU are read as attenuation at 70 keV
MASS_ATTENUATION = {  # cm²/g at KEV, after the NIST tables
    "water": torch.tensor([0.3756, 0.2683, 0.2269, 0.2059, 0.1929, 0.1837, 0.1707, 0.1614]),
    "bone": torch.tensor([1.331, 0.6655, 0.4242, 0.3148, 0.2571, 0.2229, 0.1855, 0.1656]),
    "titanium": torch.tensor([4.972, 2.214, 1.213, 0.7661, 0.5362, 0.4052, 0.2721, 0.2085]),
    "steel": torch.tensor([8.176, 3.629, 1.958, 1.205, 0.8164, 0.5952, 0.3717, 0.2688]),
    "amalgam": torch.tensor([36.68, 17.19, 9.444, 5.766, 3.80, 2.651, 1.470, 0.930]),
}
DENSITY = {"titanium": 4.5, "steel": 8.0, "amalgam": 10.0}  # g/cm³
WATER_PER_MM = float(MASS_ATTENUATION["water"][REFERENCE_BIN]) / 10

FLAT_FAN = "flat-fan"  # several times slower to simulate


def tube_spectrum(peak_kv: float, filter_g_per_cm2: float) -> Tensor:
    """The share of the signal in each bin: Kramers' law behind a light filter, on a detector that sums energy."""
    energy = (peak_kv - KEV).clamp(min=0) * BIN_WIDTHS * (-filter_g_per_cm2 * MASS_ATTENUATION["bone"]).exp()
    return energy / energy.sum()


def relative_attenuation(tissue: str) -> Tensor:
    return MASS_ATTENUATION[tissue] / MASS_ATTENUATION[tissue][REFERENCE_BIN]


def transmission(spectrum: Tensor, optical_depth: Tensor) -> Tensor:
    """Beer–Lambert over the spectrum. `optical_depth` is (..., energy)."""
    return (-optical_depth.clamp(max=60)).exp() @ spectrum


def water_corrected(spectrum: Tensor, transmitted: Tensor) -> Tensor:
    """The optical depth, at the reference energy, of the water that would transmit as much."""
    depth = torch.linspace(-2, 30, 641)
    measured = -transmission(spectrum, depth[:, None] * relative_attenuation("water")).log()
    return torch.from_numpy(np.interp(-transmitted.log(), measured, depth)).float()


@dataclass(frozen=True)
class Acquisition:
    beam: str
    views: int
    spectrum: Tensor
    photons: float
    """In each unattenuated ray. Few of them behind metal is photon starvation."""
    scatter: float
    """The scattered signal behind metal, as a share of what the ray carries without it."""
    focal_blur: float
    """Blur across the detector. It acts on intensity, not on its logarithm, so edges streak."""
    slice_fill: float
    """The share of the slice's thickness that the metal fills."""
    softness: float
    edge_fill: float = 1
    """The share of its path through the metal that a grazing ray meets. Implants taper across a slice."""
    source_distance: float = 1.4
    """Of a fan, in image widths."""
    wobble: float = 0
    """A patchy error in the optical depth of rays through metal, as from motion or a helix's changing cut."""
    overshoot: float = 0
    """How much too deep the deepest rays are read, as after too strong a correction for scatter or hardening."""


def draw_acquisition(rng: Rng, beam: str) -> Acquisition:
    return Acquisition(
        beam=beam,
        views=int(rng.choice([240, 320, 320, 480])),  # few views alias into fine streaks
        spectrum=tube_spectrum(rng.choice([100, 120, 120, 140]), log_uniform(rng, 0.6, 6)),
        photons=10 ** rng.uniform(5.2, 7.6),
        scatter=10 ** rng.uniform(-4, -1.4),
        focal_blur=rng.random() * chance(rng, 0.8),
        slice_fill=rng.uniform(0.85, 1) if chance(rng, 0.1) else 1,
        softness=rng.uniform(3, 9) if chance(rng, 0.2) else 3 * rng.random() ** 2,
        edge_fill=rng.uniform(0.15, 0.8) if chance(rng, 0.3) else 1,
        source_distance=rng.uniform(1.2, 2.6),
    )


def with_faults(rng: Rng, scan: Acquisition) -> Acquisition:
    """Errors beyond the physics here. Real scanners have them, and a network must not rely on one pattern."""
    return replace(
        scan,
        wobble=log_uniform(rng, 0.03, 0.5) * chance(rng, 0.8),
        overshoot=log_uniform(rng, 0.1, 1.5) * chance(rng, 0.25),
        slice_fill=rng.uniform(0.6, 1) if chance(rng, 0.15) else scan.slice_fill,
        softness=rng.uniform(-1, 0) if chance(rng, 0.15) else scan.softness,  # a sharp kernel
    )


def metal_artifact(rng: Rng, hu: Tensor, metal: Tensor, material: str, pixel_mm: float, scan: Acquisition) -> Tensor:
    """The HU that `metal`, a share of the material's full density in each pixel, adds to a square slice."""
    parallel, fan = parallel_beam(len(hu), scan.views), FlatFanBeam if scan.beam == FLAT_FAN else FanBeam
    beam = parallel if scan.beam == "parallel" else fan(parallel, scan.source_distance * len(hu))
    tissue = _attenuation(hu) * (1 - metal)
    bone_share = ((hu - 100) / 1400).clamp(0, 1)
    water_depth, bone_depth = (beam.project(tissue * share) * pixel_mm for share in (1 - bone_share, bone_share))
    metal_mm = (beam.project_sharply if isinstance(beam, FlatFanBeam) else beam.project)(metal) * pixel_mm

    crossing = metal_mm > 0.004 * metal_mm.max()  # below this lies the projector's ringing
    trace = crossing | crossing.roll(1, 1) | crossing.roll(-1, 1)
    tissue_depth = water_depth[trace][:, None] * relative_attenuation("water")
    tissue_depth += bone_depth[trace][:, None] * relative_attenuation("bone")
    metal_mm = torch.where(crossing.roll(1, 1) & crossing.roll(-1, 1), metal_mm, metal_mm * scan.edge_fill)
    metal_depth = (metal_mm * crossing)[trace][:, None] * MASS_ATTENUATION[material] * DENSITY[material] / 10
    without = transmission(scan.spectrum, tissue_depth)

    passed = torch.ones_like(metal_mm)
    passed[trace] = transmission(scan.spectrum, tissue_depth + metal_depth) / without
    passed = torch.lerp(passed, F.avg_pool1d(passed, 3, 1, 1, count_include_pad=False), scan.focal_blur)[trace]
    added = torch.zeros_like(metal_mm)
    added[trace] = _added_depth(rng, without, 1 - scan.slice_fill * (1 - passed), scan)
    if scan.overshoot:
        added = added * (1 + scan.overshoot * (added / added.max().clamp(min=1e-3)) ** 3)
    if scan.wobble:
        added = added + scan.wobble * (added / 1.5).tanh() * _patches(rng, added.shape, pixel_mm)
    return _to_hu(beam.reconstruct(added, scan.softness), pixel_mm)


def quantum_noise(rng: Rng, hu: Tensor, pixel_mm: float, spread_hu: float) -> Tensor:
    """A scan's own noise, which streaks along the body's longest paths and is not the metal's doing."""
    parallel = parallel_beam(len(hu), 480)
    depth = parallel.project(_attenuation(hu)) * pixel_mm
    noise = parallel.reconstruct((depth.clamp(0, 11) / 2).exp() * normal(rng, *depth.shape), 5 * rng.random())
    return noise * spread_hu / ((noise.square() * (hu > -500)).sum() / (hu > -500).sum().clamp(min=1) + 1e-6).sqrt()


def _patches(rng: Rng, shape: torch.Size, pixel_mm: float) -> Tensor:
    """Noise of about unit spread on a sinogram, from narrow bands of views to broad ones."""
    views, detectors = round(log_uniform(rng, 12, 120)), round(shape[1] * pixel_mm / log_uniform(rng, 4, 40))
    return F.interpolate(normal(rng, 1, 1, views, detectors + 2), size=shape, mode="bicubic")[0, 0]


def _added_depth(rng: Rng, without: Tensor, passed: Tensor, scan: Acquisition) -> Tensor:
    blocked = (1 - passed).clamp(min=0)
    signal = without * (passed + scan.scatter * blocked)
    noise = (signal * blocked / scan.photons).sqrt() * normal(rng, len(signal))  # the slice already has the rest
    floor = 0.7 / scan.photons
    measured = water_corrected(scan.spectrum, (signal + noise).clamp(min=0) + floor)
    return measured - water_corrected(scan.spectrum, without + floor)


def _attenuation(hu: Tensor) -> Tensor:
    return (hu / 1000 + 1).clamp(min=0) * WATER_PER_MM


def _to_hu(depth_per_pixel: Tensor, pixel_mm: float) -> Tensor:
    return depth_per_pixel / pixel_mm / WATER_PER_MM * 1000
