"""What only a real GPU can show."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import eda_cli
from eda_cli import EdaError, Settings
from tests.phantoms import CT_AFFINE, biased_head, pelvis_with_screws, shadowed_paving

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
CPU, GPU = Settings(device="cpu", precision="float32"), Settings(device="cuda")
PRECISIONS = pytest.mark.parametrize(
    "gpu", [GPU, Settings(device="cuda", precision="float32")], ids=["auto", "float32"]
)


@pytest.fixture
def limit_memory():
    def limit(megabytes):
        torch.cuda.empty_cache()
        allowed = torch.cuda.memory_reserved() + megabytes * 2**20
        torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])

    yield limit
    torch.cuda.set_per_process_memory_fraction(1.0)


@PRECISIONS
def test_bfc_agrees_with_the_cpu(gpu):
    scan, _, body = biased_head()
    expected, found = (eda_cli.bfc(scan, settings=settings) for settings in (CPU, gpu))
    assert np.abs(found.field / expected.field - 1)[body].max() < 0.01
    assert np.allclose(found.voxels * found.field, scan, rtol=1e-5)


@PRECISIONS
def test_mar_agrees_with_the_cpu(gpu):
    scan, truth, metal = pelvis_with_screws()
    expected, found = (eda_cli.mar(scan, CT_AFFINE, metal_mask=metal, settings=settings) for settings in (CPU, gpu))
    assert np.abs(found.voxels - expected.voxels)[..., 1][truth[..., 1] > -500].mean() < 2
    expected, found = (eda_cli.mar(scan, CT_AFFINE, settings=settings).metal for settings in (CPU, gpu))
    assert np.count_nonzero(found != expected) < 0.03 * expected.sum()


@PRECISIONS
def test_shadow_agrees_with_the_cpu(gpu):
    expected, found = (eda_cli.shadow(shadowed_paving()[0], settings=settings).pixels / 1 for settings in (CPU, gpu))
    assert np.sqrt(np.mean((found - expected) ** 2)) < 1


def test_threads_that_share_a_gpu_get_their_own_results_on_every_run():
    scans = [biased_head(seed)[0] for seed in range(4)]
    alone = [eda_cli.bfc(scan, settings=GPU).voxels for scan in scans]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda scan: eda_cli.bfc(scan, settings=GPU).voxels, 3 * scans))
    assert np.array_equal(together, 3 * alone)


def test_mar_shrinks_its_batch_to_the_memory_that_is_left(limit_memory):
    scan, _, metal = (volume[..., 1:2].repeat(128, 2) for volume in pelvis_with_screws())
    roomy = eda_cli.mar(scan, CT_AFFINE, metal_mask=metal, settings=GPU).voxels
    limit_memory(200)
    failures = torch.cuda.memory_stats()["num_ooms"]
    cramped = eda_cli.mar(scan, CT_AFFINE, metal_mask=metal, settings=GPU).voxels
    assert torch.cuda.memory_stats()["num_ooms"] > failures
    assert np.abs(cramped - roomy).mean() < 1


def test_a_scan_that_does_not_fit_is_a_clear_error(limit_memory):
    scan = biased_head()[0]
    before = eda_cli.bfc(scan, settings=GPU).voxels
    limit_memory(0)
    with pytest.raises(EdaError, match="ran out of memory; free some, or pass --device cpu"):
        eda_cli.bfc(scan.repeat(8, 0).repeat(8, 1).repeat(8, 2), settings=GPU)
    limit_memory(2000)
    assert np.array_equal(eda_cli.bfc(scan, settings=GPU).voxels, before)
