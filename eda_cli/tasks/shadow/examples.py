"""Shadow-free scenes to train on, with what each pixel shows and a shadow that could fall on them."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from eda_cli.tasks.shadow import scenes, skin
from eda_cli.tasks.shadow.documents import draw_document, page_matte
from eda_cli.tasks.shadow.shapes import draw_matte
from eda_cli.training.draws import Rng, blurred, chance, clouds, coordinates, normal, random_view
from eda_cli.training.objective import Item

UNKNOWN = -1.0
"""A label that teaches nothing."""
PALE = 0.62  # in every channel


class Swatch(Item):
    """A tiled sample of one surface, which is known not to be skin."""


class Portrait(Item):
    """A photo in which whatever is flesh-coloured is skin."""


@dataclass(frozen=True)
class Scene:
    """A (3, row, column) photo, and (row, column) shares of each pixel."""

    photo: Tensor
    matte: Tensor
    skin: Tensor
    mark: Tensor
    has_loose_shadow: bool = True
    """Whether the shadow could as well fall elsewhere, since nothing in the picture casts it."""
    is_indoors: bool = False


def view_of(rng: Rng, images: Tensor, size: int, least_zoom: float) -> Tensor:
    """(channel, size, size) from 0 to 1, at a random zoom and angle."""
    zoom = rng.uniform(least_zoom, 1) if chance(rng, 0.7) else 1
    angle = rng.uniform(0, 6.3) if zoom < 0.75 and chance(rng, 0.6) else 0
    return random_view(rng, images, size, zoom, angle, 1 - zoom, "reflection").clamp(0, 1)


@dataclass(frozen=True)
class Studio:
    """Makes scenes of `size` by `size` pixels from the training photos."""

    rng: Rng
    items: tuple[Item, ...]
    size: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.size, self.size

    @property
    def portraits(self) -> list[Item]:
        """Where the data sets some apart, its other photos are taken to show no skin."""
        return [item for item in self.items if isinstance(item, Portrait)]

    def ground(self, item: Item, has_dark_object: bool) -> Scene:
        """Surfaces side by side, perhaps stained, with things that stand or lie on them."""
        rng, nothing = self.rng, torch.zeros(self.shape)
        is_plain = chance(rng, 0.14)
        photo = scenes.draw_plain(rng, self.shape) if is_plain else self._surface(item, 0.4)
        photo = scenes.weathered(rng, photo) if not is_plain and chance(rng, 0.4) else photo
        borders, objects = rng.choice(3, p=[0.6, 0.28, 0.12]), rng.choice(4, p=[0.55, 0.25, 0.12, 0.08])
        for _ in range(borders):
            photo = scenes.beside(rng, photo, self._surface())
        photo = scenes.in_perspective(rng, photo) if chance(rng, 0.3) else photo
        if is_plain:  # nothing tells a bare, pale wall from fair skin
            may_be_skin = (skin.flesh_coloured(photo) | (photo.amin(0) > PALE)) * (not borders and not objects)
        elif isinstance(item, Portrait):
            may_be_skin = nothing + 1
        else:
            may_be_skin = nothing if isinstance(item, Swatch) or self.portraits else skin.flesh_coloured(photo)
        scene = Scene(photo, nothing, UNKNOWN * may_be_skin, nothing, is_indoors=is_plain and chance(rng, 0.6))
        if chance(rng, 0.08):  # so that a lesion is safe even where its skin is not known for skin
            scene = self._marked(scene, str(rng.choice(["mole", "melanoma", "bruise", "wound"])))
        if has_dark_object:
            photo, cover = scenes.add_dark_object(rng, scene.photo, self._surface() if chance(rng, 0.6) else None)
            scene = replace(scene, photo=photo, mark=torch.maximum(scene.mark, cover))
        matte = draw_matte(rng, self.shape) if not objects or chance(rng, 0.25) else nothing
        if objects:
            photo, cover, cast = scenes.add_standing_objects(
                rng, scene.photo, [self._surface() for _ in range(objects)]
            )
            matte = torch.maximum(matte * (1 - cover), cast)
            scene = replace(scene, photo=photo, mark=scene.mark * (1 - cover), has_loose_shadow=False)
        return replace(scene, photo=self._unevenly_lit(scene.photo), matte=matte)

    def patient(self, is_wall_like: bool = False) -> Scene:
        """Marked skin: in a real portrait, in close-up, through a dermoscope, or on a limb before some background."""
        rng, nothing = self.rng, torch.zeros(self.shape)
        portraits = self.portraits
        is_real = bool(portraits) and not is_wall_like and chance(rng, 0.3)
        if is_real:
            photo = view_of(rng, portraits[rng.integers(len(portraits))].clean / 255, self.size, 0.2)
            cover = blurred(blurred(skin.flesh_coloured(photo), 2) > 0.5, 1)
        elif is_wall_like:
            grain = 0.05 * rng.random() ** 2 * normal(rng, *self.shape)
            photo, cover = (skin.draw_skin(rng, self.shape, rng.random() ** 5) * (1 + grain)).clamp(max=1), nothing + 1
        else:
            texture = self._surface() if chance(rng, 0.4) else None
            photo, cover = skin.draw_skin(rng, self.shape, rng.random() ** 1.3, texture), nothing + 1
        scene = Scene(photo, draw_matte(rng, self.shape, (0.6, 10)), cover, nothing, is_indoors=True)
        kinds = ["tattoo"] if is_wall_like else [*skin.PIGMENTS, "mole", "melanoma"]
        for _ in range(rng.choice(4, p=[0.1, 0.62, 0.2, 0.08])):
            scene = self._marked(scene, str(rng.choice(kinds)), cover)
        if is_real:  # the rest may be skin too dark or too pale to be flesh-coloured
            return replace(scene, skin=torch.where(cover > 0.5, 1, UNKNOWN))
        photo, mark = skin.add_hair(rng, scene.photo) if chance(rng, 0.3) else scene.photo, scene.mark
        if chance(rng, 0.28):
            photo, rim = skin.through_dermoscope(rng, photo)
            mark = torch.maximum(mark, rim)
        elif chance(rng, 0.55):
            cover, shading = skin.draw_body(rng, self.shape)
            behind = scenes.draw_cloth(rng, self.shape) if chance(rng, 0.25) else self._surface()
            photo, mark = torch.lerp(behind, photo * shading, cover), mark * cover
        return replace(scene, photo=self._unevenly_lit(photo), skin=cover, mark=mark)

    def page(self) -> Scene:
        """A printed page, slightly askew, perhaps on a desk."""
        rng, nothing = self.rng, torch.zeros(self.shape)
        page = draw_document(rng, 3 * self.size // 2, self._surface)
        zoom = rng.uniform(1, 1.35) if chance(rng, 0.3) else rng.uniform(0.7, 1)
        angle = rng.normal(0, 0.2 if chance(rng, 0.2) else 0.02)
        planes = torch.cat([blurred(page, rng.uniform(0.4, 0.9)), torch.ones_like(page[:1])])
        view = random_view(rng, planes, self.size, zoom, angle, 0.05, "zeros", 0.01 * rng.random()).clamp(0, 1)
        photo = view[:3] + (1 - view[3]) * self._surface() * rng.uniform(0.3, 1)
        return Scene(photo.clamp(0, 1), page_matte(rng, self.shape), nothing, nothing, is_indoors=True)

    def _surface(self, item: Item | None = None, least_zoom: float = 0.3) -> Tensor:
        if item is None:
            item = self.items[self.rng.integers(len(self.items))]
            if isinstance(item, Portrait) or chance(self.rng, 0.15):
                return scenes.draw_plain(self.rng, self.shape)
        return scenes.recoloured(self.rng, view_of(self.rng, item.clean / 255, self.size, least_zoom))

    def _marked(self, scene: Scene, kind: str, where: Tensor | float = 1.0) -> Scene:
        patch = skin.draw_mark_shape(self.rng, self.shape, kind)
        photo = torch.lerp(scene.photo, skin.add_mark(self.rng, scene.photo, patch, kind), where)
        return replace(scene, photo=photo, mark=torch.maximum(scene.mark, patch * where))

    def _unevenly_lit(self, photo: Tensor) -> Tensor:
        """A gradual fall of the light is no cast shadow."""
        falloff = 1 + 0.14 * self.rng.random() ** 2 * clouds(self.rng, 3, self.shape)
        vignette = 1 - 0.2 * self.rng.random() ** 2 * coordinates(self.shape).square().sum(0)
        return (photo * falloff * vignette).clamp(0, 1)
