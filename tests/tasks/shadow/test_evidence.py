import numpy as np
import pytest
import torch

import eda_cli
from eda_cli.tasks.shadow.evidence import judge_patches
from eda_cli.tasks.shadow.gain_map import in_logs
from eda_cli.tasks.shadow.scenes import as_pixels, paving
from eda_cli.training.draws import blurred, coordinates, normal
from tests.tasks.shadow.skin import PIGMENTS, add_hair, add_mark, draw_marked_skin, draw_patch, draw_skin

SHAPE = (256, 256)


def judged(before, after):
    """As if the network were certain that `before` is `after` in shadow."""
    before, after = (as_pixels(photo).astype(np.float32) / 255 for photo in (before, after))
    return judge_patches(before, (in_logs(after) - in_logs(before))[None])


@pytest.mark.parametrize("kind", PIGMENTS)
@pytest.mark.parametrize("is_grey", [False, True])
def test_no_mark_on_any_skin_is_a_sure_shadow(kind, is_grey):
    rng = np.random.default_rng(7)
    for tone in np.linspace(0, 1, 6):
        for centre in [(0, 0), (0.9, -0.3)]:
            skin = draw_skin(rng, SHAPE, tone)
            marked = add_mark(rng, skin, draw_patch(rng, SHAPE, centre, rng.uniform(0.2, 0.7)), kind)
            sure, doubtful = judged(*(photo.mean(0, keepdim=True) if is_grey else photo for photo in (marked, skin)))
            assert not sure.any()
            assert doubtful.any()


@pytest.mark.parametrize(("light_left", "is_sure"), [((0.45, 0.5, 0.55), True), ((0.6, 0.42, 0.33), False)])
def test_a_patch_on_paving_is_a_shadow_unless_it_is_brown(light_left, is_sure):
    rng = np.random.default_rng(0)
    ground, patch = paving(rng, SHAPE), blurred(draw_patch(rng, SHAPE, (0, 0), 0.5), 1)
    sure, _ = judged(torch.lerp(ground, ground * torch.tensor(light_left)[:, None, None], patch), ground)
    assert sure.any() == is_sure


@pytest.mark.parametrize(("seed", "tone", "kind"), [(6, 0.2, "blue naevus"), (84, 0.8, "tattoo"), (57, 1, "bruise")])
def test_a_mark_is_left_alone_with_a_note(seed, tone, kind):
    photo = as_pixels(draw_marked_skin(np.random.default_rng(seed), SHAPE, tone, kind))
    result = eda_cli.shadow(photo)
    assert np.array_equal(result.pixels, photo)
    assert "a mask would remove it" in result.notes[-1]


@pytest.mark.parametrize("seed", range(6))
def test_grain_and_hair_do_not_pass_fair_skin_off_as_ground(seed):
    rng = np.random.default_rng(seed)
    skin = add_hair(rng, draw_skin(rng, SHAPE, 0) * (1 + 0.04 * normal(rng, *SHAPE))).clamp(max=1)
    assert not judged(add_mark(rng, skin, draw_patch(rng, SHAPE, (0, 0.8), 0.6), "tattoo"), skin)[0].any()


@pytest.mark.parametrize("colour", [(41, 36, 32), (36, 36, 38), (96, 65, 52)])
def test_a_dark_arm_or_sleeve_before_a_plain_wall_is_no_shadow(colour):
    wall = torch.full((3, *SHAPE), 0.55) * torch.tensor([0.97, 1, 1.03])[:, None, None]
    photo = wall.clone()
    photo[:, :, 90:160] = torch.tensor(colour)[:, None, None] / 255
    assert not judged(photo, wall)[0].any()


@pytest.mark.parametrize("colour", [(135, 135, 140), (110, 160, 90), (120, 150, 185)])
def test_a_shadow_that_reaches_in_over_a_plain_wall_is_sure(colour):
    wall = torch.tensor(colour)[:, None, None] / 255 * (1 + 0.004 * normal(np.random.default_rng(0), *SHAPE))
    matte = blurred(torch.arange(256).expand(SHAPE) < 90, 1.5)
    assert judged(wall * (1 - matte * torch.tensor([0.45, 0.42, 0.37])[:, None, None]), wall)[0][:, :85].all()


