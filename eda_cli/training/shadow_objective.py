"""Examples and losses for `shadow`."""

from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from eda_cli.networks.shadow import shadow_condition
from eda_cli.simulation.draws import Rng, chance, clouds, normal, random_view
from eda_cli.simulation.scenes import add_dark_object, draw_document
from eda_cli.simulation.shadow import cast_shadow, draw_matte
from eda_cli.simulation.silhouettes import blurred
from eda_cli.tasks.model import Model
from eda_cli.training.objective import Attempt, Batch, Item, Objective, root_mean_square, smooth_absolute

STORED_SIDE = 384
SWATCH_SIDE = 128  # images up to this size are swatches of a surface, and are tiled


@dataclass(frozen=True)
class ShadowOptions:
    shadow_free_share: float = 0.2
    mask_share: float = 0.45
    document_share: float = 0.06
    dark_object_share: float = 0.15


class ShadowObjective(Objective):
    losses = ("do-no-harm", "clean")
    error_unit = "levels of 255"
    Options = ShadowOptions

    def prepare(self, item: Item, start: Model | None) -> Item:
        if item.degraded is None:
            is_swatch = max(item.clean.shape[1:]) <= SWATCH_SIDE
            return replace(item, clean=_stored(item.clean.repeat(1, 2, 2) if is_swatch else item.clean))
        mask = None if item.mask is None else _stored(item.mask[None].float())[:1]
        return replace(item, clean=_stored(item.clean), degraded=_stored(item.degraded), mask=mask)

    def example(self, items: tuple[Item, ...], seed: int, index: int, model: Model) -> Batch:
        rng, size = np.random.default_rng([seed, index]), model.network.size
        item = items[rng.integers(len(items))]
        has_mask = chance(rng, self.options.mask_share)
        if item.degraded is not None:
            planes = [item.clean, item.degraded] + ([] if item.mask is None else [item.mask])
            view = _view(rng, torch.cat(planes) / 255, size, 0.7)
            clean, degraded, mask = view[:3], view[3:6], view[6:] > 0.5 if len(view) > 6 and has_mask else None
        else:
            clean = degraded = self._scene(rng, items, item, size)
            matte = draw_matte(rng, (size, size))
            if has_mask or not chance(rng, self.options.shadow_free_share / (1.001 - self.options.mask_share)):
                degraded = cast_shadow(rng, clean, matte) if chance(rng, 0.97) else clean
            mask = _users_mask(rng, matte)[None] if has_mask else None
        return {"clean": clean, "degraded": degraded, "condition": shadow_condition(clean, mask)}

    def loss(self, attempt: Attempt, batch: Batch, model: Model) -> Tensor:
        error = attempt.denoised - batch["clean"]
        if self.recipe.training.loss == "clean":
            return error.square().mean()  # Eq. 102
        return 5 * (smooth_absolute(error) + root_mean_square(error).mean())

    def error(self, restored: Tensor, batch: Batch) -> Tensor:
        return 255 * root_mean_square(restored.clamp(0, 1) - batch["clean"])

    def _scene(self, rng: Rng, items: tuple[Item, ...], item: Item, size: int) -> Tensor:
        if chance(rng, self.options.document_share):
            scene = _view(rng, blurred(draw_document(rng, 2 * size), rng.uniform(0.5, 1.2)), size, 0.6)
        else:
            scene = _view(rng, item.clean / 255, size, 0.4) ** rng.uniform(0.6, 1.15)
        if chance(rng, self.options.dark_object_share):
            other = _view(rng, items[rng.integers(len(items))].clean / 255, size, 0.3)
            scene = add_dark_object(rng, scene, other if chance(rng, 0.6) else None)
        falloff = 1 + 0.08 * rng.random() * clouds(rng, 3, (size, size))  # uneven light is no cast shadow
        return (scene * falloff + 0.006 * rng.random() * normal(rng, 3, size, size)).clamp(0, 1)


def _stored(photo: Tensor) -> Tensor:
    square = F.interpolate(photo[None], size=(STORED_SIDE, STORED_SIDE), mode="bicubic", antialias=True)[0]
    return (255 * square.clamp(0, 1)).round().byte().expand(3, -1, -1)


def _view(rng: Rng, images: Tensor, size: int, least_zoom: float) -> Tensor:
    zoom = rng.uniform(least_zoom, 1) if chance(rng, 0.7) else 1
    angle = rng.uniform(0, 6.3) if zoom < 0.75 and chance(rng, 0.6) else 0
    return random_view(rng, images, size, zoom, angle, 1 - zoom, "reflection").clamp(0, 1)


def _users_mask(rng: Rng, matte: Tensor) -> Tensor:
    """From a close fit to a quick stroke of a wide brush."""
    if chance(rng, 0.7):
        return matte + 0.1 * rng.random() * clouds(rng, 64, matte.shape) * (matte > 0.01) > rng.uniform(0.2, 0.75)
    rough = blurred(matte, rng.uniform(1.5, 7))
    return rough * (1 + 0.25 * clouds(rng, 10, matte.shape)) > rng.uniform(0.05, 0.55)
