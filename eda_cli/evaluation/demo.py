"""All three tasks on phantoms, with the error before and after."""

from dataclasses import dataclass

import numpy as np
from PIL.Image import Image as Picture

from eda_cli import restore
from eda_cli.evaluation import measures
from eda_cli.geometry import LPS_TO_RAS
from eda_cli.image import Image
from eda_cli.report import drawing, views
from eda_cli.settings import Settings
from eda_cli.simulation import cases, phantoms
from eda_cli.simulation.shadow import DAYLIGHT, shade

TILE = 260


@dataclass(frozen=True)
class Shown:
    task: str
    measure: str
    before: float
    after: float
    view: views.View


def run_demo(settings: Settings) -> tuple[list[Shown], Picture]:
    shown = [show(np.random.default_rng(0), settings) for show in (_bfc, _mar, _shadow)]
    return shown, drawing.stacked([drawing.strip(each.view.tiles[:3], TILE) for each in shown])


def _bfc(rng: np.random.Generator, settings: Settings) -> Shown:
    case = cases.bias_case(rng, phantoms.head_scan(rng, (128, 128, 128)), ["array"])
    before, truth, body = case.degraded.numpy(), case.truth.numpy(), case.mask.numpy()
    after = restore.bfc(before, settings=settings).voxels
    first, second = (measures.bias_scores(voxels, truth, body)["field_error_pct"] for voxels in (before, after))
    return Shown("bfc", "field error, %", first, second, views.bfc_view(Image(before), after, None))


def _mar(rng: np.random.Generator, settings: Settings) -> Shown:
    case = cases.metal_case(rng, phantoms.pelvis_slice(rng, 512)[None], 0.75, 1, ["screws", "fan"])
    before, truth, metal = case.degraded.numpy(), case.truth.numpy(), case.mask.numpy()
    after = restore.mar(before.T, LPS_TO_RAS, settings=settings)
    first, second = (measures.metal_scores(hu, truth, metal)["body_mae_hu"] for hu in (before, after.voxels.T))
    view = views.mar_view(Image(before.T, LPS_TO_RAS), after.voxels, after.metal)
    return Shown("mar", "error in the body, HU", first, second, view)


def _shadow(rng: np.random.Generator, settings: Settings) -> Shown:
    lit, matte = phantoms.paving(rng, (480, 640)), phantoms.tree_shadow(rng, (480, 640))
    before, truth = phantoms.as_pixels(shade(lit, matte, DAYLIGHT)), phantoms.as_pixels(lit)
    after = restore.shadow(before, settings=settings)
    first, second = (
        measures.shadow_scores(p, truth, matte.numpy() > 0.5)["lab_error_shadow"] for p in (before, after.pixels)
    )
    return Shown(
        "shadow", "Lab error in the shadow", first, second, views.shadow_view(before, after.pixels, after.shadow)
    )
