import os
from pathlib import Path

import numpy as np
import pytest

import eda_cli
from eda_cli.cli import n4
from tests.phantoms import biased_head, load, save
from tests.processes import BIN

SCAN, _, BODY = biased_head()
AFFINE = np.diag([3.0, 3, 3, 1])
HALF = BODY & (np.arange(SCAN.shape[2]) > 20)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    weights = np.where(np.arange(SCAN.shape[2]) > 20, 0.4, 0.05) * np.ones_like(SCAN)
    for name, voxels in (("scan", SCAN), ("body", BODY), ("weights", weights), ("two", np.stack([weights] * 2, 3))):
        save(Path(f"{name}.nii"), voxels, AFFINE)


def test_nipype_runs_it_through_a_link(tmp_path, monkeypatch):
    monkeypatch.setenv("NO_ET", "1")  # or nipype would ask the network for a newer release
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    from nipype.interfaces.ants import N4BiasFieldCorrection

    Path("N4BiasFieldCorrection").symlink_to(BIN / "eda-n4")
    result = N4BiasFieldCorrection(
        dimension=3,
        input_image="scan.nii",
        mask_image="body.nii",
        weight_image="weights.nii",
        save_bias=True,
        bspline_fitting_distance=200,
        n_iterations=[50, 50, 30],
        convergence_threshold=1e-6,
        shrink_factor=4,
        histogram_sharpening=(0.15, 0.01, 200),
        rescale_intensities=True,
        terminal_output="allatonce",
    ).run()
    expected = eda_cli.bfc(SCAN, AFFINE, mask=HALF)
    assert np.array_equal(load(result.outputs.output_image), expected.voxels)
    assert np.array_equal(load(result.outputs.bias_image), expected.field)
    assert result.runtime.stderr.count("ignoring") == 1


@pytest.mark.parametrize(
    "call",
    [
        "-d 3 -i scan.nii -x body.nii -s 4 -b [200] -c [50x50x50x50,0.0] -r 1 -v -o [out.nii,field.nii]",
        "--input-image scan.nii --mask-image body.nii --verbose 0 --output [ out.nii , field.nii ]",
    ],
)
def test_it_replaces_outputs_as_n4_does(call):
    for name in ("out.nii", "field.nii"):
        save(Path(name), BODY)
    assert n4.main(call.split()) == 0
    assert np.array_equal(load("out.nii"), eda_cli.bfc(SCAN, AFFINE, mask=BODY).voxels)
    np.testing.assert_allclose(load("out.nii") * load("field.nii"), SCAN, rtol=1e-5)


@pytest.mark.parametrize("name", ["scan.nii", "sub-1_magnitude1.nii"])
def test_it_corrects_in_place_whatever_the_name(name):
    save(Path(name), SCAN, AFFINE)
    assert n4.main(["-i", name, "-o", name]) == 0
    assert np.array_equal(load(name), eda_cli.bfc(SCAN, AFFINE).voxels)


def test_only_the_named_image_gives_the_field():
    save(Path("gre_e1.nii"), 0 * SCAN, AFFINE), save(Path("gre_e2.nii"), SCAN, AFFINE)
    assert n4.main(["-i", "gre_e2.nii", "-o", "out.nii"]) == 0
    assert np.array_equal(load("out.nii"), eda_cli.bfc(SCAN, AFFINE).voxels)


def test_it_takes_the_force_that_a_refusal_offers_and_corrects_a_pair_in_place(capsys):
    signed = SCAN - 2 * SCAN.mean()
    save(Path("pair.img"), signed, AFFINE)
    call = ["-i", "pair.hdr", "-o", "pair.img"]
    assert (n4.main(call), "--force" in capsys.readouterr().err, n4.main([*call, "--force"])) == (2, True, 0)
    assert not np.array_equal(load("pair.img"), signed)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (["-d", "2", "-i", "scan.nii", "-o", "out.nii"], "-d is 2"),
        (["-i", "scan.nii", "-o", "out"], "the output is"),
        (["-i", "absent.nii", "-o", "out.nii"], "absent.nii"),
        (["-i", "scan.nii", "-x", "", "-o", "out.nii"], "is empty"),
        (["-i", "scan.nii", "-x", "body.nii", "-w", "two.nii", "-o", "out.nii"], "have 2 volumes"),
    ],
)
def test_a_wrong_call_names_its_cause(capsys, call, cause):
    assert n4.main(call) == 2
    assert cause in capsys.readouterr().err
    assert not list(Path().glob("out*"))
