"""Frames reach the right volume, as each vendor describes them."""

import tempfile
from pathlib import Path

import numpy as np
import pydicom
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import uid

from eda_cli import io
from tests import builders
from tests.builders import dicom_volumes, item, load, only_source, private, ramp, save, save_dicom

STORED = ramp((4, 3, 4, 3))
B_VALUES = (0, 1000, 1000)
GRADIENTS = ([0.0, 0.0, 0.0], [0.0, 0.6, 0.8], [1.0, 0.0, 0.0])


def standard(dataset, n):
    dataset.update(item(DiffusionBValue=B_VALUES[n], DiffusionGradientOrientation=GRADIENTS[n]))


def siemens(dataset, n):
    private(
        dataset, 0x0019, "SIEMENS MR HEADER", {0x0C: ("IS", B_VALUES[n]), 0x0E: ("FD", GRADIENTS[n] if n else None)}
    )


def ge(dataset, n):
    private(dataset, 0x0043, "GEMS_PARM_01", {0x39: ("IS", [10**9 + B_VALUES[n], 8, 0, 0])})
    private(dataset, 0x0019, "GEMS_ACQU_01", {0xBB + axis: ("DS", GRADIENTS[n][axis]) for axis in range(3)})


def philips(dataset, n):
    private(dataset, 0x2001, "Philips Imaging DD 001", {0x03: ("FL", B_VALUES[n])})
    private(dataset, 0x2005, "Another block", {})
    private(dataset, 0x2005, "Philips MR Imaging DD 005", {0x12: ("IS", 1 + (n > 0)), 0x13: ("IS", n + 1)})


def canon(dataset, n):
    if n:
        dataset.ImageComments = "b=1000({:.3f},{:.3f},{:.3f})".format(*GRADIENTS[n])


def uih(dataset, n):
    private(dataset, 0x0065, "Image Private Header", {0x0A: ("FD", B_VALUES[n]), 0x37: ("FD", GRADIENTS[n])})


def setting(keyword, values):
    return lambda dataset, n: setattr(dataset, keyword, values[n])


def dixon(*image_types):
    return setting("ImageType", [terms.split() for terms in image_types])


DIFFUSION = [standard, siemens, ge, philips, canon, uih]
PHILIPS_DIXON = dixon(*(f"DERIVED PRIMARY {term} {term} DERIVED" for term in ("W", "F", "IP")))
SIEMENS_DIXON = dixon("DERIVED PRIMARY DIXON WATER", "DERIVED PRIMARY DIXON FAT", "ORIGINAL PRIMARY M IN_PHASE")
TAGGED = [
    *DIFFUSION,
    PHILIPS_DIXON,
    setting("EchoTime", (5, 10, 15)),
    setting("EchoNumbers", (1, 2, 3)),
    setting("TemporalPositionIdentifier", (1, 2, 3)),
    setting("InversionTime", (100, 300, 900)),
    setting("FlipAngle", (2, 9, 15)),
    setting("TriggerTime", (0, 40, 80)),
    setting("AcquisitionTime", ("235958", "235959.5", "000001")),
]


def volumes_by(describe, stored=STORED):
    volumes = dicom_volumes(stored)
    for n, volume in enumerate(volumes):
        for dataset in volume:
            describe(dataset, n)
    return volumes


def flat(volumes):
    return [dataset for volume in volumes for dataset in volume]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    describe=st.sampled_from(TAGGED),
    order=st.permutations(range(12)),
    numbers=st.permutations(range(1, 13)),
    acquisitions=st.lists(st.integers(1, 3), min_size=12, max_size=12),
    syntax=st.sampled_from([uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian]),
)
def test_shuffled_files_and_counters_give_the_same_volumes(describe, order, numbers, acquisitions, syntax):
    datasets = flat(volumes_by(describe))
    for dataset, number, acquisition in zip(datasets, numbers, acquisitions, strict=True):
        dataset.InstanceNumber, dataset.AcquisitionNumber, dataset.file_meta.TransferSyntaxUID = (
            number,
            acquisition,
            syntax,
        )
    with tempfile.TemporaryDirectory() as folder:
        save_dicom(Path(folder), [datasets[index] for index in order])
        voxels = load(folder).voxels
    # Counters that happen to run regularly can only reorder whole volumes, and only where tags give no order.
    assert np.array_equal(voxels[..., voxels[0, 0, 0].argsort()], STORED)
    assert np.array_equal(voxels, STORED) or describe in (*DIFFUSION, *TAGGED[-4:-2])


