"""The rays through metal, and NMAR (Meyer et al. 2010), which throws them away. Planes are (slice, 1, row, column).

A slice is reprojected with parallel rays, whatever the scanner used: a line through the metal is one in any geometry.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from eda_cli.runtime.threads import using_threads
from eda_cli.tasks.mar.physics.tomography import ParallelBeam, parallel_beam
from eda_cli.tasks.mar.planes import blur, grown
from eda_cli.tasks.mar.slices import AIR_HU, SATURATED_HU

VIEWS_PER_PIXEL, MOST_VIEWS = 1.5, 720  # fewer alias into fine streaks
SIDE_STEP = 32  # slices of similar sizes share a projector
GRAZING = 0.2  # the least path through metal, in pixels, that is more than the projector's ringing
LUNG_HU, BONE_HU = -500, 300


def projected(planes: Tensor) -> Tensor:
    """The sums along all rays, in pixels, as (slice, 1, view, detector)."""
    beam = _beam_for(planes)
    return beam.project(F.pad(planes, (0, beam.size - planes.shape[-1], 0, beam.size - planes.shape[-2])))


def _beam_for(planes: Tensor) -> ParallelBeam:
    size = SIDE_STEP * math.ceil(max(planes.shape[-2:]) / SIDE_STEP)
    return parallel_beam(size, min(round(VIEWS_PER_PIXEL * size), MOST_VIEWS), planes.device)


class Trace:
    """The rays that cross `metal`, a share of each pixel, and `margin` detectors on each side of them."""

    @using_threads(1)
    def __init__(self, metal: Tensor, margin: int = 1) -> None:
        self.metal, self.shape = metal > 0, metal.shape[-2:]
        self.beam = _beam_for(metal)
        self.rays = grown(projected(metal.float()) > GRAZING, margin, axes=(-1,))
        detectors = torch.arange(self.beam.length, device=metal.device)
        self.left = torch.where(self.rays, 0, detectors).cummax(-1).values  # each view ends in clear rays
        self.right = torch.where(self.rays, detectors[-1], detectors).flip(-1).cummin(-1).values.flip(-1)
        self.across = (detectors - self.left) / (self.right - self.left).clamp(min=1)

    def reconstruct(self, sinogram: Tensor, softness: float = 0) -> Tensor:
        """The inverse of `projected`."""
        return self.beam.reconstruct(sinogram, softness)[..., : self.shape[0], : self.shape[1]]

    def bridged(self, sinogram: Tensor) -> Tensor:
        """With straight lines across the trace."""
        left, right = (sinogram.gather(-1, ends.expand_as(sinogram)) for ends in (self.left, self.right))
        return left.lerp(right, self.across)

    def through_metal(self, planes: Tensor, softness: float = 0) -> Tensor:
        """The part of the planes that only the trace shows."""
        sinogram = projected(planes)
        return self.reconstruct(sinogram - self.bridged(sinogram), softness)

    def share(self) -> Tensor:
        """Of each pixel's rays, from 0 to 1."""
        return self.beam.mean_of_views(self.rays.float())[..., : self.shape[0], : self.shape[1]].clamp(0, 1)


@using_threads(1)
def interpolated(hu: Tensor, trace: Trace, prior: Tensor | float = AIR_HU) -> Tensor:
    """HU whose trace is the prior's, joined to the rays beside it. With air, this is linear interpolation.

    NMAR divides by the prior's rays. Subtracting does as well, and holds where the field of view cuts the body off.
    """
    hu = torch.where(trace.metal, 0, hu.clamp(max=SATURATED_HU))
    return hu - trace.through_metal(hu - prior)


@using_threads(1)
def nmar(hu: Tensor, trace: Trace) -> Tensor:
    """HU, with a prior of air, water and bone from linear interpolation."""
    rough = blur(interpolated(hu, trace), 1)
    prior = torch.where(rough < LUNG_HU, AIR_HU, torch.where(rough < BONE_HU, 0, rough))
    return interpolated(hu, trace, prior.masked_fill(trace.metal, 0))
