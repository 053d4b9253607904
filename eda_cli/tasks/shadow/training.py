"""Examples and losses for `shadow`. A scene is drawn once on the CPU, and lit anew for each view on the device."""

from dataclasses import dataclass, replace
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from eda_cli.errors import EdaError
from eda_cli.runtime.model import Model
from eda_cli.tasks.shadow.examples import UNKNOWN, Portrait, Studio, Swatch, view_of
from eda_cli.tasks.shadow.network import NETWORKS, ShadowNetwork, to_log
from eda_cli.tasks.shadow.physics import Dice, cast_shadow, exposed, miscoloured, photographed
from eda_cli.tasks.shadow.shapes import close_mask, rough_mask
from eda_cli.training.draws import Rng, chance
from eda_cli.training.objective import Attempt, Batch, Item, Objective, mirrored, root_mean_square, smooth_absolute
from eda_cli.training.recipe import Recipe

STORED_SIDE = 384
SWATCH_SIDE = 128  # images up to this size are swatches of a surface, and are tiled
PORTRAIT_FOLDER = "skin"
PLANES = (3, 3, 3, 2, 4)
"""An example: the clean photo; a real pair's input; the matte and two masks; skin and mark; and its flags."""
ROUGH_MASK_SHARE, NEEDLESS_MASK_SHARE = 0.35, 0.04


@dataclass(frozen=True)
class ShadowOptions:
    """A recipe's [examples] table."""

    shadow_free_share: float = 0.2
    mask_share: float = 0.45
    document_share: float = 0.06
    dark_object_share: float = 0.15
    skin_share: float = 0.2
    wall_like_share: float = 0.0
    """Of the skin: mostly very fair, and tattooed, so that it could pass for a shadow on a wall."""
    views_per_photo: int = 1
    miscoloured_share: float = 0.0
    """Views that are grey, dim, blurred, or far off in their white balance."""