@settings(max_examples=25, derandomize=True, deadline=None)
@given(order=st.permutations(range(12)), tag=st.sampled_from(["index", "time", "echo", "philips"]))
def test_shuffled_frames_of_an_enhanced_image_give_the_same_volumes(order, tag):
    slices, volumes = np.divmod(order, 3)
    dataset = builders.enhanced_dicom(STORED[:, :, slices, volumes], distances=2.0 * slices)
    for frame, z, n in zip(dataset.PerFrameFunctionalGroupsSequence, slices.tolist(), volumes.tolist(), strict=True):
        if tag == "index":
            frame.FrameContentSequence[0].DimensionIndexValues = [1, z + 1, n + 2]
        elif tag == "time":
            frame.FrameContentSequence[0].TemporalPositionIndex = n + 1
        elif tag == "echo":
            frame.MREchoSequence = [item(EffectiveEchoTime=10.0 * n + 5)]
        else:
            own = item(ImageType=["DERIVED", "PRIMARY", ("W", "F", "IP")[n]])
            private(frame, 0x2005, "Philips MR Imaging DD 005", {0x0F: ("SQ", [own])})
    with tempfile.TemporaryDirectory() as folder:
        image = load(*save_dicom(Path(folder), [dataset]))
        assert np.array_equal(image.voxels, STORED)
        assert np.array_equal(load(save(image, Path(folder, "out.dcm"))).voxels, STORED)


@pytest.mark.parametrize("describe", DIFFUSION)
def test_diffusion_keeps_the_scanners_order_and_names_its_b_values(tmp_path, describe):
    order = (0, 1, 2) if describe is philips else (2, 0, 1)
    save_dicom(tmp_path, flat(volumes_by(lambda dataset, n: describe(dataset, order[n]))))
    image = load(tmp_path)
    assert (image.voxels.tolist(), image.notes) == (STORED.tolist(), ())
    assert [volume.b_value for volume in image.volumes] == [B_VALUES[n] for n in order]


def test_a_real_philips_series_with_stray_acquisition_numbers(shared):
    source = only_source(shared / "data" / "vendor" / "philips_dwi_stray_acquisition")
    assert [pydicom.dcmread(file)[0x20051596].value for file in source.files] == np.repeat(range(1, 8), 4).tolist()
    assert [volume.b_value for volume in io.read_image(source).volumes] == [0, 2000, 2, 2, 2, 2, 2]


@pytest.mark.parametrize("numbers", [[1, 12, 3, 4, 5, 2, 7, 11, 9, 10, 8, 6], [1] * 12])
def test_repeats_that_only_scrambled_counters_tell_apart_are_refused(tmp_path, numbers):
    datasets = flat(dicom_volumes(STORED))
    for dataset, number in zip(datasets, numbers, strict=True):
        dataset.InstanceNumber = number
    save_dicom(tmp_path, datasets)
    assert "which belong together" in only_source(tmp_path).problem


def test_a_stray_acquisition_number_does_not_outweigh_regular_instance_numbers(tmp_path):
    volumes = dicom_volumes(STORED)
    volumes[2][1].AcquisitionNumber = 0
    save_dicom(tmp_path, flat(volumes))
    assert np.array_equal(load(tmp_path).voxels, STORED)


@pytest.mark.parametrize("describe", TAGGED[:9])
@pytest.mark.parametrize("left", [1, 2])
def test_a_volume_never_mixes_b_values_or_echoes(tmp_path, describe, left):
    first, second, third = volumes_by(describe)
    save_dicom(tmp_path, first[:2] + second[2:] + (third if left == 2 else []))
    assert "slices are missing" in only_source(tmp_path).problem


def test_an_echo_time_or_trigger_may_drift_between_slices(tmp_path):
    volumes = volumes_by(setting("EchoTime", (20, 60, 100)))
    for z, plane in enumerate(zip(*volumes, strict=True)):
        for dataset in plane:
            dataset.EchoTime, dataset.TriggerTime = dataset.EchoTime + z % 2, 50 * z
    save_dicom(tmp_path, flat(volumes))
    assert np.array_equal(load(tmp_path).voxels, STORED)


