import json
import tracemalloc

import numpy as np
import PIL.Image
import pytest

from eda_cli import io
from eda_cli.cli.info import info
from eda_cli.errors import EdaError
from tests.builders import load, only_source, ramp, record, save, write_dicom_series, write_nifti


@pytest.fixture
def entries(capsys):
    def run(path):
        info(path, json=True)
        return json.loads(capsys.readouterr().out)["images"]

    return run


def test_shows_geometry(tmp_path, entries):
    (entry,) = entries(write_nifti(tmp_path / "scan.nii.gz", ramp()))
    assert (entry["shape"], entry["spacing"], entry["orientation"]) == ([6, 5, 4], [1, 2, 3], "RAS")
    assert "record" not in entry


def test_lists_series_with_what_is_wrong_and_no_patient_data(tmp_path, entries):
    write_dicom_series(tmp_path, ramp(), name="a{}")
    write_dicom_series(tmp_path, ramp(), name="b{}", SeriesNumber=3)[1].unlink()
    write_dicom_series(tmp_path, ramp((6, 5, 1)), name="c{}", SeriesNumber=4, ImageType=["ORIGINAL", "", "LOCALIZER"])
    sound, gapped, scout = found = entries(tmp_path)
    assert (sound["series_number"], sound["shape"], sound["problem"]) == (2, [6, 5, 4], None)
    assert "missing" in gapped["problem"]
    assert "localizer" in scout["unsuitable"]
    assert "Doe" not in str(found)


def test_tells_whether_the_voxels_still_match(tmp_path, entries, eda):
    output = save(load(write_nifti(tmp_path / "in.nii", ramp())), tmp_path / "out.nii")
    (entry,) = entries(tmp_path / "out.nii.eda.json")
    assert (entry["record"]["task"], entry["voxels_match"]) == ("test", True)
    output.write_bytes(output.read_bytes()[:-1] + b"\1")
    write_nifti(tmp_path / "other.nii", ramp())
    for _ in ("with its sidecar", "without"):
        for run in (eda("info", output), eda("info", tmp_path)):
            assert (run.status, "DO NOT match" in run.out) == (1, True)
        (tmp_path / "out.nii.eda.json").unlink(missing_ok=True)


def test_a_truncated_output_in_a_folder_is_a_failure(tmp_path, eda):
    output = save(load(write_nifti(tmp_path / "in.nii", ramp())), tmp_path / "out.nii")
    assert eda("info", tmp_path).status == 0
    output.write_bytes(output.read_bytes()[:-9])
    assert eda("info", tmp_path).status == 1


def test_lists_what_is_not_read_too(tmp_path, eda):
    for name in ("scan.PAR", "notes.txt"):
        (tmp_path / name).write_text("text")
    printed = eda("info", ".").out
    assert "PAR/REC" in printed
    assert printed.endswith("ignored: 1 no image (notes.txt)\n")


def test_notices_a_dicom_output_that_lost_its_last_slice(tmp_path, entries, eda):
    write_dicom_series(tmp_path / "in", ramp())
    output = save(load(tmp_path / "in"), tmp_path / "out")
    assert entries(output)[0]["voxels_match"] is True
    max(output.iterdir()).unlink()
    run = eda("info", output, "--json")
    assert (run.status, json.loads(run.out)["images"][0]["voxels_match"]) == (1, False)


def test_one_slice_matches_as_long_as_its_series_is_intact(tmp_path, eda):
    write_dicom_series(tmp_path / "in", ramp())
    first, *_, last = sorted(save(load(tmp_path / "in"), tmp_path / "out").iterdir())
    assert eda("info", last).status == 0
    last.write_bytes(last.read_bytes()[:-1] + b"\1")
    assert (eda("info", last).status, eda("info", first.parent).status) == (1, 1)


def test_checks_a_jpeg_by_its_decoded_pixels(tmp_path, entries):
    PIL.Image.fromarray(ramp((8, 9, 3), "uint8")).save(tmp_path / "in.png")
    photo = io.read_photo(only_source(tmp_path / "in.png"))
    io.write_photo(photo, tmp_path / "out.jpg", record=record(), overwrite=False)
    (entry,) = entries(tmp_path / "out.jpg")
    assert (entry["width"], entry["height"], entry["voxels_match"]) == (9, 8, True)


def test_names_print_as_text(tmp_path, capsys):
    info(write_nifti(tmp_path / "[red]\x1b[2J.nii", ramp()))
    printed = capsys.readouterr().out
    assert r"[red]\x1b[2J.nii" in printed
    assert "\x1b" not in printed


def test_an_empty_folder_or_a_damaged_file_is_an_error(tmp_path):
    with pytest.raises(EdaError, match="holds no image"):
        info(tmp_path)
    (tmp_path / "empty.nii").touch()
    with pytest.raises(EdaError, match="damaged"):
        info(tmp_path / "empty.nii")


def test_never_holds_a_whole_series(tmp_path, entries):
    voxels = np.random.default_rng(0).integers(-1000, 1000, (256, 256, 40)).astype(np.int16)
    write_dicom_series(tmp_path / "in", voxels)
    image = load(tmp_path / "in")
    for folder in (tmp_path / "in", save(image, tmp_path / "out")):
        tracemalloc.start()
        [entry] = entries(folder)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert (entry["dtype"], entry["shape"]) == (image.voxels.dtype.name, list(image.voxels.shape))
        assert peak < voxels.nbytes / 2
