"""Reading a CT volume as acquired slices of HU."""

import numpy as np

from eda_cli.errors import UnsuitableError
from eda_cli.image import Image
from eda_cli.tasks.values import describe_range, value_sample

AIR_HU = -1000


def check_is_hu(voxels: np.ndarray) -> None:
    """Every body has fat or air below zero, and most of its tissue near water."""
    values = value_sample(voxels)
    body = values[values > -500]
    has_negatives = np.count_nonzero(values < -40) > 0.002 * values.size
    near_water = np.count_nonzero(np.abs(body) < 400) >= 0.25 * body.size
    if not (has_negatives and near_water):
        raise UnsuitableError(
            f"this is not a CT scan in HU ({describe_range(values)}; air is near -1000 and water 0); "
            "rescale it to HU, or for a PNG give --window LEVEL WIDTH"
        )


def axial_axis(image: Image) -> int:
    """The axis across the acquired slices."""
    shape = image.voxels.shape[:3]
    if image.slice_axis is not None:
        return image.slice_axis
    if 1 in shape:
        return shape.index(1)
    return int(np.abs(image.affine[2, :3] / image.spacing).argmax())
