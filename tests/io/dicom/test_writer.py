import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pydicom
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import uid
from pydicom.pixels import apply_rescale

from eda_cli import io
from eda_cli.errors import EdaError
from tests import builders
from tests.builders import dicom_slices, item, load, only_source, ramp, save, save_dicom, write_dicom_series

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:pydicom")  # as the product does, outside pytest


def datasets_in(folder):
    return [pydicom.dcmread(file) for file in sorted(folder.iterdir())]


def test_output_is_a_new_derived_series_of_the_same_study(tmp_path):
    stale = {"IconImageSequence": [item(Rows=1)], "InstanceCreatorUID": "1.2", "PixelDataProviderURL": "x"}
    earlier = [item(Manufacturer="Anonymiser")]
    options = {"SeriesDescription": "x" * 64, "ContributingEquipmentSequence": earlier, **stale}
    write_dicom_series(tmp_path / "in", ramp(), distances=[0, 2, 5, 9], **options)
    outputs = datasets_in(save(load(tmp_path / "in"), tmp_path / "out"))
    assert len({each.SOPInstanceUID for each in outputs}) == 4
    assert only_source(tmp_path / "out").is_output
    for old, new in zip(datasets_in(tmp_path / "in"), outputs, strict=True):
        for same in ("PatientID", "StudyInstanceUID", "FrameOfReferenceUID", "ImagePositionPatient", "PixelData"):
            assert new[same] == old[same]
        assert new.file_meta.MediaStorageSOPInstanceUID == new.SOPInstanceUID != old.SOPInstanceUID
        assert new.SeriesInstanceUID != old.SeriesInstanceUID
        assert (new.ImageType, new.SeriesNumber) == (["DERIVED", "SECONDARY", "AXIAL"], 1002)
        assert new.SeriesDescription == "EDA test: " + "x" * 54
        assert new.SourceImageSequence[0].ReferencedSOPInstanceUID == old.SOPInstanceUID
        assert [each.Manufacturer for each in new.ContributingEquipmentSequence] == ["Anonymiser", "eda"]
        assert not any(keyword in new for keyword in stale)


@settings(max_examples=60)
@given(
    stored_type=st.sampled_from(["uint8", "uint16", "int16"]),
    scale=st.sampled_from([(None, None), (1, -1024), (2, -4096), (0.0010346139, 33.901196), (-1.5, 7)]),
    gain=st.sampled_from([1, 1.37, -2, 400, 1e5]),
    dtype=st.sampled_from([None, "int16", "uint16"]),
    orientation=st.sampled_from([builders.AXIAL, builders.SAGITTAL, builders.CORONAL]),
)
def test_pixels_read_back_within_half_a_stored_step(stored_type, scale, gain, dtype, orientation):
    with tempfile.TemporaryDirectory() as folder:
        source, output = Path(folder, "in"), Path(folder, "out")
        options = {"RescaleSlope": scale[0], "RescaleIntercept": scale[1], "orientation": orientation}
        write_dicom_series(source, ramp((6, 5, 2), stored_type), "MR", **options)
        image = load(source)
        voxels = image.voxels if gain == 1 else image.voxels * np.float32(gain)
        save(replace(image, voxels=voxels), output, dtype=dtype)
        for index, dataset in enumerate(datasets_in(output)):
            error = np.abs(apply_rescale(dataset.pixel_array, dataset) - voxels[..., index].T).max()
            assert error <= 0.501 * abs(dataset.get("RescaleSlope", 1))
            assert dtype in (None, dataset.pixel_array.dtype)
        back = load(output)
        assert gain != 1 or np.array_equal(back.voxels, image.voxels)
        assert np.array_equal(back.affine, image.affine)
        assert io.voxels_match(back, io.existing_record(output))


@pytest.mark.parametrize("metal", [4095, 33000])
@pytest.mark.parametrize("dtype", [None, "uint16"])
def test_values_below_an_unsigned_range_leave_metal_and_padding_exact(tmp_path, metal, dtype):
    stored = ramp(dtype="uint16")
    stored[0], stored[1] = 0, metal
    write_dicom_series(tmp_path / "in", stored, PixelPaddingValue=0)
    image = load(tmp_path / "in")
    image.voxels[2] = -1100
    back = load(save(image, tmp_path / "out", dtype=dtype))
    assert np.array_equal(back.voxels, image.voxels)
    assert back.padding == (-1024, -1024)


