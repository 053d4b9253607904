import torch

from eda_cli.tasks.bfc.network import TissueFieldNetwork, condition_of
from eda_cli.tasks.bfc.restore import MIRRORS

START = torch.rand(1, 1, 16, 16, 16, generator=torch.Generator().manual_seed(0)).add(0.1).log()


def test_the_size_follows_the_image_through_every_mirror():
    size_mm = torch.tensor([[40.0, 100, 300]])
    for mirror in MIRRORS:
        swapped = mirror(torch.zeros(1, 1, 1, 2, 3)).shape[3] == 3
        expected = condition_of(mirror(START), size_mm[:, [0, 2, 1]] if swapped else size_mm)
        assert torch.allclose(mirror(condition_of(START, size_mm)), expected, atol=0.01)


def test_a_grid_of_any_size_gives_a_finite_field():
    network = TissueFieldNetwork([8, 32], [1, 1], 16, 4, 3, coil_aware=True)
    sizes = torch.tensor([[0.0, 0, 0], [0.5, 250, 250], [2000, 500, 30]])
    start = START.expand(3, -1, -1, -1, -1)
    assert network(start, torch.ones(3), condition_of(start, sizes)).isfinite().all()
