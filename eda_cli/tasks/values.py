"""What a scan's values say about its kind, for files whose header does not."""

import numpy as np

from eda_cli.errors import FORCE, GuessError
from eda_cli.image import Image, first_volume
from eda_cli.io import stated_modality

SAMPLE_SIZE = 200_000
CT_OFFSETS = (1024, 32768)
"""What scanners and data sets add to HU, to store them without a sign."""
MOST_LABELS = 256
_WANTED = {"MR": "MRI", "CT": "a CT scan in HU"}


def check_values_suit(modality: str, image: Image) -> None:
    """Refuses values that are not those of an MR magnitude image ("MR"), or of a CT scan in HU ("CT")."""
    voxels, values = image.voxels, value_sample(image.voxels)
    if image.padding and modality == "MR":
        values = values[(values < image.padding[0]) | (values > image.padding[1])]
    stated, seen = stated_modality(image), None
    if modality == "CT" and (could_be_hu(values) or (stated == "CT" and _is_crop_of_metal(values))):
        return
    offsets = () if stated == "MR" else CT_OFFSETS  # many MR scanners scale tissue to about 1000
    if offset := next((offset for offset in offsets if looks_like_unsigned_ct(values, offset)), None):
        remedy = f"subtract {offset}, or for a PNG give --window" if modality == "CT" else "give an MR image"
        seen, finding = "CT", f"this is not {_WANTED[modality]}: it looks like CT stored as HU + {offset}"
    elif looks_like_labels(voxels, values):
        finding, remedy = "this looks like a mask or segmentation, with a few whole numbers", "give the scan"
    elif modality == "CT":
        finding = "this is not a CT scan in HU, where air is near -1000 and water 0"
        remedy = "rescale it to HU, or for a PNG give --window LEVEL WIDTH"
    elif looks_like_ct(values):
        seen, finding, remedy = "CT", "this looks like CT", "give an MR image"
    elif looks_signed(values):
        finding, remedy = "much of the signal is negative, as in a phase or z-scored image", "give the magnitude image"
    else:
        return
    raise GuessError(f"{finding} ({describe_range(voxels)}); {remedy}; {FORCE}", seen)


def value_sample(voxels: np.ndarray) -> np.ndarray:
    """Finite values from an even lattice over the scan."""
    values = lattice(voxels).ravel("K")
    return values[np.isfinite(values)].astype(np.float32)


def lattice(voxels: np.ndarray) -> np.ndarray:
    """A view of about `SAMPLE_SIZE` evenly spaced voxels. Short axes stay whole."""
    long_axes = max(sum(side > 16 for side in voxels.shape), 1)
    step = max(int((voxels.size / SAMPLE_SIZE) ** (1 / long_axes)), 1)
    return voxels[tuple(slice(None, None, step if side > 16 else 1) for side in voxels.shape)]


def describe_range(voxels: np.ndarray) -> str:
    """Of the finite values, for a message."""
    values = voxels[np.isfinite(voxels)]
    return f"values from {values.min():g} to {values.max():g}" if values.size else "no finite values"


def looks_like_ct(values: np.ndarray) -> bool:
    """Air lies near −1000, and much of the rest near water. A crop may hold metal and no air."""
    if _share(values, -1100, -850) > 0.02 and _share(values[values > -500], -200, 300) > 0.3:
        return True
    return _surrounds_metal(values, 0.03)


def looks_like_unsigned_ct(values: np.ndarray, offset: float) -> bool:
    """A narrow peak of soft tissue just above `offset`, next to nothing between it and air, and a tail of bone."""
    hu = values - np.float32(offset)
    body = hu[hu > -500]
    peak = max(_share(body, level - 30, level + 30) for level in (-120, -90, 0, 20, 40, 60))
    air, between = _share(hu, -1100, -700), _share(body, -500, -200)
    bone, cortex = _share(body, 300, 3100), _share(body, 700, 3100)
    if air < 0.005 or _share(body, -160, 120) < 0.5 or between > 0.16 or cortex > 0.2:  # the last is fat in MRI
        return False
    # The broader the peak, the more else must speak for CT: some MRI has its tissue near 1000 by chance.
    return (
        (peak > 0.6 and _share(hu, -1010, -990) > air / 2)
        or (peak > 0.28 and bone > 0.002)
        or (peak > 0.14 and _share(body, 150, 300) < peak and (cortex > 0.005 or (bone > 0.005 and between < 0.07)))
    )


