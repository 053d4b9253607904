from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

import eda_cli
from eda_cli import EdaError, Settings
from eda_cli.tasks.shadow.physics import DAYLIGHT, shade
from eda_cli.tasks.shadow.scenes import as_pixels, paving
from tests.phantoms import shadowed_paving

PHOTO, TRUTH, SHADOW = shadowed_paving()


@cache
def reference():
    return eda_cli.shadow(PHOTO)


def error(pixels, truth=TRUTH):
    return np.sqrt(np.mean(np.square(pixels.astype(float) - truth)))


def with_discs(shape, centres, radius):
    truth = paving(np.random.default_rng(0), shape)
    rows, columns = np.indices(shape)
    discs = [np.hypot(rows - row, columns - column) < radius for row, column in centres]
    matte = torch.from_numpy(ndimage.gaussian_filter(np.any(discs, 0).astype(np.float32), 1))
    return (
        as_pixels(shade(truth, matte, DAYLIGHT)),
        as_pixels(truth),
        discs,
    )


def test_removes_the_shadow_and_keeps_lit_pixels():
    result = reference()
    assert error(result.pixels) < 0.25 * error(PHOTO)
    lit = ndimage.distance_transform_edt((PHOTO == TRUTH).all(2)) > 20
    assert (result.pixels == PHOTO)[lit].mean() > 0.99
    assert (result.shadow & SHADOW).sum() > 0.85 * (result.shadow | SHADOW).sum()


def test_a_photo_without_a_shadow_is_unchanged():
    result = eda_cli.shadow(TRUTH)
    assert np.array_equal(result.pixels, TRUTH)
    assert not result.shadow.any()


@pytest.mark.parametrize("roughen", [lambda m: m, lambda m: ndimage.binary_dilation(m, iterations=6)[::3, ::3]])
def test_a_mask_chooses_one_shadow(roughen):
    photo, truth, (chosen, other) = with_discs((300, 400), [(100, 90), (200, 310)], 55)
    result = eda_cli.shadow(photo, mask=roughen(chosen)).pixels
    assert error(result[chosen], truth[chosen]) < 0.25 * error(photo[chosen], truth[chosen])
    assert np.array_equal(result[:, 200:], photo[:, 200:])
    assert error(result[other], truth[other]) > 30


def test_full_resolution_keeps_texture_and_leaves_no_halo():
    photo, truth, (disc,) = with_discs((1200, 1600), [(600, 800)], 380)
    result = eda_cli.shadow(photo).pixels[..., 1].astype(float)
    distance = np.round(np.hypot(*(np.indices(disc.shape) - np.reshape([600, 800], (2, 1, 1)))) - 380)
    rings = [(result - truth[..., 1])[distance == offset].mean() for offset in (-30, -20, -10, 10, 20, 30)]
    assert np.abs(rings).max() < 0.08 * (truth[disc].mean() - photo[disc].mean())
    fine = [
        (plane - ndimage.uniform_filter(plane, 3))[distance < -30] for plane in (result, truth[..., 1].astype(float))
    ]
    assert np.corrcoef(fine)[0, 1] > 0.97


def test_strength_scales_the_gain():
    assert np.array_equal(eda_cli.shadow(PHOTO, settings=Settings(strength=0)).pixels, PHOTO)
    half = eda_cli.shadow(PHOTO, settings=Settings(strength=0.5)).pixels
    assert PHOTO[SHADOW].mean() + 5 < half[SHADOW].mean() < reference().pixels[SHADOW].mean() - 5


def test_sixteen_bits_alpha_and_grey():
    alpha = np.random.default_rng(0).integers(65536, size=(*SHADOW.shape, 1), dtype=np.uint16)
    deep = eda_cli.shadow(np.concatenate([PHOTO * np.uint16(257), alpha], 2)).pixels
    assert np.array_equal(deep[..., 3:], alpha)
    assert error(deep[..., :3] / 257, reference().pixels) < 1
    assert error(eda_cli.shadow(PHOTO[..., 1]).pixels, TRUTH[..., 1]) < 0.35 * error(PHOTO[..., 1], TRUTH[..., 1])


@settings(max_examples=8)
@given(st.sampled_from([1, 2, 33, 300]), st.sampled_from([1, 7, 400]), st.integers(1, 4))
def test_any_shape_comes_back_and_never_darkens(rows, columns, channels):
    photo = np.concatenate([PHOTO, PHOTO], 2)[:rows, :columns, :channels]
    result = eda_cli.shadow(photo, mask=np.ones((8, 8)))
    assert (result.pixels.shape, result.shadow.shape) == (photo.shape, (rows, columns))
    assert (result.pixels >= photo).all()


def test_precisions_agree_within_the_stated_tolerance():
    exact, quick = (
        eda_cli.shadow(PHOTO, settings=Settings(precision=p, device="cpu")) for p in ("float32", "bfloat16")
    )
    assert error(exact.pixels, quick.pixels) < 1


def test_refusals():
    with pytest.raises(EdaError, match="uint8 or uint16"):
        eda_cli.shadow(PHOTO / 255)
    with pytest.raises(EdaError, match="300x400 and the photo displays as 400x300"):
        eda_cli.shadow(PHOTO, mask=SHADOW.T)
