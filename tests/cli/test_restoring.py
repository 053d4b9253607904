import json
import os
import pty
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import nibabel as nib
import numpy as np
import pydicom
import pytest
from PIL import Image

import eda_cli
from tests import builders
from tests.phantoms import CT_AFFINE, biased_head, load, pelvis_with_screws, save, shadowed_paving
from tests.processes import EDA

SCAN, _, BODY = biased_head()
CT, CLEAN_CT, METAL = pelvis_with_screws()
QUICK = ("--steps", 1)


def test_bfc_keeps_the_header_and_agrees_with_the_api(eda):
    image = nib.Nifti1Image(SCAN.astype(np.int16), np.diag([3.0, -3, 3, 1]))
    image.set_qform(np.diag([3.0, 3, 3, 1]), code=1)
    image.header.extensions.append(nib.nifti1.Nifti1Extension(4, b"kept"))
    nib.save(image, "scan.nii.gz")
    assert eda("bfc", "scan.nii.gz", "-o", "out.nii.gz", "--field", "field.nii").status == 0
    before, after = nib.load("scan.nii.gz"), nib.load("out.nii.gz")
    for name in ("qform_code", "sform_code", "srow_y", "quatern_d", "xyzt_units"):
        assert np.array_equal(after.header[name], before.header[name])
    assert after.header.extensions[0].get_content() == b"kept"
    assert after.get_data_dtype() == np.float32
    np.testing.assert_allclose(load("out.nii.gz") * load("field.nii"), load("scan.nii.gz"), rtol=1e-6)
    assert np.array_equal(load("out.nii.gz"), eda_cli.bfc(load("scan.nii.gz"), before.affine).voxels)
    assert eda_cli.restore_file("bfc", "scan.nii.gz", "out.nii.gz").status == "skipped"
    assert "The voxels match" in eda("info", "out.nii.gz").out


def test_existing_output_is_skipped_refused_or_replaced(eda):
    call = ("bfc", save(Path("scan.nii"), SCAN), "-o", "out.nii", "--json")
    assert eda(*call, *QUICK).lines()[0]["status"] == "done"
    written = Path("out.nii").stat().st_mtime_ns
    assert eda(*call, *QUICK).lines()[0]["status"] == "skipped"
    assert eda(*call, *QUICK, "--field", "field.nii").lines()[0]["status"] == "done"
    refused = eda(*call, "--steps", 2)
    assert (refused.status, Path("out.nii").stat().st_mtime_ns) == (2, written)
    assert "made with steps 1 and not 2; pass --overwrite" in refused.lines()[0]["error"]
    assert eda(*call, "--steps", 2, "--overwrite").status == 0
    assert json.loads(Path("out.nii.eda.json").read_text())["settings"]["steps"] == 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["absent.nii", "-o", "out.nii"], "does not exist"),
        (["empty.nii", "-o", "out.nii"], "damaged"),
        (["cut.nii.gz", "-o", "out.nii"], "truncated"),
        (["flat.nii", "-o", "out.nii"], "every voxel is 1"),
        (["ct.nii", "-o", "out.nii"], "looks like CT"),
        (["scan.nii.gz", "-o", "scan.nii.gz", "--overwrite"], "would overwrite an input"),
        (["scan.nii.gz", "-o", "mask.nii", "--mask", "mask.nii", "--overwrite"], "would overwrite an input"),
        (["scan.nii.gz", "-o", "out.nii", "--field", "out.nii"], "would both be written"),
        (["scan.nii.gz", "-o", "flat.nii/out.nii"], "not a writable folder"),
        (["scan.nii.gz", "-o", "flat.nii"], "--overwrite"),
        (["scan.nii.gz", "-o", "out.nii", "--mask", "flat.nii"], "9x9x9"),
        (["scan.nii.gz", "-o", "out.nii", "--device", "cuda:99"], "no device cuda:99"),
        (["scan.nii.gz", "-o", "out.nii", "--model", "absent"], "config.json"),
        (["scan.nii.gz", "-o", "out.nii", "--steps", "0"], "steps must be"),
        (["scan.nii.gz", "-o", "out.nii", "--dtype", "uint8", *QUICK], "uint8"),
        (["scan.nii.gz"], "an output"),
        (["long" * 99, "-o", "out.nii"], "name too long"),
    ],
)
def test_a_wrong_call_is_one_line_and_changes_nothing(eda, arguments, cause):
    for name, voxels in {"scan.nii.gz": SCAN, "flat.nii": np.ones((9, 9, 9)), "ct.nii": CT, "mask.nii": BODY}.items():
        save(Path(name), voxels)
    Path("empty.nii").touch()
    Path("cut.nii.gz").write_bytes(Path("scan.nii.gz").read_bytes()[:50_000])
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = eda("bfc", *arguments)
    assert (result.status, result.err.count("\n")) == (2, 1)
    assert cause in result.err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_mar_on_dicom_with_a_nifti_mask(eda):
    builders.write_dicom_series(Path("series"), (CT + 1024).astype(np.uint16), PixelSpacing=[1.5, 1.5])
    assert eda("mar", "series", "-o", "found", "--save-mask", "metal.nii.gz").status == 0
    assert eda("mar", *Path("series").iterdir(), "-o", "given", "--metal-mask", "metal.nii.gz").status == 0
    found, given = builders.load("found"), builders.load("given")
    assert np.array_equal(found.voxels, eda_cli.mar(CT, CT_AFFINE).voxels)
    assert np.array_equal(found.voxels, given.voxels)
    assert pydicom.dcmread(next(Path("found").iterdir())).ImageType[0] == "DERIVED"


