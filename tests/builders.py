"""Synthetic NIfTI and DICOM files. Arrays are (x, y, z): column, row, slice."""

import struct
from pathlib import Path

import nibabel as nib
import numpy as np
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset

from eda_cli import io, provenance

AXIAL = (1, 0, 0, 0, 1, 0)
SAGITTAL = (0, 1, 0, 0, 0, -1)
CORONAL = (1, 0, 0, 0, 0, -1)
ORIGIN = (-10.0, -20.0, 30.0)
PIXEL_SPACING = (0.5, 0.75)
"""Between rows, then between columns."""


def ramp(shape=(6, 5, 4), dtype="int16"):
    """Every voxel differs, so that any swap or flip shows."""
    return (np.arange(np.prod(shape)).reshape(shape) + 1).astype(dtype)


def write_nifti(path, voxels, affine=None):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    nib.save(nib.Nifti1Image(voxels, np.diag([1.0, 2, 3, 1]) if affine is None else affine, dtype=voxels.dtype), path)
    return Path(path)


def item(**attributes):
    dataset = Dataset()
    dataset.update(attributes)
    return dataset


def dicom_slice(stored, modality="CT", **attributes):
    """One conformant classic image from (column, row) stored values. An attribute given as None is removed."""
    dataset = item(
        SOPClassUID=uid.CTImageStorage if modality == "CT" else uid.MRImageStorage,
        SOPInstanceUID=uid.generate_uid(),
        Modality=modality,
        PatientName="Doe^Jane",
        PatientID="P-4711",
        StudyInstanceUID="1.2.826.0.1.3680043.8.498.1",
        SeriesInstanceUID="1.2.826.0.1.3680043.8.498.2",
        FrameOfReferenceUID="1.2.826.0.1.3680043.8.498.3",
        StudyDate="20200102",
        StudyTime="030405",
        StudyID="1",
        SeriesNumber=2,
        SeriesDescription="Routine",
        InstanceNumber=1,
        AcquisitionNumber=1,
        BodyPartExamined="HEAD",
        PatientPosition="HFS",
        ImagePositionPatient=list(ORIGIN),
        ImageOrientationPatient=list(AXIAL),
        PixelSpacing=list(PIXEL_SPACING),
        SliceThickness=2,
    )
    for keyword in "PatientBirthDate PatientSex ReferringPhysicianName AccessionNumber Manufacturer".split():  # noqa: SIM905
        setattr(dataset, keyword, "")
    dataset.PositionReferenceIndicator = ""
    if modality == "CT":
        dataset.update(
            item(ImageType=["ORIGINAL", "PRIMARY", "AXIAL"], KVP=120, RescaleSlope=1, RescaleIntercept=-1024)
        )
    else:
        dataset.update(item(ImageType=["ORIGINAL", "PRIMARY", "M"], ScanningSequence="SE", SequenceVariant="NONE"))
        dataset.update(item(ScanOptions="", MRAcquisitionType="2D", RepetitionTime=500, EchoTime=10, EchoTrainLength=1))
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.set_pixel_data(np.ascontiguousarray(stored.T), "MONOCHROME2", 8 * stored.itemsize)
    for keyword, value in attributes.items():
        if value is None:
            dataset.pop(keyword, None)
        elif keyword.startswith("PixelPadding"):
            dataset.add_new(keyword, "SS" if stored.dtype.kind == "i" else "US", value)
        else:
            setattr(dataset, keyword, value)
    return dataset


def slice_positions(distances, orientation=AXIAL):
    normal = np.cross(orientation[:3], orientation[3:])
    return [(ORIGIN + distance * normal).round(6).tolist() for distance in distances]


def dicom_slices(stored, modality="CT", *, distances=None, orientation=AXIAL, first_number=1, **attributes):
    """The datasets of one series, 2 mm apart unless `distances` gives each slice's place along the normal."""
    distances = 2.0 * np.arange(stored.shape[2]) if distances is None else distances
    attributes = {"SeriesInstanceUID": uid.generate_uid(), "ImageOrientationPatient": list(orientation), **attributes}
    return [
        dicom_slice(
            stored[:, :, index],
            modality,
            **{"ImagePositionPatient": position, "InstanceNumber": first_number + index, **attributes},
        )
        for index, position in enumerate(slice_positions(distances, orientation))
    ]


def dicom_volumes(stored, **attributes):
    """The slices of each volume of a 4-D MR series, which only their instance numbers tell apart."""
    attributes = {"SeriesInstanceUID": uid.generate_uid(), **attributes}
    firsts = 1 + stored.shape[2] * np.arange(stored.shape[3])
    return [dicom_slices(stored[..., n], "MR", first_number=int(first), **attributes) for n, first in enumerate(firsts)]


def private(dataset, group, creator, elements):
    """Adds a vendor's block, from {offset: (VR, value)}."""
    block = dataset.private_block(group, creator, create=True)
    for offset, (vr, value) in elements.items():
        block.add_new(offset, vr, value)