def looks_like_labels(voxels: np.ndarray, values: np.ndarray) -> bool:
    """Few whole numbers, each of which fills a region. `values` is the sample of `voxels`."""
    if not values.size or values.min() < -1 or (values != np.rint(values)).any():
        return False
    levels = np.unique(values)
    if levels[0] > 1 or not 2 <= len(levels) <= MOST_LABELS:
        return False
    # Labels count from a small number, are an atlas's many codes, or divide a byte. Other flat images are phantoms.
    divide_a_byte = 240 <= levels[-1] <= 255 and np.ptp(np.diff(levels)) <= 1
    if not (levels[1] <= 16 or len(levels) > 16 or divide_a_byte):
        return False
    if len(levels) <= 8 and levels[-1] <= 16:
        return True
    volume, background = first_volume(voxels), np.median(values)
    flat, steps = [], []
    for axis in np.argsort(volume.shape, kind="stable")[1:]:  # not across the slices, which may be thick
        lines = np.moveaxis(volume, axis, 0)
        lines = lines[:, :: max(lines.shape[1] // 32, 1), :: max(lines.shape[2] // 32, 1)].astype(np.float32)
        if len(levels) > 64:  # an image that was enlarged by repeating its pixels is not flat for that
            lines = lines[np.r_[True, np.diff(lines, axis=0).any(axis=(1, 2))]]
        change = np.abs(np.diff(lines, axis=0))[(lines[1:] > 0) & (lines[:-1] > 0) & (lines[1:] != background)]
        flat.append(np.count_nonzero(change == 0) / change.size if change.size else 1)
        steps.append(change[change > 0])
    # A smooth image without noise is flat too, but passes through each value on its way.
    is_smooth = len(levels) > 16 and _share(np.concatenate(steps), 0, 2) > 0.9
    return min(flat) > 0.6 and not is_smooth


def could_be_hu(values: np.ndarray) -> bool:
    """Looser than `looks_like_ct`, since a scan may be cropped inside the body, or windowed."""
    body = values[values > -500]
    if _share(body, 880, 1120) > 0.2:  # soft tissue, in a scan that has lost its rescale intercept
        return False
    if _surrounds_metal(values, 0.005):
        return True
    if _share(values, -1100, -700) > 0.005:
        return not body.size or _share(body, -400, 400) > 0.25
    return _share(values, -700, -40) > 0.005 and _share(body, 400, np.inf) < 0.15


def looks_signed(values: np.ndarray) -> bool:
    """Negative values carry much of the signal. Ringing and a few stray voxels do not count."""
    if not (values < 0).any():
        return False
    limit = np.quantile(np.abs(values), 0.99)
    clipped = values.clip(-limit, limit).astype(np.float64)
    return bool(np.square(clipped.clip(max=0)).sum() > 0.15 * np.square(clipped).sum())


def _surrounds_metal(values: np.ndarray, dark: float) -> bool:
    """Something denser than bone, amid water, with the share `dark` of fat or streaks. Phase would go far lower."""
    if _share(values, 2000, np.inf) < 0.001 or _share(values, values.min(), -1100) > 0.1:
        return False
    rest = values[values < 1500]
    return _share(rest, -1100, -80) > dark and _share(rest[rest > -500], -300, 400) > 0.25


def _is_crop_of_metal(values: np.ndarray) -> bool:
    """For a scan that is known to be CT: metal, and a sign that no offset was added."""
    rest = values[values < 2000]
    has_no_offset = _share(rest, -1000, -20) > 0.001 or _share(rest, -100, 300) > 0.98
    return len(rest) < 0.999 * len(values) and has_no_offset


def _share(values: np.ndarray, low: float, high: float) -> float:
    return int(np.count_nonzero((values > low) & (values < high))) / max(values.size, 1)


def positive(voxels: np.ndarray) -> np.ndarray:
    """A float32 copy, with zero for what is negative or not finite."""
    return np.nan_to_num(voxels.astype(np.float32), copy=False, posinf=0).clip(min=0)
