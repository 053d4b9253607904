from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nibabel import orientations
from scipy.spatial.transform import Rotation

from eda_cli import geometry
from tests.builders import ramp

OBLIQUE = np.eye(4)
OBLIQUE[:3, :3] = Rotation.from_euler("xz", [12, 20], degrees=True).as_matrix() * [0.9, 1.1, 4]
OBLIQUE[:3, 3] = [-90.123, 40.456, 7.891]


@given(
    st.tuples(*[st.integers(1, 4)] * 3),
    st.sampled_from(list(permutations(range(3)))),
    st.tuples(*[st.sampled_from([1, -1])] * 3),
)
def test_any_axis_order_and_flip_comes_back_despite_rounding(shape, order, flips):
    values, turn = ramp(shape), np.transpose([order, flips])
    affine = (OBLIQUE @ orientations.inv_ornt_aff(turn, shape)).round(2)
    found = geometry.onto_grid(orientations.apply_orientation(values, turn), affine, shape, OBLIQUE)
    assert np.array_equal(found, values)


@pytest.mark.parametrize("change", [np.eye(4) + np.eye(4, k=3) / 2, np.diag([1.2, 1, 1, 1]), np.diag([-1, 1, 1, 1])])
def test_a_shifted_stretched_or_mirrored_grid_is_another_grid(change):
    assert geometry.onto_grid(ramp(), OBLIQUE @ change, ramp().shape, OBLIQUE) is None


def test_a_grid_is_described_in_words():
    described = geometry.describe_grid((4, 5, 6), np.diag([-1, -2, 3.5, 1]))
    assert described == "4x5x6 voxels of 1x2x3.5 mm, LPS, origin (0.00, 0.00, 0.00)"
    assert "degrees oblique" in geometry.describe_grid((4, 5, 6), OBLIQUE)


def test_a_rotation_is_no_shear():
    assert not geometry.is_sheared(OBLIQUE)
    assert geometry.is_sheared(np.eye(4) + np.eye(4, k=1) / 3)
