"""Prints the seconds of one call in a process that has made it before. Usage: warm.py WHAT PATH [PRECISION]"""

import sys
import tempfile
import time
import timeit
from dataclasses import replace
from pathlib import Path

import nibabel as nib
import numpy as np
import torch
from PIL import Image

import eda_cli
from eda_cli.catalog import BUNDLED
from eda_cli.tasks import TASKS
from eda_cli.tasks.mar.detection import METAL_HU
from eda_cli.tasks.mar.nmar import Trace, nmar
from eda_cli.tasks.mar.physics.cases import metal_case
from eda_cli.training.train import train

STEPS = 12


def training_step(folder):
    recipe, times = TASKS["shadow"].recipe(), []
    recipe = replace(recipe, training=replace(recipe.training, steps=STEPS, validation_examples=1))
    with tempfile.TemporaryDirectory() as model:
        train(
            TASKS["shadow"].objective(recipe),
            folder,
            Path(model),
            start=BUNDLED / "shadow",
            report=lambda _: times.append(time.perf_counter()),
        )
    return np.median(np.diff(times))


def call_for(what, path, precision="auto"):
    if what == "shadow":
        pixels = np.array(Image.open(path))
        return lambda: eda_cli.shadow(pixels)
    scan = nib.load(path)
    voxels = np.asarray(scan.dataobj)
    if what in ("bfc", "mar"):
        return lambda: getattr(eda_cli, what)(voxels, scan.affine, settings=eda_cli.Settings(precision=precision))
    if what == "nmar":
        hu, metal = (torch.from_numpy(each.T.copy()) for each in (voxels.astype(np.float32), voxels >= METAL_HU))
        return lambda: nmar(hu, Trace(metal))
    if what == "metal-pair":
        return lambda: metal_case(np.random.default_rng(0), torch.from_numpy(voxels.T).float(), 0.75, 1, ["fan"])
    from skimage.transform import iradon, radon

    angles = np.arange(360) / 2
    return lambda: iradon(radon(voxels[..., 0] + 1000.0, angles, circle=False), angles, circle=False)


if __name__ == "__main__":
    what, path = sys.argv[1], Path(sys.argv[2])
    if what == "train":
        print(training_step(path))
    else:
        print(min(timeit.repeat(call_for(what, path, *sys.argv[3:]), number=1, repeat=3)[1:]))
