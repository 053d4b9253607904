"""Between stored numbers and real-world values. Nothing here wraps or clips."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np

from eda_cli.errors import EdaError, UnsuitableError

FEWEST_LEVELS = 16
"""Rounding to fewer whole numbers than this would leave no image."""
_MILLIMETRES = {"": 1, "?": 1, "pixel": 1, "px": 1, "m": 1e3, "cm": 10, "mm": 1, "um": 1e-3, "nm": 1e-6, "inch": 25.4}
_SECONDS = {"": 1, "s": 1, "ms": 1e-3, "us": 1e-6, "min": 60}
_SPELLINGS = {
    "micron": "um",
    r"micro|µ|μ|\\u00b5": "u",
    "milli": "m",
    "centi": "c",
    "nano": "n",
    "met(er|re)": "m",
    "sec(ond)?": "s",
    "minute": "min",
}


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


def in_millimetres(unit: str, path: Path) -> float:
    """The length of a unit that the file at `path` names. An unnamed one is a millimetre."""
    if (length := _MILLIMETRES.get(_symbol_of(unit))) is None:
        raise EdaError(f"{path} gives its voxel size in {unit}, which eda does not know; convert it to mm")
    return length


def in_seconds(step: float, unit: str) -> float | None:
    """The time between volumes. None for a unit of something else, or for the 1 that programs write by default."""
    symbol = _symbol_of(unit)
    return (
        float(step * _SECONDS[symbol]) if symbol in _SECONDS and 0 < step < np.inf and (symbol or step != 1) else None
    )


def _symbol_of(unit: str) -> str:
    symbol = re.sub(r"(?<=...)s$", "", unit.strip('" ').lower())
    for spelling, short in _SPELLINGS.items():
        symbol = re.sub(spelling, short, symbol)
    return symbol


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
    rounded = np.rint(values) if values.dtype.kind == "f" else values
    if high - low < FEWEST_LEVELS and not np.array_equal(rounded, values):
        raise EdaError(
            f"cannot write {destination}: {target} would round values from {values.min():.3g} to {values.max():.3g} "
            f"to {high - low + 1:g} levels; write float32 to a format such as .nii.gz"
        )
    return rounded.astype(target)


def finite_range(values: np.ndarray, destination: Path) -> tuple[float, float]:
    """The lowest and highest value. NaN and infinity are refused."""
    low, high = float(values.min()), float(values.max())
    if not np.isfinite([low, high]).all():
        raise EdaError(f"cannot write {destination}: integers cannot hold NaN or infinity; write float32 to .nii.gz")
    return low, high
