import numpy as np
import pytest
from scipy import ndimage

import eda_cli
from eda_cli.tasks.shadow.scenes import as_pixels
from tests.tasks.shadow.skin import add_mark, draw_patch, draw_skin

SHAPE = (256, 256)
ROWS, COLUMNS = np.indices(SHAPE)
RADIUS = np.hypot(ROWS - 128, COLUMNS - 128)


def plain(colour, shape=SHAPE):
    return np.array(colour) * np.random.default_rng(0).normal(1, 0.01, (*shape, 1))


def shaded(truth, shadow, light_left=(0.5, 0.52, 0.56), softness=(1.5, 1.5, 1.5)):
    matte = np.dstack([ndimage.gaussian_filter(shadow.astype(np.float32), sigma) for sigma in softness])
    return (truth * (1 - matte * (1 - np.array(light_left)))).round().clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize(
    ("tone", "kind", "shadow", "mask"),
    [
        (0, "blue naevus", COLUMNS < 200, COLUMNS < 200),
        (0.4, "mole", RADIUS < 95, RADIUS < 103),
        (0.8, "bruise", COLUMNS < 200, COLUMNS < 193),
        (0.6, "wound", COLUMNS < 128, COLUMNS < 128),
        (0.2, "tattoo", COLUMNS < 60, COLUMNS < 210),
    ],
    ids=["inside", "wide mask", "narrow mask", "on the edge", "beside the shadow"],
)
def test_a_masked_lesion_keeps_its_contrast_and_colour(tone, kind, shadow, mask):
    rng = np.random.default_rng(1)
    lesion = draw_patch(rng, SHAPE, (0, 0), 0.3)
    truth = as_pixels(add_mark(rng, draw_skin(rng, SHAPE, tone), lesion, kind))
    result = eda_cli.shadow(shaded(truth, shadow), mask=mask).pixels
    skin = (RADIUS > 55) & (RADIUS < 65)
    found, true = (1 - photo[lesion.numpy()].mean(0) / photo[skin].mean(0) for photo in (result, truth))
    assert found == pytest.approx(true, rel=0.1)
    assert result[shadow].mean() == pytest.approx(truth[shadow].mean(), rel=0.05)


@pytest.mark.parametrize(
    ("colour", "light_left"), [((200, 190, 165), (0.1, 0.2, 0.3)), ((120, 180, 90), (0.5, 0.7, 0.5))]
)
def test_a_surface_gets_the_colour_that_it_has_in_the_light(colour, light_left):
    result = eda_cli.shadow(shaded(plain(colour), RADIUS < 80, light_left), mask=RADIUS < 80).pixels
    assert result[RADIUS < 70].mean(0) == pytest.approx(colour, rel=0.05)


@pytest.mark.parametrize(("side", "softness"), [(256, (3.5, 2, 1.6)), (1536, (2.5, 1.5, 1.2))])
def test_no_line_is_left_where_red_light_spread_further(side, softness):
    colour, shape = (225, 175, 145), (side, side)
    radius = np.hypot(*(np.indices(shape) - side / 2))
    result = eda_cli.shadow(shaded(plain(colour, shape), radius < 0.3 * side, softness=softness), mask=RADIUS < 77)
    rings = np.arange(int(0.25 * side), int(0.35 * side))
    means = np.stack([ndimage.mean(result.pixels[..., channel], radius.astype(int), rings) for channel in range(3)], 1)
    assert np.abs(means - colour).max() < 7


@pytest.mark.parametrize("drawn", [70, 90])
def test_a_mask_may_be_too_small_or_too_large(drawn):
    truth = plain((120, 150, 170))
    result = eda_cli.shadow(shaded(truth, RADIUS < 80), mask=drawn > RADIUS).pixels
    assert np.abs(ndimage.uniform_filter(result - truth, (3, 3, 0))).max() < 8


def test_a_mask_far_from_any_shadow_spares_a_mole_and_says_so():
    rng = np.random.default_rng(2)
    photo = as_pixels(add_mark(rng, draw_skin(rng, SHAPE, 0.3), draw_patch(rng, SHAPE, (0, 0), 0.25), "mole"))
    result = eda_cli.shadow(photo, mask=RADIUS < 90)
    assert np.array_equal(result.pixels, photo)
    assert "follows no shadow's edge" in result.notes[-1]


def test_a_close_mask_removes_a_shadow_that_was_left_alone():
    truth = plain((215, 170, 140))
    photo = shaded(truth, RADIUS < 50)
    assert np.array_equal(eda_cli.shadow(photo).pixels, photo)
    assert np.abs(eda_cli.shadow(photo, mask=RADIUS < 50).pixels - truth)[RADIUS < 50].mean() < 3


def test_noise_in_a_crushed_channel_does_not_become_colour():
    colour, shadow = (200, 190, 165), RADIUS < 80
    noise = 15 * ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(*SHAPE, 3)), (2, 2, 0))
    photo = (shaded(plain(colour), shadow, (0.015, 0.15, 0.25)) + noise * shadow[..., None]).clip(0).astype(np.uint8)
    result = eda_cli.shadow(photo, mask=shadow).pixels[RADIUS < 70].astype(float)
    assert np.quantile(np.abs(result[:, 0] - result[:, 1] - 10), 0.95) < 15


def test_a_wound_in_a_deep_shadow_stays_red():
    truth = np.where((RADIUS < 25)[..., None], plain((140, 12, 12)), plain((225, 175, 145)))
    result = eda_cli.shadow(shaded(truth, COLUMNS < 200, (0.25, 0.25, 0.25)), mask=COLUMNS < 200).pixels
    red, green, _ = result[RADIUS < 20].mean(0)
    assert red > 130 and green < 30