def test_mar_says_when_there_is_no_metal(eda):
    result = eda("mar", save(Path("ct.nii"), CLEAN_CT, CT_AFFINE), "-o", "out.nii")
    assert "No metal was found" in result.err
    assert np.array_equal(load("out.nii"), CLEAN_CT)


def test_mar_on_a_deeplesion_png(eda):
    Image.fromarray((CT[..., 1].T.astype(int) + 32768).astype(np.uint16)).save("slice.png")
    assert "--window" in eda("mar", "slice.png", "-o", "out.png").err
    Image.fromarray((CT[..., 1].T.clip(-1000, 1500) + 1000).astype(np.uint16) * 26).save("narrow.png")
    assert "window ends at 1500 HU" in eda("mar", "narrow.png", "-o", "out.png", "--window", 250, 2500).err
    assert eda("mar", "slice.png", "-o", "out.png", "--window", 0, 65536, "--save-mask", "mask.png").status == 0
    expected = eda_cli.mar(CT, np.sign(CT_AFFINE)).voxels[..., 1]  # a picture's pixels count as 1 mm
    assert np.array_equal(np.array(Image.open("out.png")).T.astype(int) - 32768, expected)
    assert np.array(Image.open("mask.png")).max() == 255


def test_shadow_files(eda):
    photo, _, _ = shadowed_paving()
    Image.fromarray(photo).save("photo.png")
    assert eda("shadow", "photo.png", "-o", "out", "--save-mask", "mask.png").status == 0
    expected = eda_cli.shadow(photo)
    assert np.array_equal(Image.open("out/photo.png"), expected.pixels)
    assert np.array_equal(Image.open("mask.png"), 255 * expected.shadow)
    assert eda("shadow", "photo.png", "-o", "masked.jpg", "--mask", "mask.png").status == 0


def test_demo_improves_all_three(eda):
    rows = [line.split() for line in eda("demo").out.splitlines()[1:4]]
    assert [row[0] for row in rows] == ["bfc", "mar", "shadow"]
    assert all(float(row[-1]) < 0.5 * float(row[-2]) for row in rows)
    assert Image.open("eda-demo.png").width > 500


@pytest.mark.parametrize("command", [[], ["bfc"], ["train"]])
def test_help_loads_no_heavy_library(command):
    script = """import sys, eda_cli.cli.main
eda_cli.cli.main.main(sys.argv[1:])
assert not {"torch", "numpy"} & set(sys.modules)"""
    assert b"Usage" in subprocess.check_output([sys.executable, "-c", script, *command, "--help"])


def test_version_and_completion(eda):
    assert eda("--version").out == f"eda {eda_cli.__version__}\n"
    typing = {"_EDA_COMPLETE": "complete_bash", "COMP_WORDS": "eda mar --metal", "COMP_CWORD": "2"}
    assert subprocess.check_output([EDA], env=os.environ | typing).split() == [b"--metal-mask"]


def test_a_terminal_gets_a_progress_bar_and_stdout_stays_json(tmp_path):
    screen, terminal = pty.openpty()
    command = [EDA, "mar", save(tmp_path / "ct.nii", CT, CT_AFFINE), "-o", tmp_path / "out.nii", "--json"]
    shown = b""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal, env=os.environ | {"TERM": "xterm"}) as run:
        os.close(terminal)
        with suppress(OSError):  # the end of a terminal; one that nobody reads would fill up and block the command
            while piece := os.read(screen, 65536):
                shown += piece
        assert json.loads(run.stdout.read())["status"] == "done"
    os.close(screen)
    assert (run.returncode, b"left" in shown) == (0, True)


