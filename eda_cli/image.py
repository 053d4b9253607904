"""Images in memory: values, geometry, and what the source file needs to be written back."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, Protocol

import numpy as np

from eda_cli.errors import EdaError

MASK_CUTOFF = 0.5
"""In a mask, every label above zero counts, and a probability above one half."""
ASPECT_TOLERANCE = 1.05


class FileHeader(Protocol):
    """What a file format needs to write an image back."""

    @property
    def files(self) -> tuple[Path, ...]:
        """What the image was read from."""


VolumeKind = Literal["water", "fat", "in-phase", "opposed-phase", "m0", "control", "label", "deltam", "cbf"]
"""A Dixon image, or a part of an arterial spin labelling series."""


@dataclass(frozen=True)
class Volume:
    """What a file says of one volume of an image. None wherever it is silent."""

    b_value: float | None = None
    """In s/mm²."""
    echo_time: float | None = None
    """In milliseconds, like `inversion_time`."""
    inversion_time: float | None = None
    flip_angle: float | None = None
    """In degrees."""
    time_point: int | None = None
    """The scanner's number for the temporal position."""
    seconds: float | None = None
    """From the start of the image's earliest volume to the start of this one."""
    kind: VolumeKind | None = None
    has_contrast: bool | None = None
    """Whether a contrast agent was given. Scanners often state it for a whole series, early volumes included."""


@dataclass(frozen=True)
class Image:
    """A scan in real-world values (HU for CT)."""

    voxels: np.ndarray
    """(x, y, z) or (x, y, z, volume), in any memory order. A single slice has z = 1."""
    affine: np.ndarray = field(default_factory=lambda: np.eye(4))
    """Voxel index to RAS+ millimetres."""
    slice_axis: int | None = None
    """The axis along which slices were acquired, where the file says so."""
    padding: tuple[float, float] | None = None
    """The range of values that marks voxels outside the field of view, where the file says so."""
    notes: tuple[str, ...] = ()
    """What the reader noticed and the user should hear."""
    header: FileHeader | None = None
    """The format's own metadata. Only `eda_cli.io` looks inside."""
    volumes: tuple[Volume, ...] = ()
    """One for each volume, that of a 3-D image included; empty if the format does not describe them."""

    def without_padding(self) -> tuple["Image", np.ndarray | None]:
        """The image with zero in place of its padding, and where that is."""
        if self.padding is None:
            return self, None
        is_padding = (self.padding[0] <= self.voxels) & (self.voxels <= self.padding[1])
        return replace(self, voxels=np.where(is_padding, 0, self.voxels), padding=None), is_padding

    @property
    def spacing(self) -> tuple[float, float, float]:
        x, y, z = np.linalg.norm(self.affine[:3, :3], axis=0)
        return float(x), float(y), float(z)

    @property
    def has_geometry(self) -> bool:
        """Whether its affine says anything. That of a bare array is the identity."""
        return not np.array_equal(self.affine, np.eye(4))


@dataclass(frozen=True)
class Photo:
    """A photograph, turned the way that viewers display it."""

    pixels: np.ndarray
    """(row, column, channel): grey or RGB; uint8 or uint16."""
    alpha: np.ndarray | None = None
    notes: tuple[str, ...] = ()
    header: FileHeader | None = None


def first_volume(voxels: np.ndarray) -> np.ndarray:
    """A 3-D view of a volume or a series."""
    return volume_at(voxels, 0)


def volume_at(voxels: np.ndarray, index: int) -> np.ndarray:
    """A 3-D view of one volume of a series. A 3-D image is its own."""
    return voxels if voxels.ndim == 3 else voxels[..., index]


def check_mask_aspect(mask: np.ndarray, pixels: np.ndarray) -> None:
    """A mask may be scaled, or squeezed into a square as segmentation models do, but not turned or cropped."""
    (rows, columns), (photo_rows, photo_columns) = mask.shape, pixels.shape[:2]
    expected = rows * photo_columns / photo_rows
    if rows != columns and abs(columns - expected) > max((ASPECT_TOLERANCE - 1) * expected, 1.5):
        raise EdaError(
            f"the mask is {columns}x{rows} and the photo displays as {photo_columns}x{photo_rows}, "
            "so they show different things; draw the mask on the whole photo, the way up that it displays"
        )