def test_mr_gains_a_rescale_only_when_16_bits_are_too_few(tmp_path):
    mapping = [item(RealWorldValueSlope=2.0)]
    options = {"BitsStored": 12, "HighBit": 11, "RealWorldValueMappingSequence": mapping}
    write_dicom_series(tmp_path / "in", ramp(dtype="uint16"), "MR", **options)
    image = load(tmp_path / "in")
    for gain, has_rescale in ((500, False), (600, True)):
        for dataset in datasets_in(save(replace(image, voxels=image.voxels * np.float32(gain)), tmp_path / str(gain))):
            assert ("RescaleSlope" in dataset, "RealWorldValueMappingSequence" in dataset) == (
                has_rescale,
                not has_rescale,
            )


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
@pytest.mark.parametrize(
    ("character_set", "text"),
    [("ISO_IR 100", "Jérôme"), ("ISO_IR 192", "王小东" * 7), (["", "ISO 2022 IR 87"], "山田"), ("ISO_IR 144", "Люк")],
)
def test_text_survives_in_its_character_set(tmp_path, syntax, character_set, text):
    nested = [item(CodeMeaning=text)]
    options = {"PatientName": text, "SeriesDescription": text, "ProcedureCodeSequence": nested}
    datasets = dicom_slices(ramp((6, 5, 2)), SpecificCharacterSet=character_set, **options)
    for dataset in datasets:
        dataset.file_meta.TransferSyntaxUID = syntax
        dataset.private_block(0x0019, "VENDOR", create=True).add_new(0x0C, "OB", b"1000")
    save_dicom(tmp_path / "in", datasets)
    for new in datasets_in(save(load(tmp_path / "in"), tmp_path / "out")):
        assert (new.PatientName, new.ProcedureCodeSequence[0].CodeMeaning, new[0x0019100C].value) == (
            text,
            text,
            b"1000",
        )
        assert new.SeriesDescription == f"EDA test: {text[:18]}"


@pytest.mark.parametrize("has_unknown_vr", [False, True])
def test_other_attributes_pass_through_however_they_are_encoded(tmp_path, has_unknown_vr):
    (dataset,) = dicom_slices(ramp((6, 5, 1)), ProcedureCodeSequence=[item(CodeMeaning="x")], EchoNumbers="")
    dataset["ProcedureCodeSequence"].is_undefined_length = True
    dataset.DataSetTrailingPadding = bytes(8)
    (file,) = save_dicom(tmp_path / "in", [dataset])
    if has_unknown_vr:
        file.write_bytes(file.read_bytes().replace(b"\x18\0\x86\0IS\0\0", b"\x18\0\x86\0UN" + bytes(6)))
    (new,) = datasets_in(save(load(file), tmp_path / "out"))
    changed = {element.keyword for element in pydicom.dcmread(file) if new.get(element.tag) != element}
    series = {"SeriesInstanceUID", "SeriesNumber", "SeriesDescription"}
    assert changed == {"ImageType", "SOPInstanceUID", "DataSetTrailingPadding", *series}


def test_tissue_is_never_stored_as_padding(tmp_path):
    write_dicom_series(tmp_path / "in", ramp(), "MR", PixelPaddingValue=4095)
    image = load(tmp_path / "in")
    voxels = np.resize(np.float32([4095, 4094.8, 4095.3]), (6, 5, 4))
    back = load(save(replace(image, voxels=voxels), tmp_path / "out"))
    assert np.array_equal(back.voxels == 4095, voxels == 4095)


@pytest.mark.parametrize(("flavour", "is_kept"), [("ASL", True), ("T1", False)])
def test_enhanced_output_is_research_and_keeps_what_spin_labelling_requires(tmp_path, flavour, is_kept):
    dataset = builders.enhanced_dicom(ramp(), ContentQualification="PRODUCT", ArterialSpinLabelingContrast="PULSED")
    dataset.ImageType[2] = flavour
    new = pydicom.dcmread(save(load(*save_dicom(tmp_path, [dataset])), tmp_path / "out.dcm"))
    assert (new.ContentQualification, "ArterialSpinLabelingContrast" in new) == ("RESEARCH", is_kept)


def test_nan_and_side_outputs_are_refused(tmp_path):
    write_dicom_series(tmp_path / "in", ramp())
    image = load(tmp_path / "in")
    with pytest.raises(EdaError, match="NaN"):
        save(replace(image, voxels=image.voxels * np.nan), tmp_path / "out")
    with pytest.raises(EdaError, match="no scan"):
        save(image, tmp_path / "out", role="field")
    assert [path.name for path in tmp_path.iterdir()] == ["in"]
