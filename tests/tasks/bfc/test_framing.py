import numpy as np
import pytest
import torch

from eda_cli.tasks.bfc import framing
from eda_cli.tasks.bfc.anatomy import typical_intensity
from eda_cli.tasks.bfc.physics import add_rician_noise
from eda_cli.training.draws import coordinates

POINTS = coordinates((90, 90, 90))
RADIUS = POINTS.square().sum(0).sqrt()


def sides_of_body(volume):
    box, _ = framing.find_body(volume / typical_intensity(volume))
    return np.array([span.stop - span.start for span in box])


def test_a_small_body_is_found_in_much_noise():
    scan = add_rician_noise(np.random.default_rng(0), (RADIUS < 0.3).float(), 0.12)
    assert sides_of_body(scan) == pytest.approx(30, abs=4)


def test_dark_tissue_beside_a_bright_lump_is_body():
    assert (sides_of_body(0.08 * (RADIUS < 0.9) + (RADIUS < 0.3)) > 78).all()
    assert (sides_of_body(0.25 + (RADIUS < 0.3)) == 90).all()


def test_the_field_in_the_air_is_that_of_the_nearest_skin():
    body = (coordinates(framing.COARSE).square().sum(0).sqrt() < 0.5).float()
    wild = 0.4 * POINTS[0] - 30 * (RADIUS - 0.6).clamp(min=0) ** 2
    field = framing.continued_into_air(wild, body, torch.full((3,), 200.0))
    assert torch.allclose(field[RADIUS < 0.48], wild[RADIUS < 0.48], atol=1e-3)
    assert field.min() > -0.25
    assert field[-1, 45, 45] > 0.14


@pytest.mark.parametrize(("spacing", "side", "longest"), [(1, 40, 40), (0.1, 200, 180), (0.3, 600, 180), (2, 200, 400)])
def test_only_small_animals_are_scaled(spacing, side, longest):
    affine = np.diag([spacing] * 3 + [1])
    assert side * framing.voxel_size_mm(affine, (side,) * 3) == pytest.approx(longest)


def test_the_fit_is_kept_across_a_dark_place_in_the_body():
    radius = coordinates(framing.COARSE).square().sum(0).sqrt()
    shell, bowl = ((radius > 0.6) & (radius < 0.9)).float(), RADIUS**2
    field = framing.continued_into_air(bowl, framing.with_hollows(shell), torch.full((3,), 200.0))
    assert torch.allclose(field[RADIUS < 0.85], bowl[RADIUS < 0.85], atol=1e-3)


def test_what_shines_into_the_rim_of_a_mask_hardly_counts():
    mask, rim = torch.zeros(2, 24, 24, 24, dtype=torch.bool)
    mask[5:19, 5:19, 5:19] = rim[5:19, 5:19, 5:19] = True
    rim[6:18, 6:18, 6:18] = False
    small = framing.shrink(mask + 1.0 * rim, mask, (6, 6, 6))
    assert small[small > 0].sub(1).abs().max() < 0.06


def test_cells_of_rim_alone_are_dropped_unless_the_mask_has_nothing_else():
    block, sheet = torch.zeros(2, 16, 16, 16, dtype=torch.bool)
    block[3:13, 3:13, 3:13] = sheet[8] = True
    assert framing.shrink(block.float(), block, (8, 8, 8)).count_nonzero() == 4**3
    assert framing.shrink(sheet.float(), sheet, (8, 8, 8))[4].allclose(torch.ones(()))
