import numpy as np
import pytest

from eda_cli.tasks.shadow.estimate import disagreement_of, verdict_on
from eda_cli.tasks.shadow.evidence import MOST_SKIN
from eda_cli.tasks.shadow.scenes import paving
from eda_cli.tasks.shadow.skin import draw_skin


def test_disagreement_is_measured_where_any_view_would_brighten():
    small, gains = np.full((8, 8, 3), 0.18, np.float32), np.zeros((2, 8, 8, 3), np.float32)
    assert disagreement_of(small, gains) == 0
    gains[0, :2] = np.log(2)
    assert disagreement_of(small, gains) == pytest.approx(0.2 * 255)


@pytest.mark.parametrize("tone", np.linspace(0, 1, 5))
def test_the_judge_tells_skin_of_every_tone_from_paving(tone):
    rng = np.random.default_rng(0)
    skin, ground = (
        verdict_on(photo.permute(1, 2, 0).contiguous().numpy()).skin.mean()
        for photo in (draw_skin(rng, (192, 320), tone), paving(rng, (192, 320)))
    )
    assert skin > MOST_SKIN > ground
