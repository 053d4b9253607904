"""Refusing scans and masks in which no bias field can be found."""

import numpy as np
from torch import Tensor

from eda_cli.errors import EdaError, UnsuitableError
from eda_cli.tasks.values import describe_range, looks_like_ct, looks_signed, value_sample

FEWEST_VOXELS = 64
FOREGROUND = 0.25  # of the typical intensity, Σx² / Σx
SMALLEST_MASK = 0.02  # of the foreground


def check_is_magnitude(voxels: np.ndarray) -> None:
    values = value_sample(voxels)
    if looks_like_ct(values):
        raise UnsuitableError(f"this looks like CT ({describe_range(voxels)}); bfc takes MRI, mar takes CT")
    if looks_signed(values):
        raise UnsuitableError(
            f"much of the signal is negative ({describe_range(voxels)}), as in a phase or z-scored image; "
            "give bfc the magnitude image"
        )
    if values.size and values.min() == values.max() and np.nanmin(voxels) == np.nanmax(voxels):
        raise EdaError(f"every voxel is {values[0]:g}, so there is no field to find; check the export of this scan")


def check_mask_is_large(volume: np.ndarray, mask: np.ndarray) -> None:
    """In a small patch, anatomy looks like a field, and that would be applied to the whole scan."""
    values = value_sample(volume).clip(min=0).astype(np.float64)
    body = volume.size * np.count_nonzero(values > FOREGROUND * np.square(values).sum() / (values.sum() or 1))
    share = np.count_nonzero(mask) * len(values) / max(int(body), 1)
    if share < SMALLEST_MASK:
        raise EdaError(
            f"the mask covers {share:.1%} of the body, and a fit needs {SMALLEST_MASK:.0%}; enlarge it, or leave it out"
        )


def check_has_signal(intensity: Tensor, masked: bool) -> None:
    count = int(intensity.count_nonzero())
    if count < FEWEST_VOXELS:
        where, what = (" inside the mask", "mask") if masked else ("", "export of this scan")
        raise EdaError(f"{count} voxels{where} are above zero, and a fit needs {FEWEST_VOXELS}; check the {what}")


def check_is_contiguous(small: Tensor) -> None:
    """On the network's grid, where a cell counts only if enough of its voxels are known."""
    if not small.any():
        raise EdaError("the signal lies in scattered voxels only, and a fit needs a region; check the mask and any NaN")
