"""One standard order and direction for a volume's axes, so that storage order cannot change a result."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

TIE = 1e-5


@dataclass(frozen=True)
class Orientation:
    order: tuple[int, ...]
    flips: tuple[int, ...]

    def apply(self, volume: Tensor) -> Tensor:
        return volume.flip(self.flips).permute(self.order).contiguous()

    def undo(self, volume: Tensor) -> Tensor:
        return volume.permute(*np.argsort(self.order).tolist()).flip(self.flips)


def standard_orientation(intensity: Tensor, affine: np.ndarray) -> Orientation:
    """Shortest axis first, each pointing to its brighter half.

    The voxels decide, so that a bare array and its file agree. The affine only settles ties in symmetric images.
    """
    weight = intensity.sqrt().sqrt_()  # a few very bright voxels must not tip the balance
    plane = weight.sum(2)
    profiles = [plane.sum(1), plane.sum(0), weight.sum(0).sum(0)]
    keys, flips = [], []
    for axis, profile in enumerate(profiles):
        position = torch.arange(len(profile), dtype=torch.float64) / len(profile)
        position -= position.mean()
        share = profile.cpu().double() / profile.sum().item()
        world_axis = int(np.abs(affine[:3, axis]).argmax())
        if float(share @ position) + TIE * np.sign(affine[world_axis, axis]) < 0:
            flips.append(axis)
        keys.append((len(profile), float(share @ position**2) + TIE * world_axis))
    return Orientation(tuple(sorted(range(3), key=keys.__getitem__)), tuple(flips))
