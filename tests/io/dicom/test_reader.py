import shutil
import subprocess
import sys

import gdcm
import nibabel as nib
import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate, generate_frames
from pydicom.fileset import FileSet

from eda_cli import io
from eda_cli.errors import EdaError, UnsuitableError
from tests import builders
from tests.builders import dicom_slices, load, only_source, ramp, save, save_dicom, write_dicom_series

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:pydicom")  # as the product does, outside pytest

AXIAL_AFFINE = [[-0.75, 0, 0, 10], [0, -0.5, 0, 20], [0, 0, 2, 30], [0, 0, 0, 1]]
SYNTAXES = """ImplicitVRLittleEndian ExplicitVRBigEndian DeflatedExplicitVRLittleEndian RLELossless
    JPEGLosslessProcess14_1 JPEGLSLossless JPEG2000Lossless"""


def transcode(path, syntax):
    reader, change, writer = gdcm.ImageReader(), gdcm.ImageChangeTransferSyntax(), gdcm.ImageWriter()
    reader.SetFileName(str(path))
    assert reader.Read()
    change.SetTransferSyntax(gdcm.TransferSyntax(getattr(gdcm.TransferSyntax, syntax)))
    change.SetInput(reader.GetImage())
    assert change.Change()
    writer.SetFileName(str(path))
    writer.SetFile(reader.GetFile())
    writer.SetImage(change.GetOutput())
    assert writer.Write()


def test_slices_are_ordered_by_position_not_by_name_or_number(tmp_path):
    datasets = dicom_slices(ramp(dtype="uint16"))
    for dataset, number in zip(datasets, (3, 1, 4, 2), strict=True):
        dataset.InstanceNumber = number
    save_dicom(tmp_path, datasets[::-1], name="IM{}")
    image = load(tmp_path)
    assert (image.voxels.dtype, image.slice_axis) == (np.int16, 2)
    assert np.array_equal(image.voxels, ramp() - 1024)
    assert np.allclose(image.affine, AXIAL_AFFINE)


@pytest.mark.parametrize("syntax", SYNTAXES.split())
def test_transfer_syntaxes_are_read_and_written_as_explicit_little_endian(tmp_path, syntax):
    stored = ramp((64, 48, 1)) - 2000
    (file,) = write_dicom_series(tmp_path / "in", stored, PixelPaddingValue=-2000)
    transcode(file, syntax)
    assert pydicom.dcmread(file).file_meta.TransferSyntaxUID != uid.ExplicitVRLittleEndian
    written = pydicom.dcmread(save(load(file), tmp_path / "out.dcm"))
    assert written.file_meta.TransferSyntaxUID == uid.ExplicitVRLittleEndian
    assert (written.PatientName, written.PixelPaddingValue) == ("Doe^Jane", -2000)
    assert np.array_equal(written.pixel_array, stored[..., 0].T)


@pytest.mark.parametrize("syntax", ["JPEGLosslessProcess14_1", "JPEGLSLossless", "JPEG2000Lossless", "RLELossless"])
@pytest.mark.parametrize("damage", ["file", "stream", "size"])
def test_damaged_compressed_pixels_are_one_quiet_line(tmp_path, capfd, syntax, damage):
    (file,) = write_dicom_series(tmp_path, ramp((64, 48, 1)))
    transcode(file, syntax)
    dataset = pydicom.dcmread(file)
    if damage == "stream":
        dataset.PixelData = encapsulate([next(generate_frames(dataset.PixelData))[:-40]])
    elif damage == "size":
        dataset.Rows = dataset.Columns = 20000
    dataset.save_as(file)
    if damage == "file":
        file.write_bytes(file.read_bytes()[:-40])
    with pytest.raises(EdaError, match=r"^[^\n]*damaged[^\n]*$"):
        load(file)
    assert capfd.readouterr() == ("", "")


def test_a_hole_in_a_lossless_jpeg_is_an_error_and_not_a_printed_warning(tmp_path, capfd):
    (file,) = write_dicom_series(tmp_path, ramp((64, 48, 1)))
    transcode(file, "JPEGLosslessProcess14_1")
    dataset = pydicom.dcmread(file)
    stream = next(generate_frames(dataset.PixelData))
    dataset.PixelData = encapsulate([stream[:200] + stream[400:]])
    dataset.save_as(file)
    with pytest.raises(EdaError, match="Corrupt JPEG data"):
        load(file)
    assert capfd.readouterr() == ("", "")