@pytest.mark.parametrize("describe", [PHILIPS_DIXON, SIEMENS_DIXON])
def test_dixon_images_of_one_series_are_volumes_of_one_image(tmp_path, describe):
    save_dicom(tmp_path / "in", flat(volumes_by(describe)))
    for folder in (tmp_path / "in", save(load(tmp_path / "in"), tmp_path / "out")):
        image = load(folder)
        assert np.array_equal(image.voxels, STORED)
        assert [volume.kind for volume in image.volumes] == ["water", "fat", "in-phase"]


def test_a_dynamic_series_says_when_its_contrast_was_given(tmp_path):
    volumes = volumes_by(setting("AcquisitionTime", ("101500", "101530", "101600.5")))
    for dataset in flat(volumes):
        dataset.update(item(ContrastBolusAgent="Gadovist", ContrastBolusStartTime="101520"))
    save_dicom(tmp_path, flat(volumes))
    found = [(volume.seconds, volume.has_contrast, volume.b_value) for volume in load(tmp_path).volumes]
    assert found == [(0, False, None), (30, True, None), (60.5, True, None)]


@pytest.mark.parametrize("keyword", ["TemporalPositionIdentifier", "EchoNumbers", "AcquisitionNumber", None])
@pytest.mark.parametrize("lost", [None, 1, 2])
def test_a_volume_missing_from_between_others_is_noticed(tmp_path, keyword, lost):
    volumes = volumes_by(setting(keyword or "SliceThickness", (1, 2, 3, 4)), ramp((4, 3, 2, 4)))
    datasets = flat(volume for n, volume in enumerate(volumes) if n != lost)
    for number, dataset in enumerate(datasets if keyword else (), 1):
        dataset.InstanceNumber = number
    save_dicom(tmp_path, datasets)
    doubt = only_source(tmp_path).doubt
    assert "is missing" in doubt if lost else doubt is None


def test_two_volumes_can_show_a_loss_between_or_before_them(tmp_path):
    first, _, third = volumes_by(setting("AcquisitionNumber", (1, 2, 3)))
    save_dicom(tmp_path / "between", first + third)
    assert "acquisition numbers 1 and 3" in only_source(tmp_path / "between").doubt
    save_dicom(tmp_path / "before", flat(volumes_by(setting("TemporalPositionIdentifier", (1, 2, 3)))[1:]))
    assert load(tmp_path / "before").notes == ("the series starts at time point 2",)


def test_a_real_united_imaging_series_is_ordered_by_the_times_of_its_tiles(shared, tmp_path):
    source = only_source(shared / "data" / "files" / "dcm_mr_uih_dwi_grid" / "input")
    datasets = [pydicom.dcmread(file) for file in source.files]
    for dataset, number in zip(datasets, (3, 1, 2), strict=True):
        dataset.InstanceNumber = number
    save_dicom(tmp_path, datasets)
    assert np.array_equal(load(tmp_path).voxels, io.read_image(source).voxels)


def test_noise_in_a_gradient_or_a_zero_b_value_parts_no_volume(tmp_path):
    volumes = dicom_volumes(STORED)
    for n, volume in enumerate(volumes):
        for z, dataset in enumerate(volume):
            gradient = np.multiply(GRADIENTS[n], 0.9949 + 2e-4 * z) + 1e-7 * (z % 2)
            dataset.update(item(DiffusionBValue=B_VALUES[n] + 1e-3 * z, DiffusionGradientOrientation=gradient.tolist()))
    save_dicom(tmp_path, [dataset for volume in volumes for dataset in volume])
    assert np.array_equal(load(tmp_path).voxels, STORED)


def test_halves_of_two_time_points_are_not_taken_for_one_volume(tmp_path):
    first, second, _ = volumes = dicom_volumes(STORED)
    for n, volume in enumerate(volumes):
        for dataset in volume:
            dataset.TemporalPositionIdentifier = n + 1
    save_dicom(tmp_path, first[:2] + second[2:])
    assert "from 2 time points" in only_source(tmp_path).doubt
