"""How the slices of a stack are stored as integers, and what they read back as."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from eda_cli.io.dicom.frames import Frame
from eda_cli.io.dicom.stack import group_by
from eda_cli.io.values import Scale, finite_range, fits, shift_int16

STORED_TYPES = ("int16", "uint16")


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
    if scale == Scale():
        return stored.astype(dtype, copy=False)
    return shift_int16(stored, scale) if dtype == np.int16 else scale.real(stored).astype(dtype)


@dataclass(frozen=True)
class Storage:
    """The plan for writing: the source's own rescale wherever the values fit, so that unchanged ones are exact."""

    dtype: np.dtype
    scales: list[Scale]
    real_type: np.dtype

    def stored(self, values: np.ndarray, index: int) -> np.ndarray:
        scale = self.scales[index]
        if values.dtype.kind in "iu" and scale.slope == 1 and scale.is_whole:
            return shift_int16(values, Scale(1, -scale.intercept)).view(self.dtype)
        return np.rint(scale.stored(values)).astype(self.dtype)

    def read_back(self, values: np.ndarray, index: int) -> np.ndarray:
        scale = self.scales[index]
        if values.dtype == self.real_type == np.int16 and scale.slope == 1:
            return values
        return to_real(self.stored(values, index), scale, self.real_type)


def plan(slices: Sequence[np.ndarray], frames: Sequence[Frame], dtype: str | None, destination: Path) -> Storage:
    ranges = np.array([finite_range(values, destination) for values in slices])
    needed = {}
    for scale, members in group_by(range(len(frames)), lambda index: frames[index].scale).items():
        padding = {value for index in members for value in frames[index].instance.padding}
        ends = [*np.rint(scale.stored(np.array([ranges[members].min(), ranges[members].max()]))), *padding]
        needed[scale] = (min(ends), max(ends))
    stored_type = np.dtype(dtype or _best_type(frames[0].instance.is_signed, list(needed.values())))
    fitted = {scale: _fitted(scale, low, high, stored_type) for scale, (low, high) in needed.items()}
    scales = [fitted[frame.scale] for frame in frames]
    stored_ranges = [np.rint(scale.stored(ends)).tolist() for scale, ends in zip(scales, ranges, strict=True)]
    return Storage(stored_type, scales, real_type(stored_type, scales, stored_ranges))


def decimal_string(value: float) -> str:
    """The shortest text for the value, or the closest that fits DICOM's 16 characters."""
    texts = (f"{value:.{digits}g}" for digits in range(15, 0, -1))
    return next(text for text in texts if len(text) <= 16)


def _best_type(is_signed: bool, ranges: list[tuple[float, float]]) -> str:
    own, other = STORED_TYPES if is_signed else STORED_TYPES[::-1]
    low, high = np.min(ranges), np.max(ranges)
    if fits(low, high, own):
        return own
    return other if fits(low, high, other) else "uint16" if low >= 0 else "int16"


def _fitted(scale: Scale, low: float, high: float, dtype: np.dtype) -> Scale:
    """A scale that holds the stored range [low, high]: moved by whole steps if that is enough, else coarser too."""
    if fits(low, high, dtype):
        return scale
    limits = np.iinfo(dtype)
    low = min(low, 0)  # zero stays a value that can be stored
    if low == 0 and scale.intercept == 0:
        factor, shift = math.ceil(high / limits.max), 0
    else:
        factor = math.ceil((high - low + 2) / (limits.max - limits.min))
        shift = (math.floor(low / factor) - limits.min) * factor
    slope, intercept = scale.slope * factor, scale.intercept + shift * scale.slope
    return Scale(float(decimal_string(slope)), float(decimal_string(intercept)))
