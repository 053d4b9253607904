"""Between stored numbers and real-world values. Nothing here wraps or clips."""

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np

from eda_cli.errors import EdaError, UnsuitableError


class Scale(NamedTuple):
    """real = stored * slope + intercept"""

    slope: float = 1.0
    intercept: float = 0.0

    @property
    def is_whole(self) -> bool:
        return float(self.slope).is_integer() and float(self.intercept).is_integer()

    def real(self, stored: np.ndarray | float) -> np.ndarray:
        return np.asarray(stored, np.float64) * self.slope + self.intercept

    def stored(self, real: np.ndarray | float) -> np.ndarray:
        return (np.asarray(real, np.float64) - self.intercept) / self.slope


def fits(low: float, high: float, dtype: np.dtype | str) -> bool:
    """Whether the integer type holds this range."""
    limits = np.iinfo(dtype)
    return bool(limits.min <= low and high <= limits.max)


def rescale(stored: np.ndarray, scale: Scale) -> np.ndarray:
    """Real values: in the stored type if nothing changes, in int16 where that is exact, else in float32."""
    if scale == Scale():
        return stored
    if stored.dtype.kind in "iu" and scale.is_whole:
        ends = scale.real(np.array([stored.min(), stored.max()]))
        if fits(ends.min(), ends.max(), "int16"):
            return shift_int16(stored, scale)
    real = np.empty_like(stored, dtype=np.float32)
    for index in range(stored.shape[-1]):  # by parts, so that float64 never holds the whole image
        real[..., index] = scale.real(stored[..., index])
    return real


def shift_int16(values: np.ndarray, scale: Scale) -> np.ndarray:
    """Applies a whole-numbered scale modulo 2**16, which is exact whenever the result fits 16 bits."""
    slope, intercept = np.array(scale, np.int64).astype(np.int16)
    result = values.astype(np.int16)
    if slope != 1:
        result *= slope
    result += intercept
    return result


def as_voxels(values: np.ndarray, path: Path) -> np.ndarray:
    """Three or four axes of real numbers, in the machine's byte order."""
    if values.dtype.kind not in "iuf":
        kind = "complex" if values.dtype.kind == "c" else "colour"
        raise UnsuitableError(f"{path} holds {kind} values; convert it to a magnitude image first")
    volumes = tuple(size for size in values.shape[3:] if size > 1)
    if len(volumes) > 1:
        raise UnsuitableError(f"{path} has {3 + len(volumes)} dimensions; split it into images of at most 4")
    values = values.reshape((*values.shape, 1, 1)[:3] + volumes, order="F")
    return values.astype(values.dtype.newbyteorder("="), copy=False)


def check_dtype(dtype: str | None, supported: Collection[str], destination: Path) -> None:
    """Refuses a type that the format cannot store."""
    if dtype is not None and dtype not in supported:
        raise EdaError(f"{destination} cannot store {dtype}; choose a --dtype among {', '.join(supported)}")


def cast(values: np.ndarray, dtype: np.dtype | str, destination: Path) -> np.ndarray:
    """`values` in another type, rounded to the nearest. What that type cannot hold is refused."""
    target = np.dtype(dtype)
    if target.kind == "f" or np.can_cast(values.dtype, target):
        return values.astype(target, copy=False)
    low, high = np.rint(finite_range(values, destination))
    if not fits(low, high, target):
        raise EdaError(
            f"cannot write {destination}: values from {low:g} to {high:g} do not fit {target}; "
            "choose a wider --dtype, or a format such as .nii.gz"
        )
    return (np.rint(values) if values.dtype.kind == "f" else values).astype(target)


def finite_range(values: np.ndarray, destination: Path) -> tuple[float, float]:
    """The lowest and highest value. NaN and infinity are refused."""
    low, high = float(values.min()), float(values.max())
    if not np.isfinite([low, high]).all():
        raise EdaError(f"cannot write {destination}: integers cannot hold NaN or infinity; write float32 to .nii.gz")
    return low, high
