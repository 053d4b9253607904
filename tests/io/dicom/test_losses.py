"""A series that has lost an end leaves no gap, and is known by other signs."""

import gzip

import pytest
from pydicom import uid

from eda_cli import io
from tests.builders import (
    dicom_slice,
    dicom_slices,
    dicom_volumes,
    load,
    only_source,
    private,
    ramp,
    save_dicom,
    write_dicom_series,
)

COUNTS = [
    lambda dataset, count: setattr(dataset, "NumberOfSlices", count),
    lambda dataset, count: setattr(dataset, "ImagesInAcquisition", count),
    lambda dataset, count: private(dataset, 0x2001, "Philips Imaging DD 001", {0x18: ("SL", count)}),
    lambda dataset, count: private(dataset, 0x0021, "GEMS_RELA_01", {0x4F: ("SS", count)}),
]


@pytest.mark.parametrize("state", COUNTS)
@pytest.mark.parametrize(("count", "is_doubted", "is_noted"), [(4, False, False), (5, True, True), (90, False, True)])
def test_a_stated_count_shows_lost_end_slices(tmp_path, state, count, is_doubted, is_noted):
    datasets = dicom_slices(ramp(), "MR")
    for dataset in datasets:
        state(dataset, count)
    save_dicom(tmp_path, datasets)
    assert bool(only_source(tmp_path).doubt) == is_doubted
    assert [f"4 of the {count}" in note for note in load(tmp_path).notes] == [True] * is_noted


def test_a_reformat_is_not_held_to_the_count_of_its_source(tmp_path):
    write_dicom_series(tmp_path, ramp(), ImagesInAcquisition=5, ImageType=["DERIVED", "SECONDARY", "AXIAL"])
    assert (only_source(tmp_path).doubt, load(tmp_path).notes) == (None, ())


def test_a_stated_count_shows_a_lost_last_time_point(tmp_path):
    volumes = dicom_volumes(ramp((4, 3, 2, 4)), NumberOfTemporalPositions=4)
    save_dicom(tmp_path, [dataset for volume in volumes[:3] for dataset in volume])
    assert "3 of the 4 time points" in only_source(tmp_path).doubt


@pytest.mark.parametrize(
    ("name", "length"),
    [
        *((name, 0) for name in ("0003.dcm.part", "0003.PART", "0003.dcm_.gstmp", ".0003.dcm.icloud")),
        *[("0003.dcm.crdownload", 300), ("0003.dcm.filepart", 300), (".0003.dcm.Xk3f9a", -9), ("x.tmp", -9)],
    ],
)
def test_an_unfinished_file_fails_its_series_until_the_slice_arrives(tmp_path, name, length):
    last = write_dicom_series(tmp_path, ramp())[-1]
    (tmp_path / name).write_bytes(last.read_bytes()[:length])
    (tmp_path / "notes.txt.part").write_text("no slice")
    assert only_source(tmp_path).problem is None
    last.unlink()
    assert f"{name} is an unfinished file" in only_source(tmp_path).problem


def test_a_slice_that_is_only_there_compressed_fails_its_series(tmp_path):
    last = write_dicom_series(tmp_path, ramp())[-1]
    (tmp_path / "0003.dcm.gz").write_bytes(gzip.compress(last.read_bytes()))
    assert only_source(tmp_path).problem is None
    last.unlink()
    assert "unpack" in only_source(tmp_path).problem


def test_a_series_of_which_no_file_is_finished_fails(tmp_path):
    write_dicom_series(tmp_path / "a", ramp())
    write_dicom_series(tmp_path / "b", ramp(), name="{}.dcm.part")
    sound, unfinished = io.find_sources(tmp_path)
    assert (sound.problem, unfinished.modality, "unfinished" in unfinished.problem) == (None, "CT", True)


def test_a_damaged_report_is_no_lost_slice(tmp_path):
    write_dicom_series(tmp_path, ramp())
    report = dicom_slice(ramp()[..., 0], SOPClassUID=uid.BasicTextSRStorage, Modality="SR")
    del report[0x00200000:]
    save_dicom(tmp_path, [report], "report.dcm")
    assert {source.modality: bool(source.problem) for source in io.find_sources(tmp_path)} == {"CT": False, "SR": True}