def test_a_tilted_gantry_gives_a_sheared_sform_and_no_qform(tmp_path):
    datasets = dicom_slices(ramp(), orientation=(1, 0, 0, 0, 0.96, 0.28))
    for index, dataset in enumerate(datasets):
        dataset.ImagePositionPatient = [0, 0, 2.5 * index]
    save_dicom(tmp_path / "in", datasets)
    file = nib.load(save(load(tmp_path / "in"), tmp_path / "out.nii"))
    assert np.allclose(file.affine @ [0, 2, 3, 1], [0, -0.96, 7.78, 1])
    assert file.header["qform_code"] == 0


def test_ge_marks_phase_in_a_private_tag(tmp_path):
    dataset = dicom_slices(ramp(), "MR")[0]
    dataset.private_block(0x0043, "GEMS_PARM_01", create=True).add_new(0x2F, "SS", 1)
    assert "phase" in only_source(*save_dicom(tmp_path, [dataset])).unsuitable


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
def test_a_united_imaging_grid_is_unpacked_by_its_listed_positions(tmp_path, syntax):
    stored = ramp((6, 4, 6))
    sheet = np.block([[stored[..., row * 3 + column] for row in range(2)] for column in range(3)])
    dataset = builders.dicom_slice(sheet, "MR", ImageType=["ORIGINAL", "PRIMARY", "M", "VFRAME"])
    tiles = [builders.item(ImagePositionPatient=point) for point in builders.slice_positions(2 * np.arange(6))]
    dataset.private_block(0x0065, "Image Private Header", create=True).add_new(0x51, "SQ", tiles)
    dataset.file_meta.TransferSyntaxUID = syntax
    image = load(*save_dicom(tmp_path, [dataset]))
    assert np.array_equal(image.voxels, stored)
    assert np.allclose(image.affine, AXIAL_AFFINE)


@pytest.mark.parametrize("lack", [{"ImageOrientationPatient": [0] * 6}, {"PixelSpacing": None}])
def test_slices_without_valid_geometry_are_not_stacked(tmp_path, lack):
    write_dicom_series(tmp_path, ramp(), **lack)
    assert "no valid position" in only_source(tmp_path).problem


def test_a_file_without_a_preamble_is_found(tmp_path):
    dataset = dicom_slices(ramp())[0]
    del dataset.file_meta
    dataset.save_as(tmp_path / "old", implicit_vr=True)
    assert np.array_equal(load(tmp_path).voxels, ramp()[..., :1] - 1024)


def test_each_slice_has_its_own_rescale_and_unused_bits_are_ignored(tmp_path):
    datasets = dicom_slices(ramp(dtype="uint16") | 0x8000, "MR", BitsStored=12, HighBit=11)
    for index, dataset in enumerate(datasets):
        dataset.RescaleSlope, dataset.RescaleIntercept = 0.25 + index, index
    save_dicom(tmp_path, datasets)
    assert np.array_equal(load(tmp_path).voxels, ramp() * (0.25 + np.arange(4)) + np.arange(4))


def test_padding_is_in_real_values_whatever_its_vr(tmp_path):
    dataset = dicom_slices(ramp())[0]
    dataset.add_new("PixelPaddingValue", "US", 65536 - 2000)
    assert load(*save_dicom(tmp_path, [dataset])).padding == (-3024, -3024)


@pytest.mark.parametrize("keyword", ["EchoTime", "TemporalPositionIdentifier", "AcquisitionNumber", "InstanceNumber"])
def test_echoes_and_time_points_are_one_4d_image(tmp_path, keyword):
    stored = ramp((6, 5, 4, 3))
    volumes = [dicom_slices(stored[..., n], "MR", SeriesInstanceUID="1.2.3", **{keyword: 8 + n}) for n in (2, 0, 1)]
    files = save_dicom(tmp_path / "in", [dataset for volume in volumes for dataset in volume])
    assert np.array_equal(load(save(load(tmp_path / "in"), tmp_path / "out")).voxels, stored)
    files[3].unlink()
    assert "slices are missing" in only_source(tmp_path / "in").problem


