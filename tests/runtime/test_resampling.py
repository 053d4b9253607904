import torch
from hypothesis import given
from hypothesis import strategies as st

from eda_cli.runtime.resampling import resize

SHAPES = st.tuples(*[st.integers(1, 24)] * 3)


@given(SHAPES, SHAPES)
def test_resizing_keeps_constants_and_commutes_with_flips(old, new):
    volume = torch.rand(old, generator=torch.Generator().manual_seed(0))
    assert torch.allclose(resize(torch.ones(old), new), torch.ones(new))
    assert torch.allclose(resize(volume.flip(0, 2), new), resize(volume, new).flip(0, 2), atol=1e-5)
