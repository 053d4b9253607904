"""Seeded degraded images that several test files share. Treat them as read-only."""

from functools import cache

import nibabel as nib
import numpy as np

from eda_cli.geometry import LPS_TO_RAS
from eda_cli.tasks.bfc.physics import bias_case, head_scan
from eda_cli.tasks.mar.physics.cases import metal_case, pelvis_slice
from eda_cli.tasks.shadow.physics import DAYLIGHT, shade
from eda_cli.tasks.shadow.scenes import as_pixels, paving, tree_shadow

CT_AFFINE = LPS_TO_RAS @ np.diag([1.5, 1.5, 25, 1])


@cache
def biased_head(seed=0):
    """The input, the true field, and the body."""
    rng = np.random.default_rng(seed)
    case = bias_case(rng, head_scan(rng, (52, 60, 56)), ["array"])
    return case.degraded.numpy(), case.field.numpy(), case.mask.numpy()


@cache
def pelvis_with_screws():
    """The input, the truth and the metal, as (x, y, z). Only the middle slice has metal."""
    rng = np.random.default_rng(1)
    clean = pelvis_slice(rng, 256).round()[None]
    case = metal_case(rng, clean, 1.5, 25, ["screws"])
    volumes = [(clean, case.degraded.round(), np.int16), (clean, clean, np.int16), (case.mask & False, case.mask, bool)]
    return tuple(np.concatenate([plain, middle, plain]).T.astype(dtype) for plain, middle, dtype in volumes)


def pelvis_with_dense_bone():
    """No metal, but bone that saturates the scale."""
    truth = pelvis_with_screws()[1]
    return np.where(truth > 300, 300 + 8.0 * (truth - 300), truth).clip(max=3071)


@cache
def shadowed_paving(shape=(300, 400)):
    """The input, the truth and the shadow."""
    rng = np.random.default_rng(3)
    lit, matte = paving(rng, shape), tree_shadow(rng, shape)
    return as_pixels(shade(lit, matte, DAYLIGHT)), as_pixels(lit), matte.numpy() > 0.5


def save(path, voxels, affine=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    voxels = voxels.astype(np.uint8) if voxels.dtype == bool else voxels
    nib.save(nib.Nifti1Image(voxels, np.diag([3.0, 3, 3, 1]) if affine is None else affine), path)
    return path


def load(path):
    return np.asarray(nib.load(path).dataobj)
