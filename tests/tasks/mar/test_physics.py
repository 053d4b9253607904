import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from skimage.transform import iradon, radon

from eda_cli.tasks.mar import IMPLANT_KINDS
from eda_cli.tasks.mar.physics.artifacts import (
    DENSITY,
    REFERENCE_BIN,
    Acquisition,
    metal_artifact,
    relative_attenuation,
    transmission,
    tube_spectrum,
    water_corrected,
)
from eda_cli.tasks.mar.physics.cases import pelvis_slice
from eda_cli.tasks.mar.physics.implants import Piece, place_implant, with_teeth
from eda_cli.tasks.mar.physics.tomography import FanBeam, FlatFanBeam, parallel_beam

SIZE, VIEWS = 128, 180
SCANNER, ANGLES = parallel_beam(SIZE, VIEWS), np.arange(VIEWS) * 180 / VIEWS
PELVIS = pelvis_slice(np.random.default_rng(0), SIZE)
WATER = 1000 * Piece((64, 64), 55).coverage(SIZE) - 1000
ROD = Piece((64, 64), 4).coverage(SIZE)
MONOCHROMATIC = torch.eye(8)[REFERENCE_BIN]


def relative_error(found, expected):
    return np.linalg.norm(np.subtract(np.asarray(found), np.asarray(expected))) / np.linalg.norm(expected)


def test_projection_of_a_gaussian_is_its_closed_form():
    y, x = np.mgrid[-64:64, -64:64]
    image = torch.from_numpy(np.exp(-((x - 20) ** 2 + (y + 9) ** 2) / 18)).float()
    angle = np.deg2rad(ANGLES)[:, None]
    offset = np.arange(-SIZE, SIZE) - (20 * np.cos(angle) + 9 * np.sin(angle))
    assert relative_error(SCANNER.project(image), np.sqrt(18 * np.pi) * np.exp(-(offset**2) / 18)) < 0.002


def test_projection_and_reconstruction_agree_with_scikit_image():
    image = (PELVIS + 1000).clamp(min=0) * (WATER > -1)
    sinogram = SCANNER.project(image)
    expected = radon(image.numpy(), ANGLES, preserve_range=True)
    assert relative_error(sinogram[:, 64:192].T, expected) < 0.005
    assert (
        relative_error(SCANNER.reconstruct(sinogram) * (WATER > -1), iradon(expected, ANGLES) * (WATER > -1).numpy())
        < 0.07
    )
    assert relative_error(SCANNER.reconstruct(sinogram), image) < 0.03


def test_fan_beam_sees_a_discs_chords_and_rebins_back():
    fan, disc = FanBeam(SCANNER, 180), Piece((64, 64), 50).coverage(SIZE)
    distance = 180 * np.sin(np.arange(-SIZE, SIZE) / 180)
    chords = np.tile(2 * np.sqrt((50**2 - distance**2).clip(min=0)), (2 * VIEWS, 1))
    assert relative_error(fan.project(disc), chords) < 0.01
    other = Piece((40, 80), 20).coverage(SIZE)
    assert relative_error(fan.to_parallel(fan.project(other)), SCANNER.project(other)) < 0.02
    assert relative_error(fan.reconstruct(fan.project(other)), SCANNER.reconstruct(SCANNER.project(other))) < 0.08


@given(st.integers(30, 98), st.integers(30, 98), st.integers(150, 330))
def test_flat_fan_projects_alike_both_ways_and_reconstructs(row, column, source_distance):
    fan, disc = FlatFanBeam(SCANNER, source_distance), Piece((row, column), 12).coverage(SIZE)
    assert relative_error(fan.project_sharply(disc), fan.project(disc)) < 0.04
    assert fan.reconstruct(fan.project_sharply(disc))[row - 6 : row + 6, column - 6 : column + 6].mean() == (
        pytest.approx(1, abs=0.02)
    )


def test_water_correction_undoes_beam_hardening_in_water():
    spectrum, depth = tube_spectrum(120, 1), torch.tensor([0.5, 2.0, 8.0])
    transmitted = transmission(spectrum, depth[:, None] * relative_attenuation("water"))
    assert (-transmitted.log() / depth).diff().max() < 0
    assert torch.allclose(water_corrected(spectrum, transmitted), depth, atol=1e-3)


def artifact(beam="parallel", spectrum=MONOCHROMATIC, photons=1e16, scatter=0, blur=0, fill=1, metal=ROD):
    scan = Acquisition(beam, VIEWS, spectrum, photons, scatter, blur, fill, softness=1)
    return metal_artifact(np.random.default_rng(0), WATER, metal, "titanium", 2, scan)


@pytest.mark.parametrize("beam", ["parallel", "fan"])
def test_an_ideal_scan_shows_the_metals_true_value_and_no_streaks(beam):
    added = artifact(beam)
    assert added[63:66, 63:66].mean() == pytest.approx(1000 * 0.5362 * 4.5 / 0.1929, rel=0.03)
    assert added[80:110, 50:80].abs().mean() < 5


@pytest.mark.parametrize("effect", [{"spectrum": tube_spectrum(120, 1)}, {"scatter": 0.03}, {"fill": 0.9}])
def test_hardening_scatter_and_partial_volume_darken_the_path_between_two_rods(effect):
    rods = Piece((64, 44), 4).coverage(SIZE) + Piece((64, 84), 4).coverage(SIZE)
    assert (artifact(metal=rods, **effect) - artifact(metal=rods))[63:66, 58:70].mean() < -50


def test_starvation_noise_grows_as_the_root_of_fewer_photons():
    few, many = ((artifact(photons=photons) - artifact()).std() for photons in (1e6, 1e8))
    assert few / many == pytest.approx(10, rel=0.1)


@given(st.integers(0, 1000), st.sampled_from(IMPLANT_KINDS))
def test_implants_lie_in_the_body(seed, kind):
    metal, material = place_implant(np.random.default_rng(seed), PELVIS, 3, kind)
    assert material in DENSITY
    assert (metal * (PELVIS > -500)).sum() > 0.3 * metal.sum() > 0


def test_nine_in_ten_hips_lie_in_bone():
    hips = [place_implant(np.random.default_rng(seed), PELVIS, 3, "hip")[0] for seed in range(200)]
    assert np.mean([(metal * PELVIS).sum() / metal.sum() > 100 for metal in hips]) > 0.9


@pytest.mark.parametrize("seed", range(4))
def test_teeth_form_an_arch_of_a_jaws_size(seed):
    tissue = torch.nn.functional.pad(torch.full((120, 120), 40.0), (68,) * 4, value=-1000)
    jaw = with_teeth(np.random.default_rng(seed), tissue, 0.5, enamel_hu=3000)
    points_mm = 0.5 * torch.nonzero(jaw > 800).float()
    assert 45 < torch.pdist(points_mm).max() < 95
    assert 1400 < jaw.max() < 5000
