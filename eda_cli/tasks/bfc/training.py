"""Examples and losses for `bfc`."""

import functools
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from eda_cli.diffusion.basis import smooth_basis
from eda_cli.errors import EdaError
from eda_cli.image import Image
from eda_cli.runtime.model import Model
from eda_cli.runtime.resampling import resize
from eda_cli.runtime.threads import volume_sum
from eda_cli.tasks.bfc import physics
from eda_cli.tasks.bfc.network import NETWORKS, BiasNetwork, to_log
from eda_cli.tasks.bfc.physics import draw_field
from eda_cli.tasks.bfc.restore import MIRRORS, correct_bias
from eda_cli.tasks.values import looks_like_ct, value_sample
from eda_cli.training.draws import Rng, chance, normal, pick_point
from eda_cli.training.objective import Attempt, Batch, Item, Objective, mirrored, pick, root_mean_square

LONGEST_SIDE = 144
BODY = 0.2
LESION_WEIGHT = 6


@dataclass(frozen=True)
class BiasOptions:
    label_share: float = 0.7
    array_share: float = 0.5
    lesion_share: float = 0.3
    views_per_volume: int = 1
    flatten_scans: bool = True
    """Real scans are never free of bias, so the starting model corrects them first."""
    basis_only: bool = False
    """The paper's forward process: H(3,5) on each slice."""


class BiasObjective(Objective[BiasNetwork, BiasOptions]):
    losses = ("field", "noise")
    error_unit = "% field error"
    options_type = BiasOptions
    networks = NETWORKS
    mirrors = MIRRORS

    def prepare(self, item: Item, start: Model[BiasNetwork] | None) -> Item:
        if not all(each.max() > each.min().clamp(min=0) for each in (item.clean, item.degraded) if each is not None):
            raise EdaError("it is constant, or has nothing above zero")
        if item.is_labels:
            steps = tuple(slice(None, None, -(-side // (2 * LONGEST_SIDE))) for side in item.clean.shape)
            return replace(item, clean=physics.tissue_classes(item.clean[steps]))
        if looks_like_ct(value_sample(item.clean.numpy())):
            raise EdaError("it looks like CT, and bfc learns from MRI")
        shape = [min(side, LONGEST_SIDE) for side in item.clean.shape]
        clean = resize(item.clean.float().clamp(min=0), shape)
        if item.degraded is not None:
            return replace(item, clean=clean, degraded=resize(item.degraded.float().clamp(min=0), shape))
        if start is not None and self.options.flatten_scans:
            clean = torch.from_numpy(correct_bias(Image(clean.numpy()), start).voxels)
        return replace(item, clean=clean)

    def example(self, rng: Rng, items: tuple[Item, ...], model: Model[BiasNetwork]) -> Tensor:
        """Clean and degraded intensity, and how much each voxel's error counts."""
        labels = sum(item.is_labels for item in items)
        per_label, per_scan = self.options.label_share / max(labels, 1), 1 - self.options.label_share
        item = pick(
            rng, items, [1e-9 + (per_label if i.is_labels else per_scan / (len(items) - labels)) for i in items]
        )
        if item.degraded is None:
            return self._simulate(rng, item, model.network.grid)
        pair = physics.warp(rng, torch.stack([item.clean, item.degraded]), model.network.grid, 0.05)
        pair = pair / physics.typical_intensity(pair[0])
        return torch.cat([pair, pair[:1] > BODY])

    @property
    def uses(self) -> int:
        return self.options.views_per_volume

    def views(self, rng: Rng, examples: list[Tensor], model: Model[BiasNetwork]) -> Batch:
        volumes = mirrored(rng, examples)
        clean, degraded = to_log(volumes[:, :1]), to_log(volumes[:, 1:2])
        return {"clean": clean, "degraded": degraded, "condition": degraded, "body": volumes[:, 2:]}

    def loss(self, attempt: Attempt, batch: Batch, model: Model[BiasNetwork]) -> Tensor:
        if self.recipe.training.loss == "noise":
            return attempt.noise_error(batch["clean"]).square().mean()  # Eq. 101
        return (self.error(attempt.denoised, batch) + 1).log().mean()  # mild fields count as much as strong ones

    def error(self, restored: Tensor, batch: Batch) -> Tensor:
        error, body = restored - batch["clean"], batch["body"]
        gain = volume_sum(error * body) / volume_sum(body).clamp(min=1)
        return 100 * root_mean_square(error - gain, body)

    def fixed_basis(self, model: Model[BiasNetwork]) -> Tensor | None:
        return _slice_basis(model.network.grid[1:]) if self.options.basis_only else None

    def _simulate(self, rng: Rng, item: Item, grid: tuple[int, ...]) -> Tensor:
        anatomy, lesion = self._anatomy(rng, item, grid)
        body = anatomy > BODY
        if self.options.basis_only:
            field = draw_field(rng, body, "basis", rng.uniform(0.05, 0.5))
        elif chance(rng, self.options.array_share):
            field = draw_field(rng, body, "array", rng.uniform(0.08, 0.75))
        else:
            field = draw_field(rng, body, "smooth", 0.5 * rng.random() ** 2)
        # The noise must say nothing about this field, or the network reads the field off the background.
        decoy = draw_field(rng, body, "array", 0.4 * rng.random()).exp().clamp(max=3) if chance(rng, 0.4) else 1
        degraded = physics.add_rician_noise(rng, anatomy * field.exp(), 0.06 * rng.random() ** 2 * decoy)
        if chance(rng, 0.25):  # skull-stripped, or masked by the user
            body &= resize(normal(rng, 4, 4, 4), grid) > (-0.4 if chance(rng, 0.3) else -9)
            degraded = degraded * (body | (anatomy > BODY / 4) & (anatomy <= BODY))
        volumes = torch.stack([degraded / field.exp(), degraded, body * (1 + LESION_WEIGHT * lesion)])
        if chance(rng, 0.06):  # a single slice, which the task repeats along the first axis
            (position,) = pick_point(rng, body.sum((1, 2)) ** 2)
            volumes[:] = volumes[:, position, None].clone()
        return volumes

    def _anatomy(self, rng: Rng, item: Item, grid: tuple[int, ...]) -> tuple[Tensor, Tensor]:
        """A bias-free volume, and where it has a lesion."""
        volume = physics.paint_labels(rng, item.clean) if item.is_labels else physics.change_contrast(rng, item.clean)
        volume = physics.warp(rng, volume[None], grid, partial_view=0.08)[0]
        volume = healthy = volume / physics.typical_intensity(volume)
        if chance(rng, self.options.lesion_share):
            volume = physics.add_lesion(rng, volume, volume > BODY)
        lesion = volume != healthy
        if chance(rng, 0.15):
            volume = physics.thicken(volume, [int(rng.integers(4, 64)), *grid[1:]])
        elif chance(rng, 0.3):
            share = rng.uniform(0.3, 1)
            volume = physics.thicken(volume, [max(round(share * side), 1) for side in grid])
        return volume, lesion


@functools.cache
def _slice_basis(shape: tuple[int, ...]) -> Tensor:
    return smooth_basis(shape)[None, :, None, None]