@pytest.mark.parametrize("colour", [(180, 200, 205), (205, 205, 200), (190, 210, 190)])
def test_a_soft_naevus_is_safe_on_skin_with_a_wrong_white_balance(colour):
    rng = np.random.default_rng(0)
    skin = torch.tensor(colour)[:, None, None] / 255 * (1 + 0.01 * normal(rng, *SHAPE))
    softness = (torch.arange(256) / 256).expand(SHAPE)
    patch = draw_patch(rng, SHAPE, (0, 0), 0.6)
    density = torch.lerp(blurred(patch, 2), blurred(patch, 14), softness)
    assert not judged(skin * (-density * torch.tensor([0.8, 0.7, 0.6])[:, None, None]).exp(), skin)[0].any()


@pytest.mark.parametrize("kind", ["blue naevus", "tattoo"])
@pytest.mark.parametrize("seed", range(8))
def test_a_large_mark_is_safe_on_skin_that_a_blue_cast_has_turned_grey(seed, kind):
    rng = np.random.default_rng(seed)
    skin = draw_skin(rng, SHAPE, rng.uniform(0.4, 0.8))
    skin = skin * skin.mean() / skin.mean((1, 2), keepdim=True) * torch.tensor([0.96, 1, 1.04])[:, None, None]
    patch = blurred(draw_patch(rng, SHAPE, (0.2, 0.7), 0.7), 1)
    assert not judged(skin * (-0.6 * patch * torch.tensor(PIGMENTS[kind])[:, None, None]).exp(), skin)[0].any()


@pytest.mark.parametrize("tone", np.linspace(0, 1, 6))
def test_a_tattoo_on_a_limb_before_paving_is_no_shadow(tone):
    rng = np.random.default_rng(0)
    skin, is_limb = draw_skin(rng, SHAPE, tone), (torch.arange(256) - 128).abs() < 45
    marked, ground = add_mark(rng, skin, draw_patch(rng, SHAPE, (0, 0), 0.25), "tattoo"), paving(rng, SHAPE)
    assert not judged(marked.where(is_limb, ground), skin.where(is_limb, ground))[0].any()


def test_a_dark_backdrop_is_no_shadow():
    rng = np.random.default_rng(0)
    ground, thing = paving(rng, SHAPE), blurred(draw_patch(rng, SHAPE, (0, 0), 0.6), 1)
    assert not judged(torch.lerp(0.45 * ground, ground, thing), ground)[0].any()


def test_what_fills_most_of_the_picture_is_no_shadow():
    ground, cloth = paving(np.random.default_rng(0), SHAPE), blurred(coordinates(SHAPE).square().sum(0) < 1.05, 1)
    assert not judged(torch.lerp(ground, 0.45 * ground, cloth), ground)[0].any()


def test_a_patch_that_the_gain_hardly_explains_is_no_shadow():
    rng = np.random.default_rng(0)
    ground, patch = paving(rng, SHAPE), blurred(draw_patch(rng, SHAPE, (0, 0), 0.5), 1)
    sure, doubtful = judged(ground * (1 - 0.55 * patch), ground * (1 - 0.42 * patch))
    assert doubtful.any() and not sure.any()


@pytest.mark.parametrize("colour", [(205, 170, 120), (150, 105, 70), (225, 215, 195)])
def test_a_shadow_on_a_floor_of_the_colour_of_skin_is_sure(colour):
    ground = paving(np.random.default_rng(0), SHAPE)
    ground = (ground / ground.mean((1, 2), keepdim=True) * torch.tensor(colour)[:, None, None] / 255).clamp(max=1)
    matte = blurred(draw_patch(np.random.default_rng(1), SHAPE, (0.1, 0), 0.5), 1)
    assert judged(ground * (1 - matte * torch.tensor([0.5, 0.47, 0.42])[:, None, None]), ground)[0][matte > 0.9].all()
