import torch

from eda_cli.runtime.resampling import along_axes
from eda_cli.tasks.bfc.network import FieldFit


def test_fit_finds_the_field_and_not_the_tissues():
    fit, generator = FieldFit(32, 4), torch.Generator().manual_seed(0)
    field = along_axes(0.05 * torch.randn(1, 1, 4, 4, 4, generator=generator), [fit.basis] * 3)
    classes = torch.randint(2, (1, 1, 16, 16, 16), generator=generator).float()
    log_image = field[..., ::2, ::2, ::2] + 0.7 * classes
    found = fit(log_image, torch.cat([classes, 1 - classes], 1), torch.ones(1), torch.zeros_like(field))
    assert (found - field).std() < 0.02 * field.std()