def test_a_loop_of_links_is_named(eda):
    Path("loop").symlink_to("loop")
    result = eda("bfc", save(Path("scan.nii"), SCAN), "-o", "loop/out.nii")
    assert (result.status, "loop is not a writable folder" in result.err) == (2, True)


def test_a_closed_pipe_is_not_taken_for_a_failed_job(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    command = [EDA, "bfc", save(tmp_path / "scan.nii", SCAN), "-o", tmp_path / "out.nii", "--dry-run"]
    stopped = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, check=False)
    unheard = subprocess.run([*command, "--verbose"], stdout=subprocess.PIPE, stderr=writer, check=False)
    os.close(writer)
    assert (stopped.returncode, b"Traceback" in stopped.stderr) == (141, False)
    assert (unheard.returncode, unheard.stdout.startswith(b"planned")) == (0, True)
    assert subprocess.run(["sh", "-c", '"$@" >&-', "sh", *command], check=False).returncode == 0


@pytest.mark.parametrize(
    "setting", [{"steps": 2.0}, {"threads": "4"}, {"window": (40,)}, {"window": 40}, {"strength": None}, {"model": 1}]
)
def test_the_api_names_a_wrong_setting(setting):
    with pytest.raises(eda_cli.EdaError, match=f"{next(iter(setting))} must be"):
        eda_cli.Settings(**setting)


def test_the_api_names_a_wrong_task(tmp_path):
    with pytest.raises(eda_cli.EdaError, match="task must be one of"):
        eda_cli.restore_file("n4", save(tmp_path / "scan.nii", SCAN), tmp_path / "out.nii")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("bcf", "'bcf'"),
        ("mar a -o b --mask c", "see `eda mar --help`"),
        ("mar a -o b --window 1", "--window"),
        ("bfc a --steps x", "--steps"),
        ("evaluate --peer", "Missing argument"),
    ],
)
def test_a_usage_error_is_one_line(eda, arguments, cause):
    result = eda(*arguments.split())
    assert (result.status, result.out, result.err.count("\n")) == (2, "", 1)
    assert result.err.startswith("eda: ") and cause in result.err and "\\" not in result.err


@pytest.mark.parametrize("command", [[], ["bfc"]])
def test_a_command_without_arguments_shows_its_help(eda, command):
    result = eda(*command)
    assert (result.status, result.err) == (2, eda(*command, "--help").out)


@pytest.mark.parametrize(("scan", "mask"), [("ct", "ct"), ("ct.nii", "ct.nii"), ("ct.nii", "copy.nii")])
def test_a_ct_scan_is_refused_as_its_own_metal_mask(eda, scan, mask):
    builders.write_dicom_series(Path("ct"), (CT + 1024).astype(np.uint16))
    for name in ("ct.nii", "copy.nii"):
        save(Path(name), CT, CT_AFFINE)
    result = eda("mar", scan, "-o", "out", "--metal-mask", mask)
    assert (result.status, Path("out").exists()) == (2, False)
    assert "a mask of the metal alone" in result.err


def test_a_stripped_series_can_be_its_own_bfc_mask(eda):
    builders.write_dicom_series(Path("brain"), (SCAN * BODY)[..., 24:30].astype(np.uint16), "MR")
    assert eda("bfc", "brain", "-o", "out", "--mask", "brain", *QUICK).status == 0


@pytest.mark.parametrize(
    ("name", "line"),
    [("ct.mhd", "Modality = MET_MOD_CT"), ("ct.nhdr", "modality:=CT"), ("ct.nhdr", "0008|0060:=CT"), ("ct", "")],
)
def test_bfc_refuses_an_unsigned_ct_by_its_header(eda, name, line):
    unsigned = (CT + 1024).astype(np.uint16)
    builders.write_dicom_series(Path("ct"), unsigned, Modality="", RescaleIntercept=0)
    if line:
        first, *rest = builders.save(builders.load("ct"), Path(name)).read_text().splitlines(keepends=True)
        Path(name).write_text("".join([first, line + "\n", *rest]))
    result = eda("bfc", name, "-o", "out.nii")
    assert (result.status, "its modality is CT" in result.err) == (2, True)


def test_a_failed_series_is_named_once(eda):
    builders.write_dicom_series(Path("gapped"), builders.ramp())[1].unlink()
    result = eda("mar", "gapped", "-o", "out")
    assert (result.status, result.err.count("gapped"), result.err.count("series-002")) == (2, 1, 1)