class ShadowObjective(Objective[ShadowNetwork, ShadowOptions]):
    losses = ("do-no-harm", "clean", "labels")
    error_unit = "levels of 255"
    options_type = ShadowOptions
    networks = NETWORKS
    takes_photos = True

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        if (recipe.training.loss == "labels") != (recipe.network["kind"] == "judge"):
            raise EdaError('the loss "labels" and the network kind "judge" belong together; give both, or neither')

    def prepare(self, item: Item, start: Model[ShadowNetwork] | None) -> Item:
        if item.degraded is not None:
            mask = None if item.mask is None else _stored(item.mask[None].float())[:1]
            return replace(item, clean=_stored(item.clean), degraded=_stored(item.degraded), mask=mask)
        if PORTRAIT_FOLDER in Path(item.name).parts[:-1]:
            return Portrait(item.name, item.subject, _stored(item.clean))
        if max(item.clean.shape[1:]) <= SWATCH_SIDE:
            return Swatch(item.name, item.subject, _stored(item.clean.repeat(1, 2, 2)))
        return replace(item, clean=_stored(item.clean))

    def example(self, rng: Rng, items: tuple[Item, ...], model: Model[ShadowNetwork]) -> Tensor:
        """The `PLANES`. Skin is drawn even among real pairs, so that fine-tuning does not unlearn it."""
        item, studio = items[rng.integers(len(items))], Studio(rng, items, model.network.size)
        kind = rng.random()
        if kind < self.options.skin_share:
            scene = studio.patient(kind < self.options.skin_share * self.options.wall_like_share)
        elif item.degraded is not None:
            return _real_pair(rng, item, item.degraded, studio.size)
        elif kind < self.options.skin_share + self.options.document_share:
            scene = studio.page()
        else:
            scene = studio.ground(item, chance(rng, self.options.dark_object_share))
        masks = close_mask(rng, scene.matte, scene.photo), rough_mask(rng, scene.matte)
        planes = torch.stack([scene.matte, *masks, scene.skin, scene.mark])
        flags = _flags(studio.size, False, True, scene.has_loose_shadow, scene.is_indoors)
        return torch.cat([scene.photo, scene.photo, planes, flags]).half()

    @property
    def uses(self) -> int:
        return self.options.views_per_photo

    def views(self, rng: Rng, examples: list[Tensor], model: Model[ShadowNetwork]) -> Batch:
        clean, given, shadow, labels, flags = mirrored(rng, examples).float().split(PLANES, 1)
        is_pair, is_maskable, is_loose, is_indoors = (flags[..., :1, :1] > 0).split(1, 1)
        dice, options = Dice(rng, len(clean), clean.device), self.options
        for moved in (lambda x: x.flip(-1), lambda x: x.flip(-2), lambda x: x.mT):
            shadow = torch.where(is_loose & dice.chance(0.5), moved(shadow), shadow)
        matte, close, rough = shadow.split(1, 1)
        has_mask = is_maskable & dice.chance(options.mask_share)
        is_needless = dice.chance(NEEDLESS_MASK_SHARE) & (options.shadow_free_share > 0)
        is_free = dice.chance(options.shadow_free_share / (1.001 - options.mask_share))
        matte = matte * (is_pair | ~torch.where(has_mask, is_needless, is_free))
        mask = torch.where(dice.chance(ROUGH_MASK_SHARE), rough, close).round() * has_mask

        lit = exposed(dice, clean)
        lit, shaded = photographed(dice, lit, cast_shadow(dice, lit, matte, labels[:, :1].clamp(min=0), is_indoors))
        if options.miscoloured_share:
            lit, shaded = miscoloured(dice, options.miscoloured_share, lit, shaded)
        clean, degraded = torch.where(is_pair, clean, lit), torch.where(is_pair, given, shaded)
        labels = torch.cat([(4 * matte - 1).clamp(0, 1), labels], 1)
        return {
            "clean": torch.cat([clean, labels[:, : len(model.network.labels)]], 1),
            "degraded": model.network.first_state(degraded),
            "condition": torch.cat([mask, has_mask.expand_as(mask).float()], 1),
            "skin_marks": labels[:, 1:2].clamp(min=0) * labels[:, 2:3].clamp(min=0),
        }

    def loss(self, attempt: Attempt, batch: Batch, model: Model[ShadowNetwork]) -> Tensor:
        if self.recipe.training.loss == "labels":
            return _cross_entropy(attempt.denoised[:, 3:], batch["clean"][:, 3:])
        restored, clean = attempt.denoised[:, :3], batch["clean"][:, :3]
        error = restored - clean
        if self.recipe.training.loss == "clean":
            return error.square().mean()  # Eq. 102
        tint = smooth_absolute(F.avg_pool2d(error, 8))
        # In logs, so that a lesion's contrast counts as much on dark skin, and by lesion, so that small ones count.
        marks = batch["skin_marks"]
        drift = ((to_log(restored) - to_log(clean)).abs().mean(1, keepdim=True) * marks).sum((1, 2, 3))
        harm = (drift / (marks.sum((1, 2, 3)) + 0.02 * marks[0].numel())).mean()
        return 5 * (smooth_absolute(error) + root_mean_square(error).mean()) + 2 * tint + harm

    def error(self, restored: Tensor, batch: Batch) -> Tensor:
        if self.recipe.training.loss == "labels":
            labels = batch["clean"][:, 3:]
            return 255 * root_mean_square(restored[:, 3:] - labels, (labels >= 0).float())
        return 255 * root_mean_square(restored[:, :3].clamp(0, 1) - batch["clean"][:, :3])


def _cross_entropy(probabilities: Tensor, labels: Tensor) -> Tensor:
    """Summed over the labels, of which skin counts most."""
    entropy = -labels * (probabilities + 1e-6).log() - (1 - labels) * (1 + 1e-6 - probabilities).log()
    return (entropy * (labels >= 0)).mean((0, 2, 3)) @ labels.new_tensor([1, 3, 1])


def _real_pair(rng: Rng, item: Item, degraded: Tensor, size: int) -> Tensor:
    view = view_of(rng, torch.cat([item.clean, degraded] + ([] if item.mask is None else [item.mask])) / 255, size, 0.7)
    matte = (2.5 * (to_log(view[:3]) - to_log(view[3:6])).mean(0)).clamp(0, 1) if item.mask is None else view[6]
    shadow = torch.stack([matte, matte > 0.5, rough_mask(rng, matte)])
    flags = _flags(size, True, item.mask is not None, False, False)
    return torch.cat([view[:6], shadow, torch.full_like(shadow[:2], UNKNOWN), flags]).half()


def _flags(size: int, is_pair: bool, is_maskable: bool, is_loose: bool, is_indoors: bool) -> Tensor:
    return torch.tensor([is_pair, is_maskable, is_loose, is_indoors]).view(-1, 1, 1).expand(-1, size, size)


def _stored(photo: Tensor) -> Tensor:
    square = F.interpolate(photo[None], size=(STORED_SIDE, STORED_SIDE), mode="bicubic", antialias=True)[0]
    return (255 * square.clamp(0, 1)).round().byte().expand(3, -1, -1)
