"""`auto`, or no value, in place of the metal mask."""

from pathlib import Path

import numpy as np
import pytest

import eda_cli
from tests.phantoms import CT_AFFINE, load, pelvis_with_screws, save

SCAN, _, METAL = pelvis_with_screws()
FOUND = eda_cli.mar(SCAN, CT_AFFINE).voxels


@pytest.fixture(autouse=True)
def files(eda):
    save(Path("scan.nii"), SCAN, CT_AFFINE)
    save(Path("empty.nii"), METAL & False, CT_AFFINE)


@pytest.mark.parametrize(
    "line",
    [
        "--metal-mask scan.nii -o out",
        "scan.nii --metal-mask -o out",
        "scan.nii -o out --metal-mask",
        "--metal-mask auto scan.nii -o out",
        "scan.nii --metal-mask=auto -o out",
    ],
)
def test_each_spelling_finds_the_metal(eda, line):
    assert eda("mar", *line.split()).status == 0
    assert np.array_equal(load("out/scan.nii"), FOUND)


def test_a_path_before_the_input_is_still_the_mask(eda):
    assert eda("mar", "--metal-mask", "empty.nii", "scan.nii", "-o", "out").status == 0
    assert np.array_equal(load("out/scan.nii"), SCAN)


@pytest.mark.parametrize(("words", "cause"), [(["empty.nii"], "not a CT scan"), (["scan.nii"] * 2, "as a CT scan")])
def test_a_mask_without_a_scan_or_a_scan_as_the_mask_is_refused(eda, words, cause):
    run = eda("mar", "--metal-mask", *words, "-o", "out")
    assert run.status == 2
    assert cause in run.err


def test_auto_in_a_jobs_file_overrides_the_calls_mask(eda):
    Path("jobs.csv").write_text("input,output,mask\nscan.nii,found.nii,auto\nscan.nii,masked.nii,\n")
    assert eda("mar", "--metal-mask", "empty.nii", "--jobs-file", "jobs.csv").status == 0
    assert np.array_equal(load("found.nii"), FOUND)
    assert np.array_equal(load("masked.nii"), SCAN)


def test_python_takes_auto():
    assert np.array_equal(eda_cli.mar(SCAN, CT_AFFINE, metal_mask="auto").voxels, FOUND)
    eda_cli.restore_file("mar", "scan.nii", "out.nii", mask="auto")
    assert np.array_equal(load("out.nii"), FOUND)


def test_a_folder_named_auto_is_given_with_its_dot(eda):
    save(Path("auto/mask.nii"), METAL & False, CT_AFFINE)
    assert "write ./auto" in eda("mar", "scan.nii", "--metal-mask", "auto", "-o", "out").err
    assert eda("mar", "scan.nii", "--metal-mask", "./auto", "-o", "masked.nii").status == 0
    assert np.array_equal(load("masked.nii"), SCAN)
    assert eda("mar", "scan.nii", "--metal-mask", "-o", "found.nii").status == 0
    assert np.array_equal(load("found.nii"), FOUND)
