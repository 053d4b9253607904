"""Reading a stack as one image in real-world values, from any transfer syntax."""

import math
import struct
from collections.abc import Iterator, Sequence
from contextlib import nullcontext

import numpy as np
import pydicom
from pydicom import uid
from pydicom.dataset import Dataset
from pydicom.encaps import generate_frames
from pydicom.pixels import get_decoder, pixel_array

from eda_cli.errors import EdaError, UnsuitableError
from eda_cli.geometry import is_sheared
from eda_cli.image import Image
from eda_cli.io.dicom import tags
from eda_cli.io.dicom.content import DIXON
from eda_cli.io.dicom.instance import Instance, read_header
from eda_cli.io.dicom.stack import Stack
from eda_cli.io.dicom.volumes import describe
from eda_cli.io.guards import check_room, check_size, complaints_as_errors, damaged, last_line, reading
from eda_cli.io.records import parse_record
from eda_cli.io.source import Header, Source
from eda_cli.io.values import Scale, fits, shift_int16
from eda_cli.provenance import Record

_END_OF_IMAGE = b"\xff\xd9"
_RLE_RATIO = 64


def shape(source: Source) -> tuple[int, ...]:
    """The size of each axis, from the header alone."""
    return stack_of(source).shape


def embedded_record(source: Source) -> Record | None:
    """The record inside the file, where eda put one."""
    element = read_header(source.files[0]).get(tags.RECORD_TAG)
    return None if element is None else parse_record(element.value)


def read(source: Source) -> Image:
    """The scan in real-world values."""
    stack = stack_of(source)
    check_size(source.path, stack.shape)
    stored = _stored_slices(stack, source)
    scales = [frame.scale for frame in stack.frames]
    ranges = np.transpose([stored.min(axis=(1, 2)), stored.max(axis=(1, 2))])
    dtype = real_type(stored.dtype, scales, ranges.tolist())
    padding = _padding(stack, stored)
    real = stored.view(dtype) if dtype.itemsize == stored.itemsize else np.empty(stored.shape, dtype)
    for index, scale in enumerate(scales):
        real[index] = to_real(stored[index], scale, dtype)
    voxels = real.reshape(stack.shape[::-1]).T

    header = Header(source, voxels.shape, stack.affine, seconds_per_volume=_seconds_per_volume(stack))
    return Image(
        voxels,
        stack.affine.copy(),
        slice_axis=2,
        padding=padding,
        notes=_notes(stack),
        header=header,
        volumes=describe(stack.by_volume),
    )


def stack_of(source: Source) -> Stack:
    """The source's stack, which must be sound."""
    stack = source.stack
    if not isinstance(stack, Stack):
        raise UnsuitableError(f"{source.path} is {source.unsuitable}; give a CT or MR series")
    if stack.problem:
        raise EdaError(stack.problem)
    return stack


def skim(source: Source) -> tuple[np.dtype, tuple[str, ...]]:
    """The type and the notes that `read` would give. It decodes every file, but holds one at a time."""
    stack = stack_of(source)
    ranges, types = [(0.0, 0.0)] * len(stack.frames), set()
    with reading(source.path):
        for index, pixels in _decoded_slices(stack, source):
            ranges[index] = pixels.min(), pixels.max()
            types.add(pixels.dtype)
    return real_type(np.result_type(*types), [frame.scale for frame in stack.frames], ranges), _notes(stack)


def _decoded_slices(stack: Stack, source: Source) -> Iterator[tuple[int, np.ndarray]]:
    for instance, indices in stack.by_instance.items():
        if not instance.is_grey:
            raise UnsuitableError(f"{source.path} is a colour image; give a CT or MR series")
        pixels = decode(instance)
        yield from ((index, pixels[stack.frames[index].region]) for index in indices)


def _stored_slices(stack: Stack, source: Source) -> np.ndarray:
    stored = None
    for index, pixels in _decoded_slices(stack, source):
        if stored is None:  # only now, when a decoder has confirmed the size that the header claims
            stored = np.empty((len(stack.frames), *stack.frames[0].size), pixels.dtype)
        stored = stored.astype(np.promote_types(stored.dtype, pixels.dtype), copy=False)
        stored[index] = pixels
    assert stored is not None
    return stored


def _padding(stack: Stack, stored: np.ndarray) -> tuple[float, float] | None:
    marks = {(frame.scale, value) for frame in stack.frames for value in frame.instance.padding}
    values = [float(np.float32(scale.real(value))) for scale, value in marks]
    if not values:
        return None
    low, high = min(values), max(values)
    if len({scale for scale, _ in marks}) > 1:  # one slice's padding value can then be another's tissue
        for frame, pixels in zip(stack.frames, stored, strict=True):
            own = frame.instance.padding or (np.inf,)
            image = frame.scale.real(pixels[(pixels < min(own)) | (pixels > max(own))])
            if ((low <= image) & (image <= high)).any():
                return None
    return low, high


def _seconds_per_volume(stack: Stack) -> float | None:
    """The repetition time, if the volumes follow each other without a gap."""
    contents = [volume[0].content for volume in stack.by_volume]
    echoes = {(content.echo_time, content.echo_number) for content in contents}
    repetition = stack.frames[0].repetition_ms
    is_one_run = len(echoes) == 1 and contents[0].kind not in DIXON.values() and not stack.doubt
    return repetition / 1000 if repetition and is_one_run else None


def _notes(stack: Stack) -> tuple[str, ...]:
    notes = (*stack.notes, stack.doubt) if stack.doubt else stack.notes
    if stack.no_affine:
        return (*notes, f"{stack.no_affine}; only DICOM output can keep that")
    return (*notes, "the gantry is tilted, so the grid is sheared") if is_sheared(stack.affine) else notes


def real_type(stored_type: np.dtype, scales: Sequence[Scale], ranges: Sequence[Sequence[float]]) -> np.dtype:
    """One type for the real values of all slices, given the lowest and highest stored value of each."""
    if set(scales) == {Scale()}:
        return stored_type
    if not all(scale.is_whole for scale in set(scales)):
        return np.dtype(np.float32)
    slopes, intercepts = np.transpose(scales)
    ends = np.transpose(ranges) * slopes + intercepts
    return np.dtype(np.int16 if fits(ends.min(), ends.max(), "int16") else np.float32)


def to_real(stored: np.ndarray, scale: Scale, dtype: np.dtype) -> np.ndarray:
    """Stored values as real ones of type `dtype`."""
    if scale == Scale():
        return stored.astype(dtype, copy=False)
    return shift_int16(stored, scale) if dtype == np.int16 else scale.real(stored).astype(dtype)


def decode(instance: Instance) -> np.ndarray:
    """(frame, row, column), before any rescale; for colour, a last axis of RGB or a palette's index."""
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
            pixels = pixel_array(dataset, raw=instance.is_grey, decoding_plugin=plugin)
    except RuntimeError as error:
        raise damaged(instance.path, f"its pixels cannot be decoded: {last_line(error)}") from error
    return pixels.reshape(instance.shape + (() if instance.is_grey else (-1,))).astype(
        pixels.dtype.newbyteorder("="), copy=False
    )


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
