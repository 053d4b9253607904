"""What the positions of a stack's slices mean: an affine, an uneven spacing, or a missing slice."""

from collections.abc import Sequence

import numpy as np

SAME_PLACE = 0.02
"""In millimetres."""
_ROUNDING = 0.11
"""Some scanners round positions to a tenth of a millimetre."""


def mean_step(positions: np.ndarray) -> np.ndarray:
    return (positions[-1] - positions[0]) / (len(positions) - 1)


def is_even(positions: np.ndarray) -> bool:
    """Whether one affine holds these positions, which may be points or distances."""
    if len(positions) < 3:
        return True
    step = float(np.linalg.norm(mean_step(positions)))
    tolerance = max(0.02 * step, min(_ROUNDING, 0.2 * step))
    return bool(np.abs(positions - np.linspace(positions[0], positions[-1], len(positions))).max() <= tolerance)


def find_gap(distances: np.ndarray, numbers: Sequence[float | None]) -> int | None:
    """The index of a step in which slices are missing; None if the scanner itself chose these steps."""
    steps = np.diff(distances)
    if len(steps) < 2:
        return None
    usual = float(np.sort(steps)[(len(steps) - 1) // 2])
    multiples = steps / usual
    is_multiple = _is_whole(multiples) & (multiples > 1.5)
    is_usual = np.abs(multiples - 1) < 0.15

    jumps = np.diff(np.array(numbers, float))  # None becomes NaN, which fails both tests
    if (jumps > 0).all() or (jumps < 0).all():
        jumps = np.abs(jumps)
        # Consecutive numbers vouch for uneven steps, but not for one hole in a regular run: files get renumbered.
        is_between_usual = np.r_[False, is_usual[:-1]] & np.r_[is_usual[1:], False]
        missing = ((jumps > jumps.min()) & (steps > 1.2 * steps.min())) | (is_multiple & is_between_usual)
    else:
        missing = is_multiple | (_is_whole(steps / steps.min()).all() & (steps > 1.5 * steps.min()))
    missing |= multiples > 10
    return int(np.flatnonzero(missing)[0]) if missing.any() else None


def _is_whole(ratios: np.ndarray) -> np.ndarray:
    return np.abs(ratios - np.rint(ratios)) < 0.15


def describe_steps(distances: np.ndarray) -> str:
    steps = np.diff(distances)
    if is_even(distances):
        return "the slices do not lie on one straight line"
    return f"the slice spacing is uneven ({steps.min():.3g} to {steps.max():.3g} mm)"
