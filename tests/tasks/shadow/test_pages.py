import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage, special

import eda_cli
from eda_cli.tasks.shadow.gain_map import in_logs, resized
from eda_cli.tasks.shadow.pages import as_page
from eda_cli.tasks.shadow.scenes import as_pixels, paving
from tests.tasks.shadow.skin import add_hair, draw_skin

PAPER, FIGURE = (226, 222, 214), (140, 140, 140)


def printed_page():
    rng, sheet = np.random.default_rng(0), Image.new("RGB", (600, 800), PAPER)
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(12)
    for top in range(60, 740, 17):
        pen.text((50, top), "".join(rng.choice(list("abcdehiklmnorstu   "), 88)), (30, 30, 35), font)
    pen.rectangle((100, 500, 270, 630), FIGURE)
    return np.array(sheet)


@pytest.mark.parametrize("is_masked", [False, True])
def test_a_page_comes_out_even_with_its_text_and_figure(is_masked):
    truth = printed_page()
    rows, columns = np.indices(truth.shape[:2])
    inside = columns + 0.4 * rows - 500
    light = 1 - 0.35 * special.ndtr(inside / 14) - 0.15 * (inside / 400).clip(0, 1)
    result = eda_cli.shadow((truth * light[..., None]).astype(np.uint8), mask=inside > 0 if is_masked else None).pixels
    blank, figure = (ndimage.minimum_filter((truth == colour).all(2), 5) for colour in (PAPER, FIGURE))
    assert np.quantile(np.abs(result[blank] - np.array(PAPER)), 0.98) < 8
    assert np.quantile(np.abs(result[figure] - np.array(FIGURE)), 0.9) < 15
    assert result[truth[..., 0] < 60].max() < 75


def test_an_evenly_lit_page_is_unchanged():
    assert np.array_equal(eda_cli.shadow(printed_page()).pixels, printed_page())


def test_a_page_of_mostly_figures_is_a_page():
    page = printed_page()
    page[220:] = PAPER
    for top, left in [(250, 50), (250, 320), (510, 50), (510, 320)]:
        page[top : top + 230, left : left + 230] = as_pixels(0.6 * paving(np.random.default_rng(top), (230, 230)) ** 2)
    assert as_page(page, in_logs(resized(page, (288, 224)).astype(np.float32) / 255)) is not None


@pytest.mark.parametrize("seed", range(10))
def test_neither_hairy_skin_nor_paving_is_a_page(seed):
    rng = np.random.default_rng(seed)
    skin = add_hair(rng, add_hair(rng, draw_skin(rng, (256, 256), 0)))
    for photo in map(as_pixels, (skin, skin.mean(0, keepdim=True), paving(rng, (256, 256)))):
        assert as_page(photo, in_logs(photo.astype(np.float32) / 255)) is None
