"""Each bundled model against its input and a peer, on generated cases."""

import json
from pathlib import Path

import numpy as np
import pytest
from skimage.metrics import peak_signal_noise_ratio

import eda_cli
from tests.phantoms import CT_AFFINE, biased_head, pelvis_with_screws, save, shadowed_paving


def simulate(eda, task, effect, *clean):
    """The inputs of two cases."""
    save(Path("clean.nii"), *clean)
    return eda("simulate", task, "clean.nii", "-o", "cases", "--count", 2, "--with", effect).out.split()


def mean_scores(eda, task, results, measure):
    """Of the inputs, our results and the peer's."""
    rows = json.loads(eda("evaluate", task, results, "--truth", "cases", "--peer", "--format", "json").out)
    return [row[measure] for row in rows if row["case"] == "mean"]


@pytest.mark.parametrize("field", ["smooth", "array"])
def test_bfc_leaves_a_third_of_the_field_error_and_half_of_what_n4_leaves(eda, field):
    scan, true_field, _ = biased_head()
    assert eda("bfc", *simulate(eda, "bfc", field, scan / true_field), "-o", "results").status == 0
    before, ours, n4 = mean_scores(eda, "bfc", "results", "field_error_pct")
    assert ours < before / 3
    assert ours < n4 / 2


@pytest.mark.parametrize("implant", ["hip", "screws"])
def test_mar_beats_the_input_and_nmar(eda, implant):
    for scan in simulate(eda, "mar", implant, pelvis_with_screws()[1][..., :1], CT_AFFINE):
        assert eda("mar", scan, "-o", "masked", "--metal-mask", scan.replace("_input", "_mask")).status == 0
        assert eda("mar", scan, "-o", "blind").status == 0
    before, ours, nmar = mean_scores(eda, "mar", "masked", "psnr_db")
    assert ours > before + 12
    assert ours > nmar + 3
    # The peer always has the true mask. Without it, our PSNR is below the peer's, and only our mean error is better.
    before, ours, nmar = mean_scores(eda, "mar", "blind", "body_mae_hu")
    assert ours < 0.4 * before
    assert ours < 0.85 * nmar


@pytest.mark.parametrize(("is_masked", "over_input_db", "over_peer_db"), [(True, 22, 9), (False, 17, 4)])
def test_shadow_gains_over_the_input_and_a_constant_gain(is_masked, over_input_db, over_peer_db):
    photo, truth, shadow = shadowed_paving()
    gain = photo[~shadow].mean(0) / photo[shadow].mean(0)
    brightened = np.where(shadow[..., None], photo * gain, photo).clip(0, 255).round().astype(np.uint8)
    result = eda_cli.shadow(photo, mask=shadow if is_masked else None).pixels
    before, ours, peer = (peak_signal_noise_ratio(truth, each, data_range=255) for each in (photo, result, brightened))
    assert ours > before + over_input_db
    assert ours > peer + over_peer_db
