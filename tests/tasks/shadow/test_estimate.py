import numpy as np
import pytest

from eda_cli.tasks.shadow.estimate import disagreement_of


def test_disagreement_is_measured_where_any_view_would_brighten():
    small, gains = np.full((8, 8, 3), 0.18, np.float32), np.zeros((2, 8, 8, 3), np.float32)
    assert disagreement_of(small, gains) == 0
    gains[0, :2] = np.log(2)
    assert disagreement_of(small, gains) == pytest.approx(0.2 * 255)
