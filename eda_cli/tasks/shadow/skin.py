"""Drawn skin of every tone, and the marks on it that are dark without being shadows.

Photos are (3, row, column) from 0 to 1. Places and lengths are in a picture that runs from -1 to 1.
"""

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor

from eda_cli.tasks.shadow.documents import draw_text
from eda_cli.tasks.shadow.shapes import draw_silhouette, fractal, softened, stretched, turned
from eda_cli.training.draws import Rng, blurred, chance, clouds, coordinates, log_uniform, normal

TONES = ((244, 222, 208), (228, 180, 152), (204, 152, 114), (164, 114, 80), (114, 76, 54), (66, 46, 38))
"""From the lightest skin to the darkest, in sRGB."""
PIGMENTS = {
    "mole": (0.55, 1, 1.35),
    "melanoma": (0.95, 1.15, 1.15),
    "blue naevus": (1.15, 1, 0.8),
    "bruise": (0.8, 1.1, 0.65),
    "wound": (0.35, 1.3, 1.25),
    "birthmark": (0.4, 0.85, 0.8),
    "tattoo": (1.05, 1, 0.92),
}
"""How much of red, green and blue each mark absorbs."""
BLOOD, MELANIN, BILE = (0.25, 1, 0.8), PIGMENTS["mole"], (0.1, 0.2, 0.9)


def _rgb(values: tuple[float, ...] | list[float]) -> Tensor:
    return torch.tensor(values).float()[:, None, None]


def draw_skin(rng: Rng, shape: tuple[int, int], tone: float, texture: Tensor | None = None) -> Tensor:
    """`tone` runs from 0, the lightest, to 1. A photo of any `texture` lends its fine grain."""
    colour = _rgb([np.interp(tone, np.linspace(0, 1, len(TONES)), level) / 255 for level in zip(*TONES, strict=True)])
    flush = rng.normal(0, 0.04) + log_uniform(rng, 0.004, 0.035) * fractal(rng, shape, (4, 11, 35), -0.3)
    pores = log_uniform(rng, 0.003, 0.045) * fractal(rng, shape, (45, 110, 230), rng.uniform(-0.5, 1))
    if texture is not None:
        grain = (texture.mean(0) + 0.05).log()
        grain = grain - blurred(grain, rng.uniform(1, 3))
        pores = pores / 2 + (log_uniform(rng, 0.005, 0.03) * grain / (grain.std() + 1e-3)).clamp(-0.08, 0.08)
    if chance(rng, 0.3):  # furrows and wrinkles
        furrows = stretched(normal(rng, int(rng.integers(3, 30)), int(rng.integers(12, 60))), shape)
        pores = pores - rng.uniform(0.02, 0.12) * (-((furrows / 0.2) ** 2)).exp()
    freckles = chance(rng, 0.35) * (clouds(rng, int(rng.integers(25, 100)), shape) - rng.uniform(1, 2.3)).clamp(0, 0.6)
    curvature = 0.3 * rng.random() ** 2 * turned(rng, coordinates(shape), (0, 0))[0] ** 2
    absorbed = flush * _rgb(BLOOD) + rng.random() * freckles * _rgb(MELANIN) + curvature * _rgb((0.85, 1, 1.1))
    lilac = rng.normal(0.02, 0.1) * _rgb((0, -0.1, 1))  # polarised light makes skin lilac, and a lamp yellow
    return (colour * (0.02 * normal(rng, 3, 1, 1) + lilac + pores - absorbed).exp()).clamp(0, 1)


def draw_patch(rng: Rng, shape: tuple[int, int], centre: tuple[float, float], radius: float) -> Tensor:
    """A boolean blot, from round to ragged."""
    along, across = turned(rng, coordinates(shape), centre)
    cells = [min(int(count / radius) + 2, 128) for count in (1.5, 5, 14)]
    ragged = 0.3 * rng.random() ** 1.5 * fractal(rng, shape, cells, rng.uniform(-1, -0.2))
    return torch.hypot(along, across * log_uniform(rng, 1, 1.8)) < radius * (1 + ragged)


def add_mark(rng: Rng, skin: Tensor, patch: Tensor, kind: str) -> Tensor:
    """The skin with one of the `PIGMENTS` in the boolean patch."""
    shape, pigment = patch.shape, _rgb(PIGMENTS[kind]) * (1 + 0.07 * normal(rng, 3, 1, 1))
    least, most = {"tattoo": (0.5, 1.5), "bruise": (3, 14), "wound": (0.5, 3)}.get(kind, (0.7, 9))
    softness = log_uniform(rng, least, most)
    cover, mottles = softened(patch, softness), fractal(rng, shape, (7, 20, 55, 120), rng.uniform(-0.8, 0.3))
    cover = (cover + 1.2 * rng.random() * cover * (1 - cover) * mottles).clamp(0, 1)
    mottling = {"tattoo": 0.08, "birthmark": 0.12, "melanoma": 0.45}.get(kind, 0.3) * rng.random()
    depth = log_uniform(rng, 0.3, 2.2) if kind in ("melanoma", "tattoo") else log_uniform(rng, 0.22, 1.4)
    if kind in ("melanoma", "wound") or chance(rng, 0.2):  # several colours
        other = _rgb(list(PIGMENTS.values())[rng.integers(len(PIGMENTS))]) * rng.uniform(0.3, 1.3)
        pigment = torch.lerp(pigment, other, (rng.uniform(1, 5) * clouds(rng, 7, shape) - 1).sigmoid())
    absorbed = depth * cover * (mottling * mottles).exp() * pigment
    if kind != "tattoo" and chance(rng, 0.5):  # a paler rim
        rim = _rgb({"bruise": BILE, "wound": BLOOD}.get(kind, MELANIN))
        absorbed = absorbed + rng.uniform(0.05, 0.4) * rim * (2 * softened(patch, softness + 6)).clamp(max=1) * (
            1 - cover
        )
    marked = skin * (-absorbed).exp()
    if kind != "tattoo" and chance(rng, 0.35):  # a milky veil, scales, or wet glints
        scales = (fractal(rng, shape, (12, 90)) - rng.uniform(0, 2)).clamp(0, 1)
        marked = marked + cover * skin.mean() * (rng.uniform(0, 0.12) + 0.4 * rng.random() * scales) * _rgb(
            (0.9, 1, 1.15)
        )
    return marked.clamp(0, 1)