@pytest.mark.parametrize(
    "difference",
    [
        {"orientation": builders.SAGITTAL},
        {"ImageType": ["ORIGINAL", "PRIMARY", "P"]},
        {"PatientID": "other"},
        {"PatientName": "Roe^Richard"},
        {"PixelSpacing": [1, 1]},
        {"FrameOfReferenceUID": "1.2.9"},
    ],
)
def test_one_series_uid_can_hold_several_sources(tmp_path, difference):
    write_dicom_series(tmp_path, ramp(), "MR", name="a{}", SeriesInstanceUID="1.2.3")
    write_dicom_series(tmp_path, ramp(), "MR", name="b{}", SeriesInstanceUID="1.2.3", **difference)
    sources = io.find_sources(tmp_path)
    assert len({source.name for source in sources}) == 2
    assert [io.read_image(source).voxels.shape for source in sources] == [(6, 5, 4)] * 2


def test_stations_side_by_side_are_not_time_points(tmp_path):
    left, right = (dicom_slices(ramp(), "MR", SeriesInstanceUID="1.2.3") for _ in range(2))
    for dataset in right:
        dataset.ImagePositionPatient[0] += 100
    save_dicom(tmp_path, left + right)
    assert [io.read_image(source).affine[0, 3] for source in io.find_sources(tmp_path)] == [10, -90]


def test_overlapping_acquisitions_are_separate_stacks(tmp_path):
    for number, start in ((1, 0), (2, 2.5)):
        options = {"distances": start + 2 * np.arange(4), "SeriesInstanceUID": "1.2.3", "AcquisitionNumber": number}
        write_dicom_series(tmp_path, ramp(), name=f"{number}-{{}}", **options)
    assert [io.read_image(source).affine[2, 3] for source in io.find_sources(tmp_path)] == [30, 32.5]


def test_a_series_may_span_folders_and_a_copy_is_no_second_volume(tmp_path):
    files = write_dicom_series(tmp_path / "a" / "first", ramp())
    shutil.copy(files[0], files[0].with_name("again.dcm"))
    (tmp_path / "a" / "second").mkdir()
    shutil.move(files[3], tmp_path / "a" / "second")
    assert (only_source(tmp_path).path, load(tmp_path).voxels.shape) == (tmp_path / "a", (6, 5, 4))
    write_dicom_series(tmp_path / "b" / "original", ramp())
    shutil.copytree(tmp_path / "b" / "original", tmp_path / "b" / "backup")
    assert [source.stack.shape for source in io.find_sources(tmp_path / "b")] == [(6, 5, 4)] * 2


@pytest.mark.parametrize(
    ("distances", "numbers", "is_missing"),
    [
        ([0, 2, 6, 8], [1, 2, 4, 5], True),
        ([0, 2, 6, 8], [1, 2, 3, 4], True),
        ([0, 4, 6, 8], [1, 3, 4, 5], True),
        ([0, 4, 6, 8], [None] * 4, True),
        ([0, 4, 8, 10], [None] * 4, True),
        ([0, 2, 4, 200], [1, 2, 3, 4], True),
        ([0, 2, 4, 8], [1, 2, 3, 4], False),
        ([0, 4.2, 5.3, 12.7], [1, 2, 3, 4], False),
    ],
)
def test_a_missing_slice_is_told_from_uneven_spacing(tmp_path, distances, numbers, is_missing):
    datasets = dicom_slices(ramp(), distances=distances)
    for dataset, number in zip(datasets, numbers, strict=True):
        dataset.InstanceNumber = number
    save_dicom(tmp_path, datasets)
    if is_missing:
        with pytest.raises(EdaError, match="slices are missing"):
            load(tmp_path)
    else:
        assert "uneven" in load(tmp_path).notes[0]


def test_rounded_positions_are_even(tmp_path):
    write_dicom_series(tmp_path, ramp((2, 2, 9)), distances=(0.625 * np.arange(9)).round(1))
    assert load(tmp_path).notes == ()


@pytest.mark.parametrize("name", ["{}.dcm", "IM{}", "IM{}.img"])
def test_a_last_slice_cut_anywhere_never_gives_a_shorter_series(tmp_path, name):
    last = write_dicom_series(tmp_path, ramp((6, 5, 3)), name=name)[-1]
    content = last.read_bytes()
    for length in range(0, len(content), 13):
        last.write_bytes(content[:length])
        sources = io.find_sources(tmp_path)
        assert last.name in sources[0].problem, length
        assert all(source.problem for source in sources), length


