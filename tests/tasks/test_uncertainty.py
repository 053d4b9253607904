import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import stats

import eda_cli
from eda_cli import EdaError, Settings
from tests.phantoms import CT_AFFINE, biased_head, load, pelvis_with_screws, save, shadowed_paving


def test_a_ct_map_ranks_and_covers_the_error_and_is_zero_without_metal():
    scan, truth, metal = pelvis_with_screws()
    result = eda_cli.mar(scan, CT_AFFINE, metal_mask=metal, uncertainty=True)
    body = (truth > -500) & ~metal & metal.any((0, 1))
    error, expected = np.abs(result.voxels - truth.astype(np.float32))[body], result.uncertainty[body]
    assert stats.spearmanr(error, expected)[0] > 0.3
    assert np.mean(error <= 2 * expected) > 0.8
    assert not result.uncertainty[..., ~metal.any((0, 1))].any()
    assert np.array_equal(result.voxels, eda_cli.mar(scan, CT_AFFINE, metal_mask=metal).voxels)


def test_a_ct_without_geometry_keeps_its_slices_in_every_draw():
    scan, _, metal = (np.moveaxis(volume, 2, 0) for volume in pelvis_with_screws())
    error = eda_cli.mar(scan, metal_mask=metal, uncertainty=True, settings=Settings(steps=1)).uncertainty
    assert error.any((1, 2)).tolist() == metal.any((1, 2)).tolist()


def test_a_fields_map_is_written_with_its_seed_and_equals_the_apis(eda):
    scan, field, body = biased_head()
    save(Path("scan.nii"), scan, np.diag([3.0, 3, 3, 1]))
    call = ("bfc", "scan.nii", "-o", "out.nii", "--steps", 2)
    assert eda(*call).status == 0
    assert eda(*call, "--uncertainty", "maps").status == 0
    result = eda_cli.bfc(scan, np.diag([3.0, 3, 3, 1]), uncertainty=True, settings=Settings(steps=2))
    assert np.array_equal(load("maps/scan_uncertainty.nii.gz"), result.uncertainty)
    assert json.loads(Path("maps/scan_uncertainty.nii.gz.eda.json").read_text())["uncertainty_seed"] == 0
    error = 100 * np.log(result.field / field)[body]
    assert np.mean(np.abs(error - error.mean()) <= 2 * result.uncertainty[body]) > 0.8
    assert "up to date" in eda(*call, "--uncertainty", "maps", "--report", "r.html").err
    assert "expected error" in Path("r.html").read_text(encoding="utf-8")


def test_a_photos_map_lies_on_its_shadow(tmp_path):
    photo, _, shadow = (plane[:, :-40] for plane in shadowed_paving())
    for name, pixels in (("photo", photo), ("mask", shadow)):
        Image.fromarray(pixels).save(tmp_path / f"{name}.png")
    files = {"mask": tmp_path / "mask.png", "uncertainty": tmp_path / "error.png"}
    eda_cli.restore_file("shadow", tmp_path / "photo.png", tmp_path / "out.png", **files)
    error = np.array(Image.open(tmp_path / "error.png"))
    assert error.shape == shadow.shape
    assert error[shadow].mean() > 4 * error[~shadow].mean() > 0


def test_a_saved_field_has_no_known_error(eda):
    scan, field, _ = biased_head()
    with pytest.raises(EdaError, match="error is not known"):
        eda_cli.bfc(scan, apply_field=field, uncertainty=True)
    run = eda("bfc", "a.nii", "-o", "out", "--apply-field", "f.nii", "--uncertainty", "maps", "--dry-run")
    assert (run.status, "error is not known" in run.err) == (2, True)


def test_a_photos_map_keeps_its_fractions_in_a_tiff_and_says_when_it_is_rounded(eda, monkeypatch):
    error = np.linspace(0, 9, 48 * 64, dtype=np.float32).reshape(48, 64)
    monkeypatch.setattr("eda_cli.tasks.uncertainty.expected_error", lambda *_: error)
    Image.fromarray(shadowed_paving((48, 64))[0]).save("photo.png")
    call = ("shadow", "photo.png", "-o", "out.png", "--steps", 1, "--report", "r.html", "--uncertainty")
    for name, expected in (("error.tif", error), ("error.png", error.round())):
        assert ("rounded" in eda(*call, name).err) == (name == "error.png")
        assert np.array_equal(np.array(Image.open(name)), expected)
        assert "up to date" in eda(*call, name).err
        assert "expected error" in Path("r.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("call", "remedy"),
    [
        *((f"shadow photo.png -o out.png --uncertainty e.{end}", ".png or .tif") for end in ("nii", "dcm", "jpg")),
        *((f"mar ct.nii -o out.nii --uncertainty e.{end}", ".nii.gz") for end in ("png", "tif", "dcm")),
        ("shadow photo.png -o out.nii", ".png or .tif"),
    ],
)
def test_a_format_that_cannot_hold_an_output_is_refused_before_any_work(eda, call, remedy):
    Image.new("RGB", (64, 48)).save("photo.png")
    save(Path("ct.nii"), np.zeros((8, 8, 1), np.int16))
    result = eda(*call.split(), "--dry-run")
    assert (result.status, result.err.endswith(f"{remedy}\n")) == (2, True)
