"""What a scan's values say about its kind, for files whose header does not."""

import numpy as np

SAMPLE_SIZE = 200_000


def value_sample(voxels: np.ndarray) -> np.ndarray:
    """Finite values from an even lattice over the scan."""
    values = lattice(voxels).ravel("K")
    return values[np.isfinite(values)].astype(np.float32)


def lattice(voxels: np.ndarray) -> np.ndarray:
    long_axes = max(sum(side > 16 for side in voxels.shape), 1)
    step = max(int((voxels.size / SAMPLE_SIZE) ** (1 / long_axes)), 1)
    return voxels[tuple(slice(None, None, step if side > 16 else 1) for side in voxels.shape)]


def describe_range(voxels: np.ndarray) -> str:
    values = voxels[np.isfinite(voxels)]
    return f"values from {values.min():g} to {values.max():g}" if values.size else "no finite values"


def looks_like_ct(values: np.ndarray) -> bool:
    """Air lies near −1000, and much of the rest near water."""
    return _share(values, -1100, -850) > 0.02 and _share(values[values > -500], -200, 300) > 0.3


def could_be_hu(values: np.ndarray) -> bool:
    """Looser than `looks_like_ct`, since a scan may be cropped inside the body, or windowed."""
    body = values[values > -500]
    if _share(body, 880, 1120) > 0.2:  # soft tissue, in a scan that has lost its rescale intercept
        return False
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


def _share(values: np.ndarray, low: float, high: float) -> float:
    return int(np.count_nonzero((values > low) & (values < high))) / max(values.size, 1)
