"""Clinical photos in DICOM files."""

from dataclasses import replace
from io import BytesIO

import numpy as np
import PIL.Image
import pydicom
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate

from eda_cli import io
from eda_cli.errors import EdaError
from tests.builders import dicom_photo, only_source, record, save_dicom

PIXELS = np.dstack([*np.mgrid[40:200:15j, 90:150:17j], np.full((15, 17), 30)]).astype("uint8")
CLASSES = [uid.VLPhotographicImageStorage, uid.DermoscopicPhotographyImageStorage, uid.SecondaryCaptureImageStorage]


def write(photo, path):
    io.write_photo(photo, path, record=record(), description="EDA test", overwrite=False)
    return path


@pytest.mark.parametrize("sop_class", CLASSES)
def test_a_photo_is_written_as_a_derived_instance_with_its_record(conformance_errors, tmp_path, sop_class):
    source = dicom_photo(PIXELS, SOPClassUID=sop_class, ICCProfile=b"profile!")
    (file,) = save_dicom(tmp_path / "in", [source])
    photo = io.read_photo(only_source(file))
    assert np.array_equal(photo.pixels, PIXELS)
    new = pydicom.dcmread(output := write(replace(photo, pixels=PIXELS + 9), tmp_path / "out.dcm"))
    assert np.array_equal(new.pixel_array, PIXELS + 9)
    assert (new.SOPClassUID, new.PatientID, new.ICCProfile) == (sop_class, source.PatientID, b"profile!")
    assert (new.ImageType, new.SeriesDescription) == (["DERIVED", "SECONDARY"], "EDA test")
    assert new.SourceImageSequence[0].ReferencedSOPInstanceUID == source.SOPInstanceUID != new.SOPInstanceUID
    assert io.voxels_match(io.read_photo(only_source(output)), io.find_record(only_source(output)))
    assert conformance_errors(output) <= conformance_errors(file)
    assert PIL.Image.open(write(photo, tmp_path / "out.png")).info["icc_profile"] == b"profile!"


@pytest.mark.parametrize("storage", ["jpeg", "planar", "palette"])
def test_any_colour_storage_is_read_and_written_as_rgb(tmp_path, storage):
    dataset = dicom_photo(PIXELS)
    if storage == "jpeg":
        PIL.Image.fromarray(PIXELS).save(stream := BytesIO(), "JPEG", quality=98, subsampling="4:2:2")
        dataset.PixelData, dataset.PhotometricInterpretation = encapsulate([stream.getvalue()]), "YBR_FULL_422"
        dataset.file_meta.TransferSyntaxUID = uid.JPEGBaseline8Bit
    elif storage == "planar":
        dataset.PixelData, dataset.PlanarConfiguration = PIXELS.transpose(2, 0, 1).tobytes(), 1
    else:
        dataset.set_pixel_data(np.arange(255, dtype="uint8").reshape(15, 17), "PALETTE COLOR", 8)
        for channel, table in enumerate(PIXELS.reshape(-1, 3).T.astype("<u2") * 257):
            dataset.add_new(0x00281101 + channel, "US", [255, 0, 16])
            dataset.add_new(0x00281201 + channel, "OW", table.tobytes())
    photo = io.read_photo(only_source(*save_dicom(tmp_path, [dataset])))
    assert np.abs(photo.pixels / (257 if storage == "palette" else 1) - PIXELS).max() <= 4 * (storage == "jpeg")
    new = pydicom.dcmread(write(photo, tmp_path / "out.dcm"))
    assert np.array_equal(new.pixel_array, photo.pixels)
    assert (new.PhotometricInterpretation, 0x00281201 in new) == ("RGB", False)
    assert (new.LossyImageCompression == "01") == (storage == "jpeg")


def test_each_photo_stands_alone_and_a_scanners_screen_is_none(tmp_path):
    screen = dicom_photo(PIXELS, SOPClassUID=uid.SecondaryCaptureImageStorage, Modality="CT")
    save_dicom(tmp_path, [dicom_photo(PIXELS), dicom_photo(PIXELS), screen], name="IM{}")
    sources = io.find_sources(tmp_path)
    assert [source.name for source in sources if source.is_photo] == ["IM0.dcm", "IM1.dcm"]
    assert [bool(source.unsuitable) for source in sources] == [True] * 3


def test_a_cut_photo_is_an_error(tmp_path):
    (file,) = save_dicom(tmp_path, [dicom_photo(PIXELS)])
    content = file.read_bytes()
    for length in (150, -600, -10):
        file.write_bytes(content[:length])
        with pytest.raises(EdaError, match="damaged"):
            io.read_photo(only_source(file))
