"""What `bfc` learns from, and its losses."""

import functools
from collections import Counter
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from eda_cli.diffusion.basis import smooth_basis
from eda_cli.errors import EdaError
from eda_cli.image import Image
from eda_cli.runtime.model import Model
from eda_cli.runtime.resampling import resize
from eda_cli.runtime.threads import volume_sum
from eda_cli.tasks.bfc.anatomy import HEAD_TISSUES, tissue_classes
from eda_cli.tasks.bfc.examples import BiasOptions, draw_pair, halved
from eda_cli.tasks.bfc.framing import voxel_size_mm
from eda_cli.tasks.bfc.network import NETWORKS, BiasNetwork, condition_of, to_log
from eda_cli.tasks.bfc.restore import MIRRORS, correct_bias, spread
from eda_cli.tasks.values import looks_like_ct, value_sample
from eda_cli.training.draws import Rng, chance
from eda_cli.training.objective import Attempt, Batch, Item, Objective, mirrored, pick

LONGEST_SIDE = 144
ERROR_FLOOR = 1.2  # percent. A lower one teaches it to leave mild fields in.
MASS_FLOOR = 0.2  # of a mass's contrast; the loss levels off below it
PLACE_UNIT, PROBE_UNIT = 100, 1e-4  # so that both fit float16


class BiasObjective(Objective[BiasNetwork, BiasOptions]):
    """Pairs of scans, so that a real scan teaches even though its own field is unknown."""

    losses = ("field", "noise")
    error_unit = "% field error"
    options_type = BiasOptions
    networks = NETWORKS
    mirrors = MIRRORS

    def prepare(self, item: Item, start: Model[BiasNetwork] | None) -> Item:
        if not all(each.max() > each.min().clamp(min=0) for each in (item.clean, item.degraded) if each is not None):
            raise EdaError("it is constant, or has nothing above zero")
        size_mm = voxel_size_mm(np.eye(4) if item.affine is None else item.affine, item.clean.shape) * item.clean.shape
        if item.is_labels:
            steps = tuple(slice(None, None, -(-side // (2 * LONGEST_SIDE))) for side in item.clean.shape)
            labels = tissue_classes(item.clean[steps])
            return replace(item, clean=labels, affine=np.diag([*size_mm / labels.shape, 1]))
        if looks_like_ct(value_sample(item.clean.numpy())):
            raise EdaError("it looks like CT, and bfc learns from MRI")
        shape = [min(side, LONGEST_SIDE) for side in item.clean.shape]
        clean, affine = resize(item.clean.float().clamp(min=0), shape), np.diag([*size_mm / shape, 1])
        if item.degraded is not None:
            return replace(item, clean=clean, degraded=resize(item.degraded.float().clamp(min=0), shape), affine=affine)
        if start is not None and self.options.flatten_scans:
            quick = replace(start, steps=min(start.steps, 2))  # further steps change little, and delay every run
            clean = torch.from_numpy(correct_bias(Image(clean.numpy(), affine), quick).voxels)
        return replace(item, clean=clean, affine=affine)

    def example(self, rng: Rng, items: tuple[Item, ...], model: Model[BiasNetwork]) -> Tensor:
        """Four planes that a pair shares, then each scan and its field. The paper's loss takes one scan."""
        item, grid = self._pick(rng, items), model.network.grid
        pair = draw_pair(rng, item, grid, self.options)
        is_exact = item.is_labels or item.degraded is not None
        trust = torch.full(grid, 1.0 if is_exact else float(self.options.scan_weight))
        probe = torch.zeros(grid) if pair.probe is None else pair.probe
        place = condition_of(trust[None, None], pair.size_mm[None])[0, 1]
        planes = [pair.weight, probe / PROBE_UNIT, trust, place / PLACE_UNIT]
        for scan in pair.scans[: 2 if self.recipe.training.loss == "field" else 1]:
            planes += [to_log(scan.intensity), scan.log_field]
        return torch.stack([plane.half() for plane in planes])  # moving an example costs as much as making it

    @property
    def uses(self) -> int:
        return self.options.views_per_volume

    def views(self, rng: Rng, examples: list[Tensor], model: Model[BiasNetwork]) -> Batch:
        planes = mirrored(rng, examples).float()
        degraded, field = planes[:, 4:].reshape(-1, 2, *planes.shape[2:]).split(1, 1)
        body, probe, trust, place = planes[:, :4].repeat_interleave(len(field) // len(planes), 0).split(1, 1)
        condition = torch.cat([degraded, PLACE_UNIT * place], 1)
        batch = {"clean": degraded - field, "degraded": degraded, "condition": condition}
        return batch | {"body": body, "probe": PROBE_UNIT * probe, "trust": trust}

    def loss(self, attempt: Attempt, batch: Batch, model: Model[BiasNetwork]) -> Tensor:
        if self.recipe.training.loss == "noise":
            return attempt.noise_error(batch["clean"]).square().mean()  # Eq. 101
        error, body = halved(attempt.denoised - batch["clean"]), halved(batch["body"])
        drift = error[1::2] - error[::2]
        # Logarithms, so that mild fields count as much as strong ones.
        own = batch["trust"][:, 0, 0, 0, 0] * (spread(error, body) + _ripple(error, body) + ERROR_FLOOR).log()
        shared = (spread(drift, body[1::2]) + 3).log()
        mass_lost = (8 * volume_sum(drift * halved(batch["probe"])[1::2])).square().add(MASS_FLOOR**2).sqrt()
        return own.mean() + (self.options.pair_weight * shared).mean() + self.options.mass_weight * mass_lost.mean()

    def error(self, restored: Tensor, batch: Batch) -> Tensor:
        return spread(restored - batch["clean"], batch["body"])

    def fixed_basis(self, model: Model[BiasNetwork]) -> Tensor | None:
        return _slice_basis(model.network.grid[1:]) if self.options.basis_only else None

    def _pick(self, rng: Rng, items: tuple[Item, ...]) -> Item:
        """A label map or a scan, by their shares; then any subject alike."""
        wants_labels = chance(rng, self.options.label_share)
        items = tuple(item for item in items if item.is_labels == wants_labels) or items
        files = Counter(item.subject for item in items)
        return pick(rng, items, [_worth(item) / files[item.subject] for item in items])


def _worth(item: Item) -> float:
    """A label map of few tissues teaches little, and one of a head's known tissues shows their real contrasts."""
    if not item.is_labels:
        return 1
    tissues = int(item.clean[::3, ::3, ::3].max()) + 1
    return 3 if tissues == HEAD_TISSUES.shape[1] else min(tissues / 10, 1)


def _ripple(error: Tensor, weight: Tensor) -> Tensor:
    """The part of each log field that curves within a quarter of the grid, in percent."""
    total, count = resize(resize(torch.stack([error * weight, weight]), (6, 6, 6)), error.shape[2:])
    return spread(error - total / (count + 1e-3), weight)


@functools.cache
def _slice_basis(shape: tuple[int, ...]) -> Tensor:
    return smooth_basis(shape)[None, :, None, None]
