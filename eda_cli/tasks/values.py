"""What a scan's values say about its kind, for files whose header does not."""

import numpy as np

SAMPLE_SIZE = 200_000


def value_sample(voxels: np.ndarray) -> np.ndarray:
    """Finite values from an even lattice over the scan."""
    long_axes = max(sum(side > 16 for side in voxels.shape), 1)
    step = max(int((voxels.size / SAMPLE_SIZE) ** (1 / long_axes)), 1)
    values = voxels[tuple(slice(None, None, step if side > 16 else 1) for side in voxels.shape)].ravel("K")
    return values[np.isfinite(values)].astype(np.float32)


def describe_range(voxels: np.ndarray) -> str:
    values = voxels[np.isfinite(voxels)]
    return f"values from {values.min():g} to {values.max():g}" if values.size else "no finite values"


def looks_like_ct(values: np.ndarray) -> bool:
    """Air lies near −1000, and little of the body lies between lung and fat or above bone."""
    count = np.count_nonzero
    air = count((values > -1100) & (values < -850))
    soft = count((values > -200) & (values < 300))
    return bool(air > 0.02 * values.size and soft > 0.3 * count(values > -500))


def looks_signed(values: np.ndarray) -> bool:
    """Negative values carry much of the signal. Ringing and a few stray voxels do not count."""
    if not values.size:
        return False
    limit = np.quantile(np.abs(values), 0.99)
    clipped = values.clip(-limit, limit).astype(np.float64)
    return bool(np.square(clipped.clip(max=0)).sum() > 0.15 * np.square(clipped).sum())