@pytest.mark.parametrize("end", [0, -1])
@pytest.mark.parametrize(
    ("keyword", "value"),
    [
        ("ImagePositionPatient", None),
        ("ImageOrientationPatient", [1, 0, 0, 0, 7, 0]),
        ("ImageOrientationPatient", [1, 0, 0, 0, 1, 0.01]),
        ("PixelSpacing", [0.5, 0.95]),
        ("PatientID", "P-47x1"),
        ("SeriesInstanceUID", "1.2.3"),
        ("SeriesNumber", 7),
        ("FrameOfReferenceUID", "1.2"),
        ("Modality", "CU"),
        ("RescaleIntercept", None),
    ],
)
def test_an_end_slice_with_one_wrong_tag_fails_its_series(tmp_path, keyword, value, end):
    datasets = dicom_slices(ramp())
    setattr(datasets[end], keyword, value)
    save_dicom(tmp_path, datasets)
    suitable = [source for source in io.find_sources(tmp_path) if not source.unsuitable]
    assert suitable
    assert all(source.problem for source in suitable)


@pytest.mark.parametrize(
    "other",
    [
        {"first_number": 5, "orientation": builders.SAGITTAL, "SeriesInstanceUID": "1.2.3"},
        {"first_number": 1, "distances": [8]},
    ],
)
def test_a_reference_image_or_another_series_of_one_slice_is_no_damage(tmp_path, other):
    write_dicom_series(tmp_path, ramp(), name="a{}", SeriesInstanceUID="1.2.3")
    write_dicom_series(tmp_path, ramp((6, 5, 1)), name="b{}", **other)
    assert [source.problem for source in io.find_sources(tmp_path)] == [None, None]


def test_damage_that_names_its_series_spares_the_others(tmp_path):
    damaged = write_dicom_series(tmp_path, ramp(), name="a{}")[0]
    write_dicom_series(tmp_path, ramp(), name="b{}", SeriesNumber=3)
    damaged.write_bytes(damaged.read_bytes()[:-10])
    assert [source.problem is None for source in io.find_sources(tmp_path)] == [False, True]


@pytest.mark.parametrize(("claim", "message"), [({"Rows": 9000}, "header needs"), ({"Rows": 2}, "more pixels")])
def test_a_header_must_agree_with_the_pixel_data(tmp_path, claim, message):
    write_dicom_series(tmp_path, ramp(), **claim)
    assert message in only_source(tmp_path).problem


def test_a_file_that_changes_after_discovery_is_an_error(tmp_path):
    files = write_dicom_series(tmp_path, ramp())
    source = only_source(tmp_path)
    files[0].write_bytes(files[0].read_bytes() + b"\0\0")
    with pytest.raises(EdaError, match="changed"):
        io.read_image(source)


