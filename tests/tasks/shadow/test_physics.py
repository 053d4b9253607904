import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from eda_cli.tasks.shadow.physics import Dice, Lighting, cast_shadow, shade


@given(st.floats(0, 1.5), st.floats(0.2, 0.9))
def test_a_shoulder_keeps_lit_pixels_and_spares_highlights(shoulder, grey):
    photo, lighting = torch.tensor([0.1, grey, grey]).expand(3, 1, 3), Lighting(torch.ones(3), 2.2, 0, shoulder)
    dark, bright, lit = (shade(photo, torch.tensor([[1.0, 1, 0]]), lighting) / photo)[0, 0]
    assert dark <= bright + 1e-6 < lit == 1


def test_shadow_mixes_linear_light():
    matte, lighting = torch.tensor([[0.0, 0.5, 1.0]]), Lighting(torch.tensor([4.0, 2.0, 1.25]).log(), 2.2)
    linear = shade(torch.full((3, 1, 3), 0.8), matte, lighting)[:, 0] ** 2.2 / 0.8**2.2
    assert torch.allclose(linear, torch.tensor([[1, 0.625, 0.25], [1, 0.75, 0.5], [1, 0.9, 0.8]]))


def test_shadows_are_as_deep_and_as_coloured_as_real_ones():
    photo = torch.full((2000, 3, 4, 4), 0.6)
    shaded = cast_shadow(Dice(np.random.default_rng(0), len(photo)), photo, torch.ones_like(photo[:, :1]))
    drop = ((photo + 0.02) / (shaded + 0.02)).log().mean((2, 3))
    depth, blueness = drop.mean(1), (drop[:, 0] - drop[:, 2]) / drop.mean(1)
    assert depth.quantile(0.05) < 0.35 and depth.quantile(0.95) > 1.6
    assert blueness.quantile(0.05) < 0 and blueness.quantile(0.95) > 0.7


def test_red_light_reaches_furthest_into_a_shadow_on_skin():
    photo = torch.full((200, 3, 4, 32), 0.6)
    matte = (torch.arange(32) >= 16).float().expand(200, 1, 4, 32)

    def redness_inside_the_edge(skin):
        shaded = cast_shadow(Dice(np.random.default_rng(0), 200), photo, matte, torch.full_like(matte, skin))
        return (shaded[:, 0] - shaded[:, 2])[..., 16:18].mean()

    assert redness_inside_the_edge(1) > redness_inside_the_edge(0) + 0.015
