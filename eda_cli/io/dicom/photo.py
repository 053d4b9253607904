"""A clinical photo in a DICOM file: VL Photographic, Dermoscopic, or colour Secondary Capture."""

from dataclasses import dataclass, field

import numpy as np
from pydicom.dataset import Dataset
from pydicom.pixels import apply_color_lut

from eda_cli.errors import EdaError
from eda_cli.image import Photo
from eda_cli.io.dicom import derivation, tags
from eda_cli.io.dicom.encoder import Encoder
from eda_cli.io.dicom.instance import Instance
from eda_cli.io.dicom.reader import decode, stack_of
from eda_cli.io.guards import reading
from eda_cli.io.output import Output
from eda_cli.io.picture import PictureHeader
from eda_cli.io.records import hash_photo, output_files
from eda_cli.io.source import Source

_PALETTE = range(0x00281100, 0x00281225)
_DISPLAY = "WindowCenter WindowWidth VOILUTSequence PresentationLUTShape"
"""These hold for the stored numbers, and so only while the depth and polarity stay."""


@dataclass(frozen=True)
class DicomPhotoHeader(PictureHeader):
    """What a photo keeps from its DICOM file."""

    source: Source = field(kw_only=True)


def read(source: Source) -> Photo:
    """Grey or RGB over the whole range of 8 or 16 bits, whatever colour space the file uses."""
    instance = _instance_of(source)
    dataset = instance.read_attributes()
    pixels, bits = decode(instance)[0].reshape(*instance.shape[1:], -1), instance.bits_stored
    colours = tags.text(dataset, "PhotometricInterpretation")
    if colours == "PALETTE COLOR":
        dataset.file_meta.TransferSyntaxUID = instance.syntax
        pixels = apply_color_lut(pixels[..., 0], dataset)[..., :3]
        bits = 8 * pixels.itemsize
    if pixels.dtype.name not in ("uint8", "uint16") or pixels.shape[2] not in (1, 3):
        raise EdaError(f"{source.path} is not grey or RGB with 8 or 16 unsigned bits; export it as one of those")
    if bits < 8 * pixels.itemsize:
        pixels = np.rint(pixels * np.float32(np.iinfo(pixels.dtype).max / (2**bits - 1))).astype(pixels.dtype)
    header = DicomPhotoHeader(source.files, dataset.get("ICCProfile") or None, source=source)
    return Photo(np.ascontiguousarray(~pixels if colours == "MONOCHROME1" else pixels), header=header)


def write(photo: Photo, output: Output) -> None:
    """Stages the photo as a derived instance in a series of its own, uncompressed."""
    assert isinstance(photo.header, DicomPhotoHeader)
    instance, pixels = _instance_of(photo.header.source), photo.pixels
    if not output.is_result or pixels.shape[:2] != instance.shape[1:]:
        raise EdaError(f"cannot write {output.destination}: a mask is no photo; choose a name like .png")
    origin = derivation.Derivation.of(instance, output.description, output.seal(hash_photo(photo)))
    with reading(instance.path):
        source = instance.read_attributes()
        changes = derivation.series_attributes(source, instance, origin)
        changes.update(_pixel_attributes(pixels))
        changes.SOPInstanceUID = derivation.new_uid()
        if instance.sop_uid:
            changes.SourceImageSequence = [derivation.source_image(instance)]
        stale = derivation.STALE.split()
        if changes.BitsStored != instance.bits_stored or source.get("PhotometricInterpretation") == "MONOCHROME1":
            stale += _DISPLAY.split()
        for tag in [*map(tags.tag_of, stale), *filter(_PALETTE.__contains__, map(int, source.keys()))]:
            source.pop(tag, None)
        encoder = Encoder()
        elements = encoder.elements(derivation.blanks(source, instance)) | encoder.elements(source)
        elements |= encoder.elements(changes)
    stored = np.ascontiguousarray(pixels, pixels.dtype.newbyteorder("<"))
    content = encoder.file(elements, instance.sop_class, changes.SOPInstanceUID, stored)
    output.write_bytes(content, *output_files(output.destination, 1))


def _instance_of(source: Source) -> Instance:
    return stack_of(source).frames[0].instance


def _pixel_attributes(pixels: np.ndarray) -> Dataset:
    changes, bits = Dataset(), 8 * pixels.itemsize
    changes.SamplesPerPixel = pixels.shape[2]
    changes.PhotometricInterpretation = "RGB" if pixels.shape[2] == 3 else "MONOCHROME2"
    changes.BitsAllocated, changes.BitsStored, changes.HighBit = bits, bits, bits - 1
    if pixels.shape[2] == 3:
        changes.PlanarConfiguration = 0
    return changes
