"""Reading a stack as one image in real-world values."""

from typing import Any

import numpy as np

from eda_cli.errors import EdaError, UnsuitableError
from eda_cli.geometry import is_sheared
from eda_cli.image import Image
from eda_cli.io.dicom import tags
from eda_cli.io.dicom.decode import decode
from eda_cli.io.dicom.instance import read_header
from eda_cli.io.dicom.stack import Stack
from eda_cli.io.dicom.storage import real_type, to_real
from eda_cli.io.guards import check_size
from eda_cli.io.sidecar import parse_record
from eda_cli.io.source import Header, Source


def shape(source: Source) -> tuple[int, ...]:
    return _stack_of(source).shape


def embedded_record(source: Source) -> dict[str, Any] | None:
    element = read_header(source.files[0]).get(tags.RECORD_TAG)
    return None if element is None else parse_record(element.value)


def read(source: Source) -> Image:
    stack = _stack_of(source)
    check_size(source.path, stack.shape)
    stored = _stored_slices(stack, source)
    scales = [frame.scale for frame in stack.frames]
    ranges = np.transpose([stored.min(axis=(1, 2)), stored.max(axis=(1, 2))])
    dtype = real_type(stored.dtype, scales, ranges.tolist())
    real = stored.view(dtype) if dtype.itemsize == stored.itemsize else np.empty(stored.shape, dtype)
    for index, scale in enumerate(scales):
        real[index] = to_real(stored[index], scale, dtype)
    voxels = real.reshape(stack.shape[::-1]).T

    first, last = stack.frames[0], stack.frames[-1]
    seconds = first.repetition_ms / 1000 if first.repetition_ms and first.echo == last.echo else None
    header = Header(source, voxels.shape, stack.affine, seconds_per_volume=seconds)
    return Image(voxels, stack.affine.copy(), slice_axis=2, padding=_padding(stack), notes=_notes(stack), header=header)


def _stack_of(source: Source) -> Stack:
    stack: Stack | None = source.stack
    if stack is None:
        raise UnsuitableError(f"{source.path} is {source.unsuitable}; give a CT or MR series")
    if stack.problem:
        raise EdaError(stack.problem)
    return stack


def _stored_slices(stack: Stack, source: Source) -> np.ndarray:
    stored = None
    for instance, indices in stack.by_instance.items():
        if not instance.is_grey or (instance.shape[0] > 1 and not stack.frames[0].has_geometry):
            raise UnsuitableError(f"{source.path} is {source.unsuitable}; give a CT or MR series")
        pixels = decode(instance)
        if stored is None:  # only now, when a decoder has confirmed the size that the header claims
            stored = np.empty((len(stack.frames), *stack.frames[0].size), pixels.dtype)
        stored = stored.astype(np.promote_types(stored.dtype, pixels.dtype), copy=False)
        for index in indices:
            stored[index] = pixels[stack.frames[index].region]
    assert stored is not None
    return stored


def _padding(stack: Stack) -> tuple[float, float] | None:
    marks = {(frame.scale, value) for frame in stack.frames for value in frame.instance.padding}
    values = [float(np.float32(scale.real(value))) for scale, value in marks]
    return (min(values), max(values)) if values else None


def _notes(stack: Stack) -> tuple[str, ...]:
    if stack.no_affine:
        return (f"{stack.no_affine}; only DICOM output can keep that",)
    return ("the gantry is tilted, so the grid is sheared",) if is_sheared(stack.affine) else ()
