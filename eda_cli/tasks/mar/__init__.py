"""Metal artifact reduction in CT."""

from __future__ import annotations

from collections.abc import Collection
from types import MappingProxyType
from typing import TYPE_CHECKING

from eda_cli.errors import EdaError
from eda_cli.settings import Settings
from eda_cli.tasks.task import (
    MASK,
    UNCERTAINTY,
    Assessment,
    Calibration,
    FileOption,
    Inputs,
    Progress,
    Restored,
    Task,
    Trial,
    uncertainty_option,
)

if TYPE_CHECKING:
    import numpy as np

    from eda_cli.image import Image
    from eda_cli.runtime.model import Model, Networks
    from eda_cli.tasks.scores import Scores, Shown, View
    from eda_cli.training.objective import Objective
    from eda_cli.training.recipe import Recipe

IMPLANT_KINDS = ("hip", "screws", "fillings", "wires", "fragments")
BEAMS = ("fan", "parallel")


class MetalTask(Task["Image"]):
    name = "mar"
    summary = "Reduce the metal artifacts of CT scans."
    description = "EDA metal artifact reduction"
    bids_label = "mar"
    takes = "CT scans in HU"
    modality = "CT"
    settings = ("roi", "dtype", "threshold", "window")
    side_inputs = (
        FileOption(MASK, "--metal-mask", "The metal. Alone or with auto, find it.  [default: auto]", takes_auto=True),
    )
    side_outputs = (
        FileOption(MASK, "--save-mask", "Also write the mask: to this file, or into this folder."),
        uncertainty_option("HU"),
    )
    flags = MappingProxyType(
        {"possible_metal": "Metal may have been missed.", "large_change": "The change is very large."}
    )
    unit = "hu"
    calibration = Calibration(spread=2.28, change=0, floor=2.43, disagreement=150)
    effects = (*IMPLANT_KINDS, *BEAMS, "extended-scale")
    peer = "NMAR"
    shared_voxels = 2**21  # a longer scan does better to share the threads among its own slices

    def check(self, settings: Settings, given: Collection[str] = ()) -> None:
        super().check(settings, given)
        if MASK in given and settings.threshold is not None:
            raise EdaError("--metal-mask and --threshold both say where the metal is; give one of them")

    def networks(self) -> Networks:
        from eda_cli.tasks.mar.network import NETWORKS

        return NETWORKS

    def restore(self, inputs: Inputs[Image], model: Model, settings: Settings, progress: Progress) -> Restored:
        from eda_cli.tasks.mar.restore import restore

        return restore(inputs, model, settings, progress)

    def objective(self, recipe: Recipe) -> Objective:
        from eda_cli.tasks.mar.training import MetalObjective

        return MetalObjective(recipe)

    def simulate(self, rng: np.random.Generator, clean: Image, effects: Collection[str]) -> dict[str, Image]:
        from eda_cli.tasks.mar.physics.cases import simulate

        return simulate(rng, clean, effects)

    def score(self, trial: Trial[Image]) -> dict[str, Scores]:
        from eda_cli.tasks.mar.scores import score

        return score(trial)

    def assess(self, inputs: Inputs[Image], restored: Restored) -> Assessment:
        from eda_cli.tasks.mar.restore import NO_METAL
        from eda_cli.tasks.mar.review import assess

        return assess(inputs.before, restored.values, restored.sides[MASK], bool(set(restored.notes) - {NO_METAL}))

    def with_stated_axes(self, scan: Image) -> Image:
        from eda_cli.tasks.mar.review import with_stated_axes

        return with_stated_axes(scan)

    def view(self, inputs: Inputs[Image], restored: Restored) -> View:
        from eda_cli.tasks.mar.review import view

        return view(
            inputs.before, restored.values, restored.sides.get(MASK, inputs.mask), restored.sides.get(UNCERTAINTY)
        )

    def demo(self, rng: np.random.Generator, settings: Settings) -> Shown:
        from eda_cli.tasks.mar.scores import demo

        with self.running(settings) as model:
            return demo(rng, model)