def draw_mark_shape(rng: Rng, shape: tuple[int, int], kind: str) -> Tensor:
    """Boolean (row, column). It may run out of the picture, or fill most of it."""
    if kind == "tattoo" and chance(rng, 0.4):
        lettering = draw_text(rng, shape, shape[0] * rng.uniform(0.1, 0.6)) > 0.4
        design = lettering if chance(rng, 0.4) else clouds(rng, 10, shape).abs() < rng.uniform(0.1, 0.8)
        return design & draw_patch(rng, shape, (0, 0), rng.uniform(0.5, 1.1))
    if kind in ("tattoo", "birthmark", "bruise") and chance(rng, 0.3):
        return draw_silhouette(rng, shape)
    y, x = rng.normal(0, 0.15, 2) if chance(rng, 0.5) else rng.uniform(-1, 1, 2)
    return draw_patch(rng, shape, (y, x), rng.uniform(0.2, 1.1) if chance(rng, 0.55) else log_uniform(rng, 0.04, 0.4))


def add_hair(rng: Rng, skin: Tensor) -> Tensor:
    """Dark curved strands, or stubble."""
    rows, columns = skin.shape[1:]
    strands, steps = Image.new("L", (2 * columns, 2 * rows)), np.linspace(0, 1, 12)[:, None]
    pen, length, width = ImageDraw.Draw(strands), log_uniform(rng, 0.03, 0.5), int(rng.integers(1, 4))
    lie = rng.normal(0, 1, 2)
    for _ in range(int(log_uniform(rng, 2, 30) / length)):
        points = rng.random(2) + length * (rng.normal(lie, 0.5) * steps + rng.normal(0, 0.5, 2) * steps**2)
        pen.line((points * strands.size).ravel().tolist(), int(rng.integers(120, 256)), width)
    return skin * (1 - rng.uniform(0.3, 0.9) * torch.from_numpy(np.array(strands.reduce(2))) / 255)


def through_dermoscope(rng: Rng, photo: Tensor) -> tuple[Tensor, Tensor]:
    """The photo within a dark rim, and how much of each pixel that hides."""
    y, x = coordinates(photo.shape[1:]) + 0.05 * normal(rng, 2, 1, 1)
    radius = torch.hypot(y * rng.uniform(0.7, 1), x)
    rim = ((radius - rng.uniform(0.85, 1.25)) * log_uniform(rng, 10, 100)).sigmoid()
    dimmed = photo * (-rng.uniform(0, 0.3) * radius**4).exp()
    return torch.lerp(dimmed, photo * rng.uniform(0, 0.3) + rng.uniform(0, 0.1), rim), rim


def draw_body(rng: Rng, shape: tuple[int, int]) -> tuple[Tensor, Tensor]:
    """The share of each pixel that a limb or a trunk covers, and the shading that rounds it."""
    along, across = turned(rng, coordinates(shape), rng.uniform(-0.5, 0.5, 2).tolist())
    width = rng.uniform(0.2, 0.9) * (1 + rng.uniform(-0.25, 0.25) * along)
    body = (across + 0.1 * clouds(rng, 4, shape)).abs() < width if chance(rng, 0.6) else draw_silhouette(rng, shape)
    roundness = (2 * softened(body, rng.uniform(5, 25)) - 1).clamp(0, 1).sqrt()
    return blurred(body, rng.uniform(0.5, 1.2)), 1 - rng.uniform(0, 0.5) * (1 - roundness)


def draw_marked_skin(rng: Rng, shape: tuple[int, int], tone: float, kind: str) -> Tensor:
    """A shadow-free close-up with one mark, and perhaps hair or a dermoscope's rim."""
    photo = add_mark(rng, draw_skin(rng, shape, tone), draw_mark_shape(rng, shape, kind), kind)
    photo = add_hair(rng, photo) if chance(rng, 0.25) else photo
    return through_dermoscope(rng, photo)[0] if chance(rng, 0.25) else photo


def flesh_coloured(photo: Tensor) -> Tensor:
    """Boolean (row, column): has it the colour of skin of some tone, in an ordinary light?"""
    red, green, blue = (blurred(photo, 1) + 0.02).log()
    redness, yellowness = red - green, green - blue
    return (redness > 0.07) & (redness < 0.65) & (yellowness > -0.05) & (yellowness < 0.12 + redness) & (red > -2)
