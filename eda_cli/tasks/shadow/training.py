"""Examples and losses for `shadow`."""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from eda_cli.runtime.model import Model
from eda_cli.tasks.shadow.network import NETWORKS, GainNetwork, shadow_condition
from eda_cli.tasks.shadow.physics import cast_shadow, draw_matte
from eda_cli.tasks.shadow.scenes import (
    add_dark_object,
    add_standing_object,
    beside,
    draw_document,
    in_perspective,
    recoloured,
    weathered,
)
from eda_cli.training.draws import Rng, blurred, chance, clouds, coordinates, normal, random_view, uniform
from eda_cli.training.objective import Attempt, Batch, Item, Objective, mirrored, root_mean_square, smooth_absolute

STORED_SIDE = 384
SWATCH_SIDE = 128  # images up to this size are swatches of a surface, and are tiled


@dataclass(frozen=True)
class ShadowOptions:
    shadow_free_share: float = 0.2
    mask_share: float = 0.45
    document_share: float = 0.06
    dark_object_share: float = 0.15
    views_per_photo: int = 1


class ShadowObjective(Objective[GainNetwork, ShadowOptions]):
    losses = ("do-no-harm", "clean")
    error_unit = "levels of 255"
    options_type = ShadowOptions
    networks = NETWORKS
    takes_photos = True

    def prepare(self, item: Item, start: Model[GainNetwork] | None) -> Item:
        if item.degraded is None:
            is_swatch = max(item.clean.shape[1:]) <= SWATCH_SIDE
            return replace(item, clean=_stored(item.clean.repeat(1, 2, 2) if is_swatch else item.clean))
        mask = None if item.mask is None else _stored(item.mask[None].float())[:1]
        return replace(item, clean=_stored(item.clean), degraded=_stored(item.degraded), mask=mask)

    def example(self, rng: Rng, items: tuple[Item, ...], model: Model[GainNetwork]) -> Tensor:
        """The clean photo, the shadowed one, and the condition."""
        item, size = items[rng.integers(len(items))], model.network.size
        has_mask = chance(rng, self.options.mask_share)
        if item.degraded is not None:
            planes = [item.clean, item.degraded] + ([] if item.mask is None else [item.mask])
            view = _view(rng, torch.cat(planes) / 255, size, 0.7)
            pair, mask = view[:6], view[6:] > 0.5 if len(view) > 6 and has_mask else None
        else:
            clean, matte = self._scene(rng, items, item, size)
            is_free = not has_mask and chance(rng, self.options.shadow_free_share / (1.001 - self.options.mask_share))
            pair = _photographed(rng, clean, clean if is_free or chance(rng, 0.02) else cast_shadow(rng, clean, matte))
            mask = _users_mask(rng, matte, clean)[None] if has_mask else None
        return torch.cat([pair, shadow_condition(pair, mask)])

    @property
    def uses(self) -> int:
        return self.options.views_per_photo

    def views(self, rng: Rng, examples: list[Tensor], model: Model[GainNetwork]) -> Batch:
        planes = mirrored(rng, examples)
        balance = (-0.12 * uniform(rng, 0, 1, len(planes), 3, 1, 1)).exp().to(planes) * 1.04
        clean, degraded = ((photo * balance).clamp(max=1) for photo in (planes[:, :3], planes[:, 3:6]))
        return {"clean": clean, "degraded": degraded, "condition": planes[:, 6:]}

    def loss(self, attempt: Attempt, batch: Batch, model: Model[GainNetwork]) -> Tensor:
        error = attempt.denoised - batch["clean"]
        if self.recipe.training.loss == "clean":
            return error.square().mean()  # Eq. 102
        return 5 * (smooth_absolute(error) + root_mean_square(error).mean())

    def error(self, restored: Tensor, batch: Batch) -> Tensor:
        return 255 * root_mean_square(restored.clamp(0, 1) - batch["clean"])

    def _scene(self, rng: Rng, items: tuple[Item, ...], item: Item, size: int) -> tuple[Tensor, Tensor]:
        """A shadow-free scene, and the matte of a shadow that could fall on it."""

        def surface(item: Item | None = None, least_zoom: float = 0.3) -> Tensor:
            return recoloured(rng, _view(rng, (item or items[rng.integers(len(items))]).clean / 255, size, least_zoom))

        if chance(rng, self.options.document_share):
            scene = _view(rng, blurred(draw_document(rng, 2 * size), rng.uniform(0.5, 1.2)), size, 0.6)
        else:
            scene = surface(item, 0.4)
            scene = weathered(rng, scene) if chance(rng, 0.45) else scene
        for _ in range(rng.choice(3, p=[0.65, 0.25, 0.1])):
            scene = beside(rng, scene, surface())
        scene = in_perspective(rng, scene) if chance(rng, 0.3) else scene
        if chance(rng, self.options.dark_object_share):
            scene = add_dark_object(rng, scene, surface() if chance(rng, 0.7) else None)
        objects = rng.choice(4, p=[0.65, 0.2, 0.1, 0.05])
        matte = draw_matte(rng, (size, size)) if not objects or chance(rng, 0.3) else torch.zeros(size, size)
        for _ in range(objects):
            scene, cover, shadow = add_standing_object(rng, scene, surface())
            matte = torch.maximum(matte, shadow) * (1 - cover)
        falloff = 1 + 0.14 * rng.random() ** 2 * clouds(rng, 3, (size, size))  # uneven light is no cast shadow
        vignette = 1 - 0.2 * rng.random() ** 2 * coordinates((size, size)).square().sum(0)
        return (scene * falloff * vignette).clamp(0, 1), matte