def dicom_photo(pixels, **attributes):
    """A VL Photographic image from (row, column, channel) bytes."""
    dataset = item(SOPClassUID=uid.VLPhotographicImageStorage, Modality="XC", ImageType=["ORIGINAL", "PRIMARY"])
    dataset.update(item(PatientID="P-4711", StudyInstanceUID="1.2.3", SeriesInstanceUID="1.2.3.4", **attributes))
    dataset.set_pixel_data(pixels, "RGB", 8)
    return dataset


def save_dicom(folder, datasets, name="{:04}.dcm"):
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / name.format(number) for number in range(len(datasets))]
    for dataset, path in zip(datasets, paths, strict=True):
        dataset.save_as(path, enforce_file_format=True)
    return paths


def write_dicom_series(folder, stored, modality="CT", *, name="{:04}.dcm", **options):
    """Returns the files, in slice order. A CT's real values are `stored` - 1024 unless RescaleIntercept is given."""
    return save_dicom(folder, dicom_slices(stored, modality, **options), name)


def enhanced_dicom(stored, modality="MR", *, distances=None, frame_types=None, slopes=None, **attributes):
    """One multi-frame dataset. Without `slopes`, the frames share their rescale."""
    count = stored.shape[2]
    is_ct = modality == "CT"
    image_type = ["ORIGINAL", "PRIMARY", "VOLUME" if is_ct else "T1", "NONE"]
    dataset = dicom_slice(stored[:, :, 0], modality, ImageType=image_type, **attributes)
    dataset.SOPClassUID = uid.EnhancedCTImageStorage if is_ct else uid.EnhancedMRImageStorage
    classic = "ImagePositionPatient ImageOrientationPatient PixelSpacing SliceThickness RescaleSlope RescaleIntercept"
    for keyword in classic.split():
        dataset.pop(keyword, None)
    dataset.NumberOfFrames, dataset.PixelData = count, stored.T.tobytes()

    def rescale(slope):
        return [item(RescaleSlope=slope, RescaleIntercept=-1024 * is_ct, RescaleType="HU" if is_ct else "US")]

    shared = item(
        PlaneOrientationSequence=[item(ImageOrientationPatient=list(AXIAL))],
        PixelMeasuresSequence=[item(PixelSpacing=list(PIXEL_SPACING), SliceThickness=2)],
    )
    frames = []
    for index, position in enumerate(slice_positions(2.0 * np.arange(count) if distances is None else distances)):
        frame = item(PlanePositionSequence=[item(ImagePositionPatient=position)], FrameContentSequence=[item()])
        frame_type = [*image_type[:3], frame_types[index]] if frame_types else image_type
        setattr(frame, f"{modality}ImageFrameTypeSequence", [item(FrameType=frame_type)])
        (frame if slopes else shared).PixelValueTransformationSequence = rescale(slopes[index] if slopes else 1)
        frames.append(frame)
    dataset.SharedFunctionalGroupsSequence, dataset.PerFrameFunctionalGroupsSequence = [shared], frames
    return dataset


def siemens_mosaic(stored, normal=(0, 0, 1), **attributes):
    """One axial volume as a sheet of tiles, 2 mm apart along `normal`, with its first voxel at ORIGIN."""
    columns, rows, count = stored.shape
    across = int(np.ceil(np.sqrt(count)))
    sheet = np.zeros((across * columns, across * rows), stored.dtype)
    for index in range(count):
        x, y = index % across * columns, index // across * rows
        sheet[x : x + columns, y : y + rows] = stored[:, :, index]
    margin = (across - 1) / 2 * np.array([columns * PIXEL_SPACING[1], rows * PIXEL_SPACING[0], 0])
    dataset = dicom_slice(
        sheet,
        "MR",
        ImageType=["ORIGINAL", "PRIMARY", "M", "MOSAIC"],
        ImagePositionPatient=(ORIGIN - margin).tolist(),
        SpacingBetweenSlices=2,
        **attributes,
    )
    csa = _csa_header(NumberOfImagesInMosaic=("US", [count]), SliceNormalVector=("FD", normal))
    dataset.private_block(0x0029, "SIEMENS CSA HEADER", create=True).add_new(0x10, "OB", csa)
    return dataset


def _csa_header(**fields):
    data = b"SV10\4\3\2\1" + struct.pack("<2I", len(fields), 77)
    for name, (vr, values) in fields.items():
        data += struct.pack("<64si4s3i", name.encode(), len(values), vr.encode(), 0, len(values), 77)
        for value in values:
            data += struct.pack("<4i16s", 16, 16, 77, 16, str(value).encode())
    return data


def record(role="result"):
    return provenance.make_record(
        task="test",
        model={"name": "identity", "sha256": "0" * 64},
        settings={"steps": 1},
        device="cpu",
        precision="float32",
        input_sha256="1" * 64,
        mask_sha256=None,
        role=role,
    )


def only_source(path):
    (source,) = io.find_sources(Path(path))
    return source


def load(path, **options):
    return io.read_image(only_source(path), **options)


def save(image, destination, *, role="result", overwrite=False, dtype=None):
    io.write_image(image, destination, dtype=dtype, record=record(role), description="EDA test", overwrite=overwrite)
    return destination
