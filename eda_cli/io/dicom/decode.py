"""The stored pixels of one file, in any transfer syntax."""

import math
import struct
from contextlib import nullcontext

import numpy as np
import pydicom
from pydicom import uid
from pydicom.dataset import Dataset
from pydicom.encaps import generate_frames
from pydicom.pixels import get_decoder, pixel_array

from eda_cli.errors import EdaError
from eda_cli.io.complaints import complaints_as_errors
from eda_cli.io.dicom.instance import Instance
from eda_cli.io.guards import check_room, damaged, last_line, reading

_END_OF_IMAGE = b"\xff\xd9"
_RLE_RATIO = 64


def decode(instance: Instance) -> np.ndarray:
    """(frame, row, column), before any rescale."""
    with reading(instance.path):
        instance.check_unchanged()
        return _decode(instance) if instance.plain_offset is None else _read_plain(instance, instance.plain_offset)


def _read_plain(instance: Instance, offset: int) -> np.ndarray:
    """Most files need no decoder, and this saves parsing their header again."""
    dtype = "<i2" if instance.is_signed else "<u2"
    pixels = np.fromfile(instance.path, dtype, math.prod(instance.shape), offset=offset).reshape(instance.shape)
    if (unused := 16 - instance.bits_stored) > 0:  # these bits can hold an overlay, or anything
        pixels <<= unused
        pixels >>= unused
    return pixels


def _decode(instance: Instance) -> np.ndarray:
    dataset = pydicom.dcmread(instance.path, force=True)
    syntax = dataset.file_meta.TransferSyntaxUID = instance.syntax
    _check_decoder(instance, dataset)
    if syntax.is_encapsulated:
        _check_streams(instance, dataset)
    # gdcm prints to stderr about a damaged stream, where Pillow raises.
    plugin = "pillow" if syntax in (uid.JPEG2000Lossless, uid.JPEG2000, uid.JPEGBaseline8Bit) else ""
    try:
        with complaints_as_errors(instance.path) if syntax in uid.JPEGTransferSyntaxes else nullcontext():
            pixels = pixel_array(dataset, raw=True, decoding_plugin=plugin)
    except RuntimeError as error:
        raise damaged(instance.path, f"its pixels cannot be decoded: {last_line(error)}") from error
    return pixels.reshape(instance.shape).astype(pixels.dtype.newbyteorder("="), copy=False)


def _check_decoder(instance: Instance, dataset: Dataset) -> None:
    syntax = instance.syntax
    try:
        plugins = get_decoder(syntax).available_plugins
    except NotImplementedError:
        raise EdaError(f"{instance.path} uses {syntax.name}, which eda cannot decode; export it uncompressed") from None
    needs_libjpeg = syntax == uid.JPEGExtended12Bit and dataset.BitsStored > 8 and "pylibjpeg" not in plugins
    if needs_libjpeg or (syntax.is_compressed and not plugins):
        package = "pylibjpeg-openjpeg" if syntax in uid.JPEG2000TransferSyntaxes else "pylibjpeg-libjpeg"
        raise EdaError(
            f"{instance.path} uses {syntax.name}; install pylibjpeg and {package}, or export it uncompressed"
        )


def _check_streams(instance: Instance, dataset: Dataset) -> None:
    """Decoders take memory by the header's size, and fill in for a stream that ends early."""
    frames, rows, columns = instance.shape
    if instance.syntax == uid.RLELossless:
        check_room(instance.path, frames * rows * columns, len(dataset.PixelData) * _RLE_RATIO)
        return
    is_jpeg2000 = instance.syntax in uid.JPEG2000TransferSyntaxes
    size = struct.pack(">II", columns, rows) if is_jpeg2000 else struct.pack(">HH", rows, columns)
    streams = list(generate_frames(dataset.PixelData, number_of_frames=frames))
    if len(streams) != frames or not all(size in stream[: 2**16] for stream in streams):
        raise damaged(instance.path, "its compressed pixels do not have the size that its header gives")
    if not all(_END_OF_IMAGE in stream.rstrip(b"\0")[-16:] for stream in streams):
        raise damaged(instance.path, "its compressed pixels end early")
