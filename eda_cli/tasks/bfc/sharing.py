"""One field for a whole scan: fitted to its best volume, fitted to another scan, or read from a file."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace

import numpy as np

from eda_cli.errors import FORCE, EdaError, UnsuitableError
from eda_cli.geometry import describe_grid, onto_grid
from eda_cli.image import Image, volume_at
from eda_cli.runtime.model import Model
from eda_cli.settings import Settings
from eda_cli.tasks.bfc import APPLY_FIELD, FIELD
from eda_cli.tasks.bfc.network import BiasNetwork
from eda_cli.tasks.bfc.restore import BiasCorrection, correct_bias
from eda_cli.tasks.task import MASK, Inputs, Restored
from eda_cli.tasks.values import check_values_suit, lattice, positive

KINDS = ("m0", "in-phase", "water", "control", None, "label", "opposed-phase", "fat", "deltam", "cbf")
"""From the kind of volume in which most of the body has most signal."""
DIMMED, UNDIMMED_SHARE = 1.5, 0.1
"""Diffusion weighting and inversion dim nearly all tissue by more than this. Contrast agent leaves some of it alone."""
BLANK = 10
"""The same ratio in a series that is known to be dynamic, where only an empty volume is passed over."""
BODY = 0.25  # of the typical intensity
LEAST_COVERED = 0.95  # of the body
ROUGHEST_FIELD = 0.01  # the median bend of its logarithm from voxel to voxel
FINE_SIDE = 32  # on a coarser grid, a field bends more


def restore(inputs: Inputs[Image], model: Model[BiasNetwork], settings: Settings) -> Restored:
    """One job, which says where its field came from."""
    (image, is_padding), notes, recorded = inputs.before.without_padding(), [], {}
    flows = [index for index, volume in enumerate(image.volumes) if volume.kind == "cbf"]
    if flows and len(flows) == len(image.volumes):
        raise UnsuitableError("its aslcontext.tsv calls it a map of blood flow, which has no bias field; leave it out")
    companion, other = (
        (inputs.companion[0], inputs.companion[1].without_padding()[0]) if inputs.companion else (None, image)
    )
    name = companion.source.name if companion else "this scan"
    if companion and companion.role == APPLY_FIELD:
        result = apply_field(image, other, name)
        notes.append(f"It was divided by the field in {name}.")
    else:
        if companion:
            check_guide(other, name, settings)
        index = volume_to_fit(other)
        mask = inputs.companion_mask if inputs.mask is None else _mask_on(other, inputs.mask, image)
        result = correct(image, model, mask, other, name, index)
        if other.voxels.ndim == 4:
            recorded["field_from_volume"] = index + 1
            notes.append(f"The field was fitted to volume {index + 1} of {other.voxels.shape[3]} in {name}.")
        elif companion:
            notes.append(f"It shares the bias field of {name}.")
    if flows:
        result.voxels[..., flows] = image.voxels[..., flows]
        notes.append("Its maps of blood flow are ratios, and were left as they are.")
    if is_padding is not None:
        np.copyto(result.voxels, inputs.before.voxels, where=is_padding)
    sides = {FIELD: result.field, MASK: result.foreground}
    return Restored(result.voxels, sides, tuple(notes), recorded, result.disagreement)


def check_guide(guide: Image, name: str, settings: Settings) -> None:
    """Another scan that is to give the field must be a magnitude image too."""
    if not settings.force:
        with _blaming(name):
            check_values_suit("MR", guide)
            if _is_field(guide.voxels) and 0.2 < np.median(_sample(guide.voxels)) < 5:
                raise EdaError(f"it looks like a field itself; give it to --apply-field; {FORCE}")


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except EdaError as error:
        raise EdaError(f"no field can be taken from {name}: {error}") from error


def correct(
    image: Image, model: Model[BiasNetwork], mask: np.ndarray | None, guide: Image, name: str, index: int
) -> BiasCorrection:
    """With the field of one volume of `guide`, which may be `image` itself. The mask lies on the grid of `guide`."""
    if guide is image and image.voxels.ndim == 3:
        return correct_bias(image, model, mask)
    if guide is not image:
        _check_covers(guide, name, image)
    # On the guide's own grid, so that all who share the field get the very one that the guide gets.
    volume = Image(volume_at(guide.voxels, index), guide.affine)
    with nullcontext() if guide is image else _blaming(name):
        fit = correct_bias(volume, model, mask)
    field, foreground = (_resampled(replace(volume, voxels=each), image) for each in (fit.field, fit.foreground))
    return replace(_divided(image, field, foreground), disagreement=fit.disagreement)


def apply_field(image: Image, field: Image, name: str) -> BiasCorrection:
    """Divided by a field in the same space, on any grid."""
    if not _is_field(field.voxels):
        raise EdaError(
            f"{name} is no bias field, which is one smooth volume of gains above zero; "
            "give what --field wrote, or take the field of a scan with --field-from"
        )
    _check_covers(field, name, image)
    gain = _resampled(Image(field.voxels.astype(np.float32, copy=False), field.affine), image)
    return _divided(image, gain, _body(positive(best_volume(image))))


def best_volume(image: Image) -> np.ndarray:
    """The (x, y, z) voxels that show the body best."""
    return volume_at(image.voxels, volume_to_fit(image))


def volume_to_fit(image: Image) -> int:
    """The first volume of the best kind that is not dimmed: b = 0, the first echo, or the time before contrast."""
    if image.voxels.ndim == 3:
        return 0
    ranks = [
        (KINDS.index(each.kind), each.b_value or 0, -(each.inversion_time or 0), each.echo_time or 0)
        for each in image.volumes
    ] or [(0, 0, 0, 0)] * image.voxels.shape[3]
    best = min(ranks)
    candidates = [index for index, rank in enumerate(ranks) if rank == best]
    is_dynamic = len({each.time_point for each in image.volumes}) > 1 or any(v.has_contrast for v in image.volumes)
    brightest = _sample(image.voxels[..., max(candidates, key=lambda index: _sample(image.voxels[..., index]).sum())])
    body, ratio = _body(brightest), BLANK if is_dynamic else DIMMED

    def is_undimmed(index: int) -> bool:
        return bool((ratio * _sample(image.voxels[..., index]) >= brightest)[body].sum() > UNDIMMED_SHARE * body.sum())

    return next(filter(is_undimmed, candidates), candidates[0])


def _sample(volume: np.ndarray) -> np.ndarray:
    return positive(lattice(volume))


def _body(sample: np.ndarray) -> np.ndarray:
    return sample > BODY * np.square(sample, dtype=np.float64).sum() / (sample.sum(dtype=np.float64) or 1)


def _divided(image: Image, field: np.ndarray, foreground: np.ndarray) -> BiasCorrection:
    divisor = field if image.voxels.ndim == 3 else field[..., None]
    return BiasCorrection(np.divide(image.voxels, divisor, dtype=np.float32), field, foreground)


def _mask_on(guide: Image, mask: np.ndarray, image: Image) -> np.ndarray:
    return mask if guide is image else _resampled(Image(mask, image.affine), guide)


def _is_field(gain: np.ndarray) -> bool:
    """Above zero, and smooth along at least one long axis. A scan's noise bends it along every one."""
    if gain.ndim != 3 or not 0 < gain.min() <= gain.max() < np.inf:
        return False
    middle = np.log(gain[tuple(slice(max(side // 2 - 32, 0), side // 2 + 32) for side in gain.shape)], dtype=float)
    long = min(max(gain.shape), FINE_SIDE)
    bends = [np.median(np.abs(np.diff(middle, 2, axis))) for axis in range(3) if gain.shape[axis] >= long > 2]
    return bool(min(bends, default=0) <= ROUGHEST_FIELD * (FINE_SIDE / long) ** 2)


def _check_covers(other: Image, name: str, image: Image) -> None:
    """A field is known only where it was fitted."""
    volume = best_volume(image)
    body = _body(_sample(volume))
    indices = np.stack([lattice(axis)[body] for axis in np.broadcast_arrays(*np.indices(volume.shape, sparse=True))])
    to_other = np.linalg.inv(other.affine) @ image.affine
    points = (to_other[:3, :3] @ indices + to_other[:3, 3:]).T
    shape = other.voxels.shape[:3]
    is_covered = ((points > -0.75) & (points < np.array(shape) - 0.25)).all(1)
    if is_covered.sum() < LEAST_COVERED * len(points):
        raise EdaError(
            f"{name}, which gives the field, covers {is_covered.mean():.0%} of this body: it has "
            f"{describe_grid(shape, other.affine)}, and this scan has {describe_grid(volume.shape, image.affine)}; "
            "give --field-from a scan in the same space, or this scan itself"
        )


def _resampled(volume: Image, like: Image) -> np.ndarray:
    """Exact where only the axes' order differs. A gain continues past its edge, and a mask does not."""
    shape = like.voxels.shape[:3]
    if (exact := onto_grid(volume.voxels, volume.affine, shape, like.affine)) is not None:
        return exact
    from scipy import ndimage

    matrix, is_mask = np.linalg.inv(volume.affine) @ like.affine, volume.voxels.dtype == bool
    mode = "grid-constant" if is_mask else "nearest"
    return ndimage.affine_transform(volume.voxels, matrix, output_shape=shape, order=int(not is_mask), mode=mode)
