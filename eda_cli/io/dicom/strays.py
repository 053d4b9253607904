"""End slices that a damaged tag has parted from their stack, which would leave no gap to notice."""

from collections.abc import Iterator

import numpy as np

from eda_cli.io.dicom.frames import Frame
from eda_cli.io.dicom.scan import Casualty
from eda_cli.io.dicom.stack import Stack, group_by
from eda_cli.io.guards import damaged

_TOLERANCE = 0.1
"""In steps between slices."""


def strays_among(stacks: list[Stack]) -> Iterator[Casualty]:
    """Each stray twice: against the series that it continues, and against the one that it claims."""
    alone = group_by((stack.frames[0] for stack in stacks if len(stack.frames) == 1), _place)
    for stack in stacks:
        if len(stack.frames) < 2 or stack.volumes > 1 or stack.problem:
            continue
        for end, inner in (stack.frames[:2], stack.frames[:-3:-1]):
            for frame in alone.get(_place(end), ()):
                if _continues(frame, end, inner):
                    path = frame.instance.path
                    error = damaged(path, "it is the next slice of a stack, but its tags differ from the others'")
                    yield from (Casualty(path, str(error), each.instance.series) for each in (end, frame))


def _place(frame: Frame) -> tuple[object, ...]:
    return frame.instance.path.parent, frame.size


def _continues(frame: Frame, end: Frame, inner: Frame) -> bool:
    if frame.number is None or end.number is None or inner.number is None:
        return False
    if frame.number - end.number != end.number - inner.number:
        return False
    if len(frame.position) != 3:
        return frame.instance.series == end.instance.series and not frame.unsuitable
    step = np.subtract(end.position, inner.position)
    return bool(np.linalg.norm(np.subtract(frame.position, end.position) - step) <= _TOLERANCE * np.linalg.norm(step))
