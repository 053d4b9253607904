"""Linear interpolation or NMAR through scikit-image. Usage: sinogram_mar.py li|nmar INPUT MASK OUTPUT

Prints the seconds that the slices took, without reading and writing.
"""

import sys
import time

import nibabel as nib
import numpy as np
from scipy import ndimage
from skimage.transform import iradon, radon

ANGLES = np.arange(360) / 2


def project(image):
    return radon(image, ANGLES, circle=False, preserve_range=True).T


def bridged(sinogram, trace):
    clear, detector = ~ndimage.binary_dilation(trace, np.ones((1, 3))), np.arange(sinogram.shape[1])
    clear[:, [0, -1]] = True
    return np.array([np.interp(detector, detector[ok], view[ok]) for view, ok in zip(sinogram, clear, strict=True)])


def restore(hu, metal, method):
    water = np.where(metal, 0, hu.clip(-1000, 3071)) + 1000.0
    sinogram, trace = project(water), project(metal.astype(float)) > 0.05

    def corrected(inpainted):
        return water + iradon((inpainted - sinogram).T, ANGLES, circle=False, output_size=len(hu))

    result = corrected(bridged(sinogram, trace))
    if method == "nmar":  # Meyer et al. 2010: interpolate relative to a prior of air, water and bone
        smooth = ndimage.gaussian_filter(result, 1)
        prior = project(np.select([smooth < 500, smooth < 1300], [0, 1000], smooth)) + 1000
        result = corrected(bridged((sinogram + 1000) / prior, trace) * prior - 1000)
    return np.where(metal, hu, result - 1000)


method, scan, mask = sys.argv[1], nib.load(sys.argv[2]), nib.load(sys.argv[3]).get_fdata() > 0
voxels, start = scan.get_fdata(), time.perf_counter()
for index in np.flatnonzero(mask.any((0, 1))):
    voxels[..., index] = restore(voxels[..., index], mask[..., index], method)
print(time.perf_counter() - start)
nib.save(nib.Nifti1Image(voxels.astype(np.float32), scan.affine), sys.argv[4])