@pytest.mark.parametrize(
    ("modality", "attributes", "reason"),
    [
        ("CT", {"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]}, "localizer"),
        ("CT", {"RescaleType": "Z_EFF"}, "not HU"),
        ("CT", {"SOPClassUID": uid.SecondaryCaptureImageStorage}, "Secondary Capture"),
        ("CT", {"ImageType": ["DERIVED", "SECONDARY", "AXIAL", "MPR"]}, None),
        ("MR", {"SeriesDescription": "AAHead_Scout"}, "localizer"),
        ("MR", {"ImageType": ["DERIVED", "PRIMARY", "DIFFUSION", "ADC"]}, "quantitative"),
        ("MR", {"ImageType": ["DERIVED", "PRIMARY", "T1 MAP"]}, "quantitative"),
        ("MR", {"ImageType": ["DERIVED", "PRIMARY", "PERFUSION", "NONE"]}, "quantitative"),
        ("MR", {"ImageType": ["ORIGINAL", "PRIMARY", "PERFUSION", "NONE"]}, None),
        ("MR", {"ImageType": ["ORIGINAL", "PRIMARY", "T1", "NONE"]}, None),
        ("MR", {"ComplexImageComponent": "PHASE"}, "phase"),
        ("MR", {"Modality": "PT"}, "modality PT"),
        *(("CT", {"RescaleType": unit}, None) for unit in ("Houndsfield Unit", "H.U.", "hu", "UNSPECIFIED", "US")),
        *(("CT", {"RescaleType": unit}, "not HU") for unit in ("mg/ml", "ED", "%", "100ug/cm3")),
        ("CT", {"SOPClassUID": uid.XRay3DCraniofacialImageStorage}, None),
        ("MR", {"RescaleType": "normalized"}, None),
        ("MR", {"RescaleType": "ms"}, "quantitative"),
        ("MR", {"ImageType": ["ORIGINAL", "PRIMARY", "PERFUSION_FFE", "PERFUSION", "FFE"]}, "quantitative"),
        ("MR", {"ImageType": ["DERIVED", "PRIMARY", "M", "ND", "UNI"]}, "quantitative"),
        ("MR", {"ImageType": ["DERIVED", "PRIMARY", "R2*MAP"]}, "quantitative"),
        ("MR", {"ImageType": ["DERIVED", "SECONDARY", "SEGMENTATION"]}, "segmentation"),
        ("MR", {"ImageType": ["DERIVED", "SECONDARY", "PROCESSED"], "SeriesDescription": "ADC (mm2/s)"}, "map"),
        ("MR", {"SeriesDescription": "t1map FA 15"}, None),
    ],
)
def test_unsuitable_images_are_named(tmp_path, modality, attributes, reason):
    write_dicom_series(tmp_path, ramp(), modality, **attributes)
    found = only_source(tmp_path).unsuitable
    assert reason in found if reason else found is None


def test_a_grey_capture_may_be_a_scan_but_a_colour_map_cannot(tmp_path):
    write_dicom_series(tmp_path / "a", ramp(), SOPClassUID=uid.SecondaryCaptureImageStorage)
    options = {"SOPClassUID": uid.MRImageStorage, "Modality": "MR", "ImageType": ["DERIVED", "PRIMARY", "FA"]}
    save_dicom(tmp_path / "b", [builders.dicom_photo(ramp((4, 4, 3), "uint8"), **options)])
    assert [io.is_guess(source.unsuitable) for source in io.find_sources(tmp_path)] == [True, False]


def test_a_scan_that_cannot_be_read_is_a_problem_and_not_a_guess(tmp_path):
    write_dicom_series(tmp_path / "a", ramp(), "MR", ImageType=["ORIGINAL", "PRIMARY", "M", "MOSAIC"])
    write_dicom_series(tmp_path / "b", ramp(), ModalityLUTSequence=[builders.item(ModalityLUTType="HU")])
    mosaic, table = io.find_sources(tmp_path)
    assert (mosaic.unsuitable, table.unsuitable) == (None, None)
    assert "mosaic" in mosaic.problem
    assert "lookup table" in table.problem


@pytest.mark.parametrize("size", [0.02, 0.018, 0.001])
def test_micro_ct_slices_are_not_taken_for_time_points(tmp_path, size):
    files = write_dicom_series(tmp_path, ramp(), distances=size * np.arange(4), PixelSpacing=[size, size])
    assert np.allclose(load(tmp_path).spacing, size)
    files[2].unlink()
    assert "slices are missing" in only_source(tmp_path).problem


@pytest.mark.parametrize(
    ("steps", "last"),
    [({"SpacingBetweenSlices": 0.3}, 30.9), ({}, 36), ({"SliceLocationVector": [5, 4, 3, 2]}, 30)],
)
def test_a_volume_in_one_classic_file_is_placed_by_its_spacing(tmp_path, steps, last):
    dataset = builders.dicom_slice(ramp()[..., 0], NumberOfFrames=4, PixelData=ramp().T.tobytes(), **steps)
    image = load(*save_dicom(tmp_path, [dataset]))
    assert np.array_equal(image.voxels, ramp()[..., :: -1 if last == 30 else 1] - 1024)
    assert image.affine[2] @ [0, 0, 3, 1] == pytest.approx(last)
    assert pydicom.dcmread(save(image, tmp_path / "out.dcm")).PixelData == dataset.PixelData


@pytest.mark.parametrize("direction", [1, -1])
def test_acquisitions_that_share_the_slice_where_they_meet_are_one_stack(tmp_path, direction):
    datasets = dicom_slices(ramp((6, 5, 9)), distances=direction * np.array([0, 2, 4, 4, 6, 8, 8, 10, 12]))
    for index, dataset in enumerate(datasets):
        dataset.AcquisitionNumber = 1 + index // 3
    save_dicom(tmp_path / "in", datasets)
    image = load(tmp_path / "in")
    assert np.array_equal(load(save(image, tmp_path / "out")).voxels, ramp((6, 5, 9))[..., ::direction] - 1024)
    with pytest.raises(EdaError, match="where they meet"):
        save(image, tmp_path / "out.nii")


@pytest.mark.parametrize(("lengths", "are_whole"), [((3, 4), True), ((4, 3), False)])
def test_ct_phases_with_one_start_are_split_if_their_numbers_show_that_none_is_cut(tmp_path, lengths, are_whole):
    for number, length in enumerate(lengths):
        options = {"first_number": 1 + number * lengths[0], "SeriesInstanceUID": "1.2.3", "AcquisitionNumber": number}
        write_dicom_series(tmp_path, ramp((6, 5, length)), name=f"{number}-{{}}", **options)
    assert [source.problem is None for source in io.find_sources(tmp_path)] == ([True] * 2 if are_whole else [False])


def test_a_report_is_named_and_does_not_spoil_its_neighbours(tmp_path):
    write_dicom_series(tmp_path, ramp())
    options = {"SOPClassUID": uid.BasicTextSRStorage, "Modality": "SR", "SeriesNumber": 9, "PixelData": None}
    write_dicom_series(tmp_path, ramp((1, 1, 1)), name="report{}", **options)
    scan, report = io.find_sources(tmp_path)
    assert (scan.problem, scan.unsuitable) == (None, None)
    with pytest.raises(UnsuitableError, match="Basic Text SR"):
        io.read_image(report)


def test_enhanced_frames_are_split_by_type_and_rescaled_one_by_one(tmp_path):
    options = {"distances": [2, 2, 0, 0], "frame_types": ["NONE", "FIELD_MAP"] * 2, "slopes": [2, 9, 0.5, 9]}
    save_dicom(tmp_path / "in", [builders.enhanced_dicom(ramp(), **options)])
    field_map, magnitude = io.find_sources(tmp_path / "in")
    assert "field map" in field_map.unsuitable
    image = io.read_image(magnitude)
    assert np.array_equal(image.voxels, ramp()[..., [2, 0]] * [0.5, 2])
    assert np.allclose(image.affine, AXIAL_AFFINE)
    assert np.array_equal(load(save(image, tmp_path / "out.dcm")).voxels, image.voxels)


@pytest.mark.parametrize("direction", [1, -1])
def test_a_mosaic_is_unpacked_along_its_own_normal_and_tiled_again(tmp_path, direction):
    stored = ramp((6, 4, 5))
    mosaic = builders.siemens_mosaic(stored, normal=(0, 0, direction))
    image = load(*save_dicom(tmp_path, [mosaic]))
    assert np.array_equal(image.voxels, stored[..., ::direction])
    assert np.allclose(image.affine[:3, 3], [10, 20, 30 if direction == 1 else 22])
    assert np.array_equal(pydicom.dcmread(save(image, tmp_path / "out.dcm")).pixel_array, mosaic.pixel_array)


def test_a_dicomdir_gives_its_series_and_misses_a_lost_file(tmp_path):
    disc = FileSet()
    for dataset in dicom_slices(ramp()) + dicom_slices(ramp(), "MR", PatientID="other", StudyInstanceUID="1.2.5"):
        disc.add(dataset)
    disc.write(tmp_path)
    sources = io.find_sources(tmp_path / "DICOMDIR")
    assert sources == io.find_sources(tmp_path)
    assert [source.modality for source in sources] == ["CT", "MR"]
    sources[0].files[-1].unlink()
    for entry in (tmp_path / "DICOMDIR", tmp_path):
        assert [source.problem is None for source in io.find_sources(entry)] == [False, True]


def test_a_folder_named_dl_does_not_break_the_import(tmp_path):
    (tmp_path / "dl").mkdir()
    assert subprocess.run([sys.executable, "-c", "import eda_cli.io.dicom"], cwd=tmp_path).returncode == 0
