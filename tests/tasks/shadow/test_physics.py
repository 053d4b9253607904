import torch
from hypothesis import given
from hypothesis import strategies as st

from eda_cli.tasks.shadow.physics import Lighting, shade


@given(st.floats(0, 1.5), st.floats(0.2, 0.9))
def test_a_shoulder_keeps_lit_pixels_and_spares_highlights(shoulder, grey):
    photo, lighting = torch.tensor([0.1, grey, grey]).expand(3, 1, 3), Lighting(torch.ones(3), 2.2, 0, shoulder)
    dark, bright, lit = (shade(photo, torch.tensor([[1.0, 1, 0]]), lighting) / photo)[0, 0]
    assert dark <= bright + 1e-6 < lit == 1


def test_shadow_mixes_linear_light():
    matte, lighting = torch.tensor([[0.0, 0.5, 1.0]]), Lighting(torch.tensor([4.0, 2.0, 1.25]).log(), 2.2)
    linear = shade(torch.full((3, 1, 3), 0.8), matte, lighting)[:, 0] ** 2.2 / 0.8**2.2
    assert torch.allclose(linear, torch.tensor([[1, 0.625, 0.25], [1, 0.75, 0.5], [1, 0.9, 0.8]]))
