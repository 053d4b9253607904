"""Makes one benchmark input from the project's phantoms. Usage: inputs.py NAME FOLDER"""

import sys
from pathlib import Path

import nibabel as nib
import numpy as np
from dicom_io import make_series
from PIL import Image

from eda_cli.tasks.bfc.physics import bias_case, head_scan
from eda_cli.tasks.mar.physics.cases import metal_case, pelvis_slice
from eda_cli.tasks.shadow.scenes import as_pixels, paving, shadow_case


def save(path, voxels, spacing):
    nib.save(nib.Nifti1Image(np.asarray(voxels), np.diag([*spacing, 1])), path)


def head(rng, folder, shape, millimetres, volumes=1, files=0):
    case = bias_case(rng, head_scan(rng, shape), ["smooth"])
    scan, spacing = case.degraded.round().short().numpy(), [millimetres] * 3
    for number in range(files):
        save(folder / f"{number}.nii.gz", np.roll(scan, number % 7, 0) + np.int16(number // 7), spacing)
    if not files:
        series = scan[..., None] + rng.integers(0, 20, (*shape, volumes), np.int16)
        save(folder / "input.nii.gz", series if volumes > 1 else scan, spacing)
        save(folder / "truth.nii.gz", case.truth, spacing)
        save(folder / "mask.nii.gz", case.mask.byte(), spacing)


def ct(rng, folder, slices, with_metal, dicom=False):
    case = metal_case(rng, pelvis_slice(rng, 512)[None], 0.75, 1, ["screws"])
    chosen = np.abs(np.arange(slices) - (slices - 1) / 2)[:, None, None] < with_metal / 2
    clean, streaked = (volume.round().short().numpy() for volume in (case.truth, case.degraded))
    scan = np.where(chosen, streaked, clean)
    if dicom:
        make_series(folder / "input", scan + np.int16(1024))
        return
    mask = (chosen & case.mask.numpy()).astype(np.uint8)
    for name, volume in {"input": scan, "truth": clean.repeat(slices, 0), "mask": mask}.items():
        save(folder / f"{name}.nii.gz", volume.T, (0.75, 0.75, 1))


def photo(rng, folder, shape):
    case = shadow_case(rng, paving(rng, shape))
    Image.fromarray(as_pixels(case.degraded)).save(folder / "input.jpg", quality=92)
    Image.fromarray(as_pixels(case.truth)).save(folder / "truth.jpg", quality=98)


def clean_photos(rng, folder):
    for number in range(4):
        Image.fromarray(as_pixels(paving(rng, (480, 640)))).save(folder / f"{number}.png")


INPUTS = {
    "epi": (head, (64, 64, 64), 3),
    "head": (head, (181, 217, 181), 1),
    "fine-head": (head, (362, 434, 362), 0.5),
    "series": (head, (64, 64, 64), 3, 300),
    "50-heads": (head, (181, 217, 181), 1, 1, 50),
    "500-files": (head, (64, 64, 64), 3, 1, 500),
    "ct-slice": (ct, 1, 1),
    "ct-20": (ct, 20, 20),
    "ct-1000": (ct, 1000, 100),
    "dicom-300": (ct, 300, 30, True),
    "dicom-3000": (ct, 3000, 300, True),
    "photo-0.3": (photo, (480, 640)),
    "photo-12": (photo, (3000, 4000)),
    "photo-50": (photo, (6144, 8192)),
    "clean-photos": (clean_photos,),
}

if __name__ == "__main__":
    make, *arguments = INPUTS[sys.argv[1]]
    make(np.random.default_rng(2024), Path(sys.argv[2]), *arguments)
