"""The methods that people use today, to measure beside ours."""

import numpy as np

from eda_cli.errors import EdaError
from eda_cli.image import Image

N4_SHRINK = 4
VIEWS = 480


def n4(image: Image) -> np.ndarray:
    """SimpleITK's N4 as its manual runs it: an Otsu mask, shrunk four times, with the field at full resolution."""
    import SimpleITK as sitk

    volume = np.nan_to_num(image.voxels.astype(np.float32))
    long_axes = [axis for axis in range(3) if volume.shape[axis] > 1]
    scan = sitk.GetImageFromArray(volume.squeeze().T)
    scan.SetSpacing([image.spacing[axis] for axis in long_axes])
    factors = [int(np.clip(volume.shape[axis] // 4, 1, N4_SHRINK)) for axis in long_axes]
    corrector = sitk.N4BiasFieldCorrectionImageFilter()
    try:
        corrector.Execute(sitk.Shrink(scan, factors), sitk.Shrink(sitk.OtsuThreshold(scan, 0, 1, 200), factors))
    except RuntimeError as error:
        raise EdaError(f"N4 cannot fit this input ({str(error).strip().splitlines()[-1]}); drop --peer") from error
    return volume / np.exp(sitk.GetArrayFromImage(corrector.GetLogBiasFieldAsImage(scan))).T.reshape(volume.shape)


def linear_interpolation(slices: np.ndarray, metal: np.ndarray) -> np.ndarray:
    """Bridges the metal's trace in each slice's own reprojection (Kalender et al. 1987)."""
    import torch

    from eda_cli.simulation.tomography import parallel_beam

    result = slices.astype(np.float32)
    rows, columns = slices.shape[1:]
    scanner = parallel_beam(max(rows, columns), VIEWS)
    to_square = ((0, scanner.size - rows), (0, scanner.size - columns))
    for index in np.flatnonzero(metal.any((1, 2))):
        tissue = np.where(metal[index], 0, result[index].clip(-1024, 3071))
        planes = (np.pad(plane, to_square).astype(np.float32) for plane in (tissue + 1000, metal[index]))
        sinogram, trace = (scanner.project(torch.from_numpy(plane)).numpy() for plane in planes)
        change = scanner.reconstruct(torch.from_numpy(bridged(sinogram, trace > 0.2) - sinogram))
        result[index] = np.where(metal[index], result[index], tissue + change[:rows, :columns].numpy())
    return result


def bridged(sinogram: np.ndarray, trace: np.ndarray) -> np.ndarray:
    """(view, detector), with straight lines across the trace and one detector on each side of it."""
    clear = ~(trace | np.roll(trace, 1, 1) | np.roll(trace, -1, 1))
    clear[:, [0, -1]] = True
    detector = np.arange(sinogram.shape[1])
    views = [np.interp(detector, detector[known], view[known]) for view, known in zip(sinogram, clear, strict=True)]
    return np.array(views, dtype=sinogram.dtype)