def _photographed(rng: Rng, clean: Tensor, shadowed: Tensor) -> Tensor:
    """Both through one camera, whose sharpening rims a shadow's edge, and whose colour is coarser than its detail."""
    pair = torch.stack([clean, shadowed]) + 0.006 * rng.random() * normal(rng, *clean.shape)
    if chance(rng, 0.5):
        detail = pair - blurred(pair, rng.uniform(0.5, 1.2))
        pair = pair + rng.uniform(0.5, 1.8) * detail.mean(1, keepdim=True) - detail * rng.uniform(0.5, 1)
    return (255 * pair.flatten(0, 1).clamp(0, 1)).round() / 255


def _stored(photo: Tensor) -> Tensor:
    square = F.interpolate(photo[None], size=(STORED_SIDE, STORED_SIDE), mode="bicubic", antialias=True)[0]
    return (255 * square.clamp(0, 1)).round().byte().expand(3, -1, -1)


def _view(rng: Rng, images: Tensor, size: int, least_zoom: float) -> Tensor:
    zoom = rng.uniform(least_zoom, 1) if chance(rng, 0.7) else 1
    angle = rng.uniform(0, 6.3) if zoom < 0.75 and chance(rng, 0.6) else 0
    return random_view(rng, images, size, zoom, angle, 1 - zoom, "reflection").clamp(0, 1)


def _users_mask(rng: Rng, matte: Tensor, scene: Tensor) -> Tensor:
    """A threshold with its holes and specks, a close outline, or a quick stroke of a wide brush."""
    if chance(rng, 0.3):
        doubt = rng.uniform(0.01, 0.07) / (scene.mean(0) + 0.1)
        return blurred(matte + doubt * clouds(rng, 100, matte.shape), 0.7) > rng.uniform(0.35, 0.75)
    if chance(rng, 0.72):
        return matte + 0.1 * rng.random() * clouds(rng, 64, matte.shape) * (matte > 0.01) > rng.uniform(0.2, 0.75)
    rough = blurred(matte, rng.uniform(1.5, 7))
    return rough * (1 + 0.25 * clouds(rng, 10, matte.shape)) > rng.uniform(0.05, 0.55)
