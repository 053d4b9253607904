import torch

from eda_cli.tasks.bfc.network import TissueFieldNetwork, _coil_prior, condition_of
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


def test_each_sample_of_a_batch_gets_the_prior_of_its_own_size():
    image, found, sizes = (
        START.exp() * (torch.arange(16) < 9),
        START[..., ::2, ::2, ::2],
        [[60.0, 90, 400], [300, 50, 80]],
    )

    def free_peak(size_mm):
        count = len(size_mm)
        inputs = (each.expand(count, -1, -1, -1, -1) for each in (image, found))
        return _coil_prior(*inputs, torch.tensor(size_mm), torch.zeros(count, 0), 0.1).free_peak

    assert torch.allclose(free_peak(sizes), torch.cat([free_peak([size]) for size in sizes]), rtol=1e-4)


def test_a_slope_may_curve_more_than_a_flat_field():
    body, size_mm = torch.ones(1, 1, 16, 16, 16), torch.tensor([[80.0, 160, 320]])
    per_cell = torch.arange(8.0).expand(1, 1, 8, 8, 8)
    flat, gentle, steep = (
        _coil_prior(body, found, size_mm, torch.zeros(1, 0), 0.1).free_peak
        for found in (0 * per_cell, 0.2 * per_cell, 0.2 * per_cell.mT)
    )
    assert (gentle > flat).all()
    assert torch.allclose(steep - flat, 4 * (gentle - flat), rtol=1e-3)  # the same rise over half the length
