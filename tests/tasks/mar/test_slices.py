from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from eda_cli.runtime.arrays import copy_values, to_tensor
from eda_cli.tasks.mar import slices as slice_batches

CPU = torch.device("cpu")
VALUES = np.arange(7 * 4 * 5).reshape(7, 4, 5)
LAYOUTS = st.permutations(range(3)), st.sets(st.integers(0, 2)), st.sampled_from(["i2", ">i2", "f4", "f8"])


def laid_out(order, flips, dtype):
    """VALUES, stored in another order."""
    stored = np.flip(VALUES, tuple(flips)).transpose(order).astype(dtype, order="C")
    return np.flip(stored.transpose(np.argsort(order)), tuple(flips))


def on_stand_in_gpu(slices, chosen, work):
    with mock.patch.object(slice_batches, "to_tensor", lambda parts, _, dtype: to_tensor(parts, CPU, dtype)):
        return list(slice_batches.in_batches(slices, np.array(chosen), torch.device("cuda"), work))


@given(*LAYOUTS, st.permutations(range(3)))
def test_values_are_copied_between_any_layouts(order, flips, dtype, target_order):
    target = laid_out(target_order, (), "f4") * 0
    copy_values(target, laid_out(order, flips, dtype))
    assert np.array_equal(target, VALUES)


@given(*LAYOUTS)
def test_a_gpu_sees_slices_the_right_way_up_in_any_layout(order, flips, dtype):
    def work(indices, batch):
        assert np.array_equal(batch[:, 0], VALUES[indices])
        return -batch

    [(indices, result)] = on_stand_in_gpu(laid_out(order, flips, dtype), [1, 2, 5], work)
    assert np.array_equal(result, -VALUES[indices])


@pytest.mark.parametrize("full", [torch.OutOfMemoryError(), RuntimeError("MPS backend out of memory")])
def test_batch_shrinks_when_the_gpu_is_full(full):
    def work(indices, batch):
        if len(indices) > 3:
            raise full
        return batch

    batches = on_stand_in_gpu(VALUES, range(7), work)
    assert [len(indices) for indices, _ in batches] == [3, 3, 1]
    assert np.array_equal(np.concatenate([result for _, result in batches]), VALUES)
