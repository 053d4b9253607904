from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import eda_cli
from eda_cli import Settings
from eda_cli.runtime.threads import MOST_WORKERS, side_by_side, silu, using_threads, workers_for
from tests.phantoms import CT_AFFINE, biased_head, pelvis_with_screws, shadowed_paving


def mar(side, settings):
    scan, _, metal = pelvis_with_screws()
    left, top = (np.argwhere(metal)[0, :2] - side // 2).clip(0, len(scan) - side)
    window = np.s_[left : left + side, top : top + side]
    result = eda_cli.mar(scan[window].astype(np.float32), CT_AFFINE, settings=settings)
    assert result.restored_slices
    return result.voxels


RESTORE = {
    "bfc": lambda settings: eda_cli.bfc(biased_head()[0], settings=settings).voxels,
    "mar": partial(mar, 256),
    "mar-224": partial(mar, 224),
    "mar-64": partial(mar, 64),
    "shadow": lambda settings: eda_cli.shadow(shadowed_paving()[0] * np.uint16(257), settings=settings).pixels,
}


@pytest.mark.parametrize("precision", ["auto", "float32"])
@pytest.mark.parametrize("task", RESTORE)
def test_the_number_of_threads_changes_no_voxel(task, precision):
    steps = 1 if task == "shadow" else 2
    one, *others = (RESTORE[task](Settings(steps, None, "cpu", precision, threads)) for threads in range(1, 6))
    assert all(np.array_equal(one, other) for other in others)


@given(st.integers(1, 300), st.integers(1, 300), st.integers(2, 16))
def test_silu_has_the_bits_of_one_thread(rows, columns, threads):
    x = torch.randn(1, rows, columns, 24, generator=torch.Generator().manual_seed(rows)).movedim(-1, 1)
    with using_threads(1):
        expected = torch.nn.functional.silu(x)
    with using_threads(threads), torch.no_grad():
        assert torch.equal(silu(x), expected)


@given(st.integers(0, 100), st.integers(1, 256))
def test_workers_have_work_and_use_most_of_the_threads(pieces, threads):
    workers = workers_for(pieces, threads)
    assert 1 <= workers <= min(max(pieces, 1), threads, MOST_WORKERS)
    assert workers * (threads // workers) > 0.75 * threads


def test_pieces_keep_their_order_and_leave_torchs_thread_count_alone():
    with using_threads(4):
        shares = list(side_by_side(lambda piece: (piece, torch.get_num_threads()), range(8)))
        assert shares == [(piece, 1) for piece in range(8)]
        with ThreadPoolExecutor(1) as new_thread:
            assert new_thread.submit(torch.get_num_threads).result() == 4
