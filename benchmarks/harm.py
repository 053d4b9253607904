"""The do-no-harm checks, on real images. Usage: harm.py mar|tissue|shadow FOLDER [MODEL]

mar: each scan with metal under FOLDER. tissue: slices of each metal-free scan, made as bright as metal.
shadow: each photo under FOLDER, taken to be free of shadows.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage

import eda_cli
from eda_cli import io
from eda_cli.tasks.mar.physics.implants import with_teeth
from eda_cli.tasks.scores import psnr

FAR_MM, LESION_RADIUS_MM, LESION_HU = 50, 5, 30
ZONES_MM = ((20, 30), (30, 50), (50, np.inf))  # from the metal to a lesion's centre
RUNS, APART_MM = 2, 40  # each run adds as many lesions as fit, up to MOST_LESIONS
MOST_LESIONS = 8
TISSUES = {"fat": (-150, -50), "muscle": (20, 90), "bone": (250, 2000)}


def check_scan(image, settings):
    hu = image.voxels.astype(np.float32)
    result = eda_cli.mar(hu, image.affine, settings=settings)
    slices = np.flatnonzero(result.metal.any((0, 1)))
    if not slices.size:
        return "no metal", f"{np.count_nonzero(result.voxels != hu)} voxels changed"
    distance = np.zeros_like(hu)
    for index in slices:
        distance[..., index] = ndimage.distance_transform_edt(~result.metal[..., index], image.spacing[:2])
    # Classes by the smoothed mean of both images: by the input's own noise, any denoising would look like a shift.
    smooth, far = ndimage.gaussian_filter((hu + result.voxels) / 2, (1.5, 1.5, 0)), distance > FAR_MM
    classes = {name: far & (smooth > low) & (smooth < high) for name, (low, high) in TISSUES.items()}
    shifts = [f"{name} {(result.voxels - hu)[where].mean():+.1f} HU" for name, where in classes.items() if where.any()]
    is_soft = ndimage.binary_erosion(np.abs(smooth) < 200, np.ones((round(10 / image.spacing[0]) | 1,) * 2 + (1,)))
    rng, zones = np.random.default_rng(0), []
    for near, beyond in ZONES_MM:
        sites = is_soft & (distance >= near) & (distance < beyond)
        chosen = rng.choice(slices, RUNS)
        if kept := [share for z in chosen for share in lesions_kept(rng, image, result, z, sites[..., z], settings)]:
            span = f"{min(kept):.0%} to {max(kept):.0%}"
            zones.append(f"from {near} mm {len(kept)} lesions keep {span}, {np.mean(kept):.0%} in the mean")
    return f"{slices.size} slices", *shifts, *zones


def lesions_kept(rng, image, result, index, sites, settings):
    """The share of its contrast with the ring around it that each lesion keeps."""
    radii, (x, y) = [], np.indices(sites.shape)
    while sites.any() and len(radii) < MOST_LESIONS:
        site = rng.choice(np.argwhere(sites))
        radii.append(np.hypot(x - site[0], y - site[1]) * image.spacing[0] / LESION_RADIUS_MM)
        sites = sites & (radii[-1] > APART_MM / LESION_RADIUS_MM)
    plane = image.voxels[..., index].astype(np.float32) + LESION_HU * sum(radius <= 1 for radius in radii)
    restored = eda_cli.mar(plane, image.affine, metal_mask=result.metal[..., index], settings=settings).voxels
    change = (restored - result.voxels[..., index]) / LESION_HU
    return [change[radius <= 1].mean() - change[(radius > 1.5) & (radius < 2.5)].mean() for radius in radii]


def check_bright_tissue(sources, settings):
    rng, taken = np.random.default_rng(0), {"drawn teeth": [], "their own bone, brightened": []}
    for image in map(io.read_image, sources):
        for index in rng.integers(image.voxels.shape[2], size=-(-100 // len(sources))):
            hu, peak = image.voxels[..., index].astype(np.float32), rng.uniform(3200, 4300)
            hu = np.pad(hu, [(0, max(hu.shape) - side) for side in hu.shape], constant_values=-1000)
            teeth = with_teeth(rng, torch.from_numpy(hu), image.spacing[0], peak).numpy()
            bone = np.where(hu > 300, 300 + (hu - 300) * (peak - 300) / (hu.max() - 300), hu)
            for results, bright in zip(taken.values(), (teeth, bone), strict=True):
                if bright.max() >= 3071:
                    results.append(eda_cli.mar(bright.clip(max=3071), image.affine, settings=settings).restored_slices)
    for name, results in taken.items():
        print(f"{name}: {sum(results)} of {len(results)} saturated slices taken for metal")


def check_photos(sources, settings):
    photos = (io.read_photo(source).pixels for source in sources)
    scores = np.array(
        [psnr(eda_cli.shadow(p, settings=settings).pixels / 1.0, p, np.iinfo(p.dtype).max) for p in photos]
    )
    print(f"{len(scores)} photos: {np.mean(scores > 40):.0%} above 40 dB, {np.isinf(scores).mean():.0%} exact")


if __name__ == "__main__":
    task, sources, settings = sys.argv[1], io.find_sources(Path(sys.argv[2])), eda_cli.Settings(None, *sys.argv[3:])
    if task == "shadow":
        check_photos(sources, settings)
    elif task == "tissue":
        check_bright_tissue(sources, settings)
    else:
        for source in sources:
            print(source.path.name, *check_scan(io.read_image(source), settings), sep="; ")
