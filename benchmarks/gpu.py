"""Times bfc and mar on a GPU, array to array and warm, and compares the results with the CPU's."""

import timeit

import numpy as np
import torch

import eda_cli
from eda_cli import Settings
from eda_cli.tasks.bfc.physics import bias_case, head_scan
from eda_cli.tasks.mar.physics.cases import metal_case, pelvis_slice

GPU, CPU = Settings(device="cuda"), Settings(device="cpu", precision="float32")
SLICES = 256


def median_seconds(call, repeat):
    return np.median(timeit.repeat(call, number=1, repeat=repeat + 2)[2:])


def bfc(rng):
    case = bias_case(rng, head_scan(rng, (181, 217, 181)), ["smooth"])
    scan = case.degraded.numpy()
    seconds = median_seconds(lambda: eda_cli.bfc(scan, np.eye(4), settings=GPU), 30)
    gpu, cpu = (eda_cli.bfc(scan, np.eye(4), settings=settings).field for settings in (GPU, CPU))
    print(f"1 mm head: {1000 * seconds:.1f} ms; at most {np.abs(gpu / cpu - 1)[case.mask].max():.2%} from the CPU")


def mar(rng):
    case = metal_case(rng, pelvis_slice(rng, 512)[None], 0.75, 1, ["screws"])
    scan, affine = case.degraded.round().short().numpy().repeat(SLICES, 0).T, np.diag([0.75, 0.75, 1, 1])
    seconds = median_seconds(lambda: eda_cli.mar(scan, affine, settings=GPU), 3)
    gpu, cpu = (eda_cli.mar(scan[..., :1], affine, settings=settings).voxels for settings in (GPU, CPU))
    difference = np.abs(gpu - cpu)[cpu > -500].mean()
    print(f"512² slices, all with metal: {SLICES / seconds:.0f} a second; {difference:.2f} HU from the CPU on average")


if __name__ == "__main__":
    print(torch.cuda.get_device_name(), "with torch", torch.__version__)
    bfc(np.random.default_rng(2024))
    mar(np.random.default_rng(2024))
