"""Standard orders and directions for a volume's axes, so that storage order cannot change a result."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from eda_cli.geometry import axis_codes, directions_of
from eda_cli.image import first_volume

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Orientation:
    order: tuple[int, ...]
    flips: tuple[int, ...]

    def view(self, voxels: np.ndarray) -> np.ndarray:
        """A fourth axis stays last."""
        return np.flip(voxels, self.flips).transpose(*self.order, *range(3, voxels.ndim))

    def inverse(self) -> "Orientation":
        return Orientation(tuple(np.argsort(self.order).tolist()), tuple(map(self.order.index, self.flips)))

    def apply(self, volume: "Tensor") -> "Tensor":
        return self._turned(volume).contiguous()

    def undo(self, volume: "Tensor") -> "Tensor":
        return self.inverse()._turned(volume)

    def _turned(self, volume: "Tensor") -> "Tensor":
        return (volume.flip(self.flips) if self.flips else volume).permute(self.order)


def standard_orientation(shape: tuple[int, ...], affine: np.ndarray) -> Orientation:
    """The shortest axis first, as in training; then from superior to right; each pointing the way that RAS does."""
    directions = directions_of(affine).T
    order = sorted(range(3), key=lambda axis: (shape[axis], *np.abs(directions[axis]).round(3)))
    return Orientation(tuple(order), tuple(axis for axis, code in enumerate(axis_codes(affine)) if code in "LPI"))


def slice_orientation(affine: np.ndarray, across: int) -> Orientation:
    """As (slice, row, column), turned the way that radiologists look at it."""
    codes, sideways = axis_codes(affine), np.abs(directions_of(affine)[0])
    column, row = sorted({0, 1, 2} - {across}, key=lambda axis: ("RLAPSI".index(codes[axis]) // 2, -sideways[axis]))
    return Orientation((across, row, column), tuple(axis for axis in (row, column) if codes[axis] in "RAS"))


def affine_from_content(voxels: np.ndarray) -> np.ndarray:
    """For an array without geometry: axes ranked by the body's spread along them, each pointing to its centre."""
    volume = np.nan_to_num(first_volume(voxels), posinf=0).clip(min=0).astype(np.float32)
    weight = np.sqrt(np.sqrt(volume, out=volume), out=volume)  # a few very bright voxels must not tip the balance
    body = weight > weight.mean(dtype=np.float64)
    centres, spreads = [], []
    for axis, length in enumerate(body.shape):
        profile = np.count_nonzero(body, axis=tuple({0, 1, 2} - {axis}))
        position = 2 * np.arange(length) - (length - 1)
        centres.append(profile @ position)
        spreads.append(profile @ position**2)
    affine = np.eye(4)
    affine[:3, :3] = np.eye(3)[np.argsort(spreads, kind="stable")] * np.where(np.less(centres, 0), -1, 1)
    return affine
