"""Where the body is in an MR volume, and how large. The network sees only that, and its field is carried on beyond."""

import numpy as np
import torch
from torch import Tensor

from eda_cli.geometry import spacing_of
from eda_cli.image import first_volume
from eda_cli.runtime.resampling import along_axes, gaussian_blurs, resampling_matrix, resize

FAINTEST, SURELY_TISSUE = 0.05, 0.15  # of the typical intensity
ABOVE_AIR = 1.6  # times the darkest tenth of the volume
NOISE_SPREAD = 0.3  # of its mean. Pure noise has 0.52, and tissue far less.
RIM_WEIGHT = 0.02
BOX_MARGIN = 0.05
MOST_CELLS = 64
COARSE = (32, 32, 32)
HEAD_MM = 180
USUAL_VIEWS_MM = (240, 400)  # of a head, and of a trunk
ANIMAL_MM, ANIMAL_VOXEL_MM = 50, 0.35

Box = tuple[slice, ...]


def voxel_size_mm(affine: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """As the coil prior takes it. A small animal has coils to its own scale, so it counts as the size of a head."""
    spacing = spacing_of(affine)
    longest = (spacing * shape).max()
    return spacing * HEAD_MM / longest if longest < ANIMAL_MM and spacing.min() < ANIMAL_VOXEL_MM else spacing


def affine_from_content(voxels: np.ndarray) -> np.ndarray:
    """For an array without geometry: axes ranked by the body's spread along them, each pointing to its centre.

    Its voxels count as 1 mm, unless that makes its longest side unusual for a scan.
    """
    volume = np.nan_to_num(first_volume(voxels), posinf=0).clip(min=0).astype(np.float32)
    weight = np.sqrt(np.sqrt(volume, out=volume), out=volume)  # a few very bright voxels must not tip the balance
    body = weight > weight.mean(dtype=np.float64)
    centres, spreads = [], []
    for axis, length in enumerate(body.shape):
        profile = np.count_nonzero(body, axis=tuple({0, 1, 2} - {axis}))
        position = 2 * np.arange(length) - (length - 1)
        centres.append(profile @ position)
        spreads.append(profile @ position**2)
    affine = np.eye(4)
    affine[:3, :3] = np.eye(3)[np.argsort(spreads, kind="stable")] * np.where(np.less(centres, 0), -1, 1)
    affine[:3] *= np.clip(max(body.shape), *USUAL_VIEWS_MM) / max(body.shape)
    return affine


def box_of_signal(intensity: Tensor) -> Box:
    """Without the planes of zeros around a volume that has no negative value."""
    plane = intensity.amax(0)
    profiles = (intensity.flatten(1).amax(1), plane.amax(1), plane.amax(0))
    places = (np.flatnonzero(profile.cpu()).tolist() for profile in profiles)
    return tuple(slice(each[0], each[-1] + 1) for each in places)


def find_body(intensity: Tensor) -> tuple[Box, Tensor]:
    """The box around all that stands out from the air, and the share of each `COARSE` cell of that box that does.

    Typical tissue is 1. The threshold is low, so that a coil's dark side and suppressed fat count too.
    """
    grid = [min(-(-side // 3), MOST_CELLS) for side in intensity.shape]
    cells = resize(intensity, grid)
    darkest, bright = np.quantile(cells.cpu().numpy(), (0.1, 0.998))
    dark = cells <= darkest
    spreads = (resize(intensity.square(), grid)[dark] / cells[dark].square().clamp(min=1e-12) - 1).clamp(min=0).sqrt()
    highest = max(0.3 * bright, SURELY_TISSUE) if spreads.median() > NOISE_SPREAD else SURELY_TISSUE
    body = (cells > min(max(ABOVE_AIR * darkest, FAINTEST), highest, float(cells.max()) / 2)).float()
    spans = [_span(body.sum(others).cpu()) for others in ((1, 2), (0, 2), (0, 1))]
    sides = zip(spans, intensity.shape, grid, strict=True)
    box = tuple(slice(span.start * side // count, -(-span.stop * side // count)) for span, side, count in sides)
    return box, resize(body[tuple(spans)], COARSE)


def _span(profile: Tensor) -> slice:
    stray = 2 if profile.max() > 10 else 0  # noise lifts a cell or two of a plane
    occupied = np.flatnonzero(profile > (0.02 * profile.max()).clamp(min=stray)).tolist()
    margin = int(BOX_MARGIN * (occupied[-1] - occupied[0]))
    return slice(max(occupied[0] - margin, 0), min(occupied[-1] + 1 + margin, len(profile)))


def shrink(intensity: Tensor, known: Tensor | None, grid: tuple[int, ...]) -> Tensor:
    """Onto the network's grid, where a cell is zero unless enough of its voxels are `known`."""
    if known is None:
        return resize(intensity, grid)
    inner = known.clone()
    for axis, side in enumerate(known.shape):
        inner.narrow(axis, 1, side - 1).logical_and_(known.narrow(axis, 0, side - 1))
        inner.narrow(axis, 0, side - 1).logical_and_(known.narrow(axis, 1, side - 1))
    # Unknown voxels must not darken their neighbours, and what a mask leaves out still shines into its rim.
    weight = inner + RIM_WEIGHT * known
    coverage = resize(known.float(), grid)
    total, covered = resize(weight, grid), coverage > 0.25 * coverage.max()
    past_rim = covered & (total > 0.1)
    is_thin = past_rim.sum() < 0.3 * covered.sum()  # such a mask has little but its rim
    return torch.where(covered if is_thin else past_rim, resize(intensity * weight, grid) / total, 0)


def with_hollows(body: Tensor) -> Tensor:
    """Also the dark places that have body on both sides along two axes, such as bone. The fit is smooth across them."""
    between = [torch.minimum(body.cummax(axis)[0], body.flip(axis).cummax(axis)[0].flip(axis)) for axis in range(3)]
    return torch.stack(between).sort(0).values[1]


def continued_into_air(log_field: Tensor, body: Tensor, size_mm: Tensor) -> Tensor:
    """Where no signal is, the fit runs wild. There the field takes its value at the nearest skin."""
    weight = (2 * body / body.max() - 1).clamp(min=0)
    moments = torch.stack([weight * resize(log_field, COARSE), weight])
    reaches = (size_mm.max() * share for share in (0.025, 0.05, 0.1, 0.2))
    blurred = [along_axes(moments, list(gaussian_blurs(size_mm / reach, COARSE[0]))) for reach in reaches]
    total, count = torch.stack([0.03**level * each for level, each in enumerate(blurred)]).sum(0)
    is_near_or_enclosed = torch.maximum(4 * blurred[0][1], 5 * blurred[2][1] - 2).clamp(0, 1)
    skin, share = resize(torch.stack([total / count, is_near_or_enclosed]), log_field.shape)
    return skin + share * (log_field - skin)


def expand(log_field: Tensor, box: Box, shape: torch.Size) -> Tensor:
    """Onto the original voxels. Beyond the box the field continues from its edge."""
    matrices = []
    for old, span, length in zip(log_field.shape, box, shape, strict=True):
        inside = span.stop - span.start
        rows = (torch.arange(length, device=log_field.device) - span.start).clamp(0, inside - 1)
        matrices.append(resampling_matrix(old, inside, log_field.device)[rows])
    return along_axes(log_field, matrices)
