"""Files received twice, and UIDs that change from slice to slice."""

import shutil
from copy import deepcopy

import numpy as np
import pydicom
import pytest
from pydicom import uid

from eda_cli import io
from tests.builders import dicom_slices, dicom_volumes, load, only_source, ramp, save, save_dicom, write_dicom_series


@pytest.mark.parametrize("again", [slice(1, 2), slice(None)])
@pytest.mark.parametrize("change", ["sender", "uid", "number", "syntax"])
def test_slices_received_twice_count_once_and_are_mentioned(tmp_path, again, change):
    datasets = dicom_slices(ramp(), "MR")
    copies = deepcopy(datasets[again])
    for copy in copies:
        copy.file_meta.SourceApplicationEntityTitle = "OTHER"
        if change == "syntax":
            copy.compress(uid.RLELossless)
        elif change != "sender":
            copy.SOPInstanceUID = uid.generate_uid()
            copy.InstanceNumber += 100 * (change == "number")
    save_dicom(tmp_path, datasets + copies)
    image = load(tmp_path)
    assert np.array_equal(image.voxels, ramp())
    assert f"second copy: {len(copies)} of its files" in image.notes[0]


def test_a_second_slice_with_other_pixels_is_no_copy(tmp_path):
    datasets = dicom_slices(ramp())
    datasets.append(deepcopy(datasets[1]))
    datasets[-1].PixelData = datasets[0].PixelData
    save_dicom(tmp_path, datasets)
    assert "missing or repeated" in only_source(tmp_path).problem


def test_blank_slices_of_a_time_series_are_no_copies(tmp_path):
    stored = ramp((4, 3, 3, 2))
    stored[:, :, 0] = 0
    save_dicom(tmp_path, [dataset for volume in dicom_volumes(stored) for dataset in volume])
    assert np.array_equal(load(tmp_path).voxels, stored)


def test_two_transfers_that_overlap_make_one_series(tmp_path):
    files = write_dicom_series(tmp_path / "first", ramp())
    shutil.copytree(tmp_path / "first", tmp_path / "second")
    files[3].unlink()
    (tmp_path / "second" / files[0].name).unlink()
    assert np.array_equal(load(tmp_path).voxels, ramp() - 1024)


UIDS = ["SeriesInstanceUID", "FrameOfReferenceUID", "StudyInstanceUID"]


@pytest.mark.parametrize("keywords", [UIDS[:1], UIDS[1:2], UIDS])
@pytest.mark.parametrize("stored", [ramp((4, 3, 5, 1)), ramp((4, 3, 5, 2))])
def test_a_new_uid_in_each_file_still_gives_one_series(tmp_path, keywords, stored):
    datasets = [dataset for volume in dicom_volumes(stored) for dataset in volume]
    for dataset in datasets:
        dataset.update({keyword: uid.generate_uid() for keyword in keywords})
    files = save_dicom(tmp_path / "in", datasets)
    image = load(tmp_path / "in")
    assert np.array_equal(image.voxels, stored.squeeze())
    written = [pydicom.dcmread(file) for file in save(image, tmp_path / "out").iterdir()]
    assert len({tuple(dataset[keyword].value for keyword in UIDS) for dataset in written}) == 1
    files[2].unlink()
    assert "missing" in only_source(tmp_path / "in").problem


@pytest.mark.parametrize("keyword", ["PatientID", "SeriesNumber"])
def test_slices_of_one_stack_under_many_identities_are_refused(tmp_path, keyword):
    datasets = dicom_slices(ramp())
    for number, dataset in enumerate(datasets):
        setattr(dataset, keyword, str(number))
    save_dicom(tmp_path, datasets)
    assert ["one slice of a stack" in source.problem for source in io.find_sources(tmp_path)] == [True] * 4


def test_single_slices_of_unrelated_scans_stay_apart(tmp_path):
    datasets = dicom_slices(ramp(), distances=[0, 31, 38, 90])
    for dataset in datasets:
        dataset.update({keyword: uid.generate_uid() for keyword in UIDS})
    save_dicom(tmp_path, datasets)
    assert [source.problem for source in io.find_sources(tmp_path)] == [None] * 4


def test_series_of_one_patient_share_a_key_that_is_not_the_id(tmp_path):
    for name, patient in enumerate([{}, {"PatientName": "DOE^J", "StudyInstanceUID": "1.9"}, {"PatientID": "other"}]):
        write_dicom_series(tmp_path / str(name), ramp(), **patient)
    first, again, other = (source.patient for source in io.find_sources(tmp_path))
    assert first == again != other
    assert "4711" not in first
