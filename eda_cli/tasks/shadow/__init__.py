"""Removal of cast shadows from photos."""

from __future__ import annotations

from collections.abc import Collection
from types import MappingProxyType
from typing import TYPE_CHECKING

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

    from eda_cli.image import Photo
    from eda_cli.runtime.model import Model, Networks
    from eda_cli.tasks.scores import Scores, Shown, View
    from eda_cli.training.objective import Objective
    from eda_cli.training.recipe import Recipe


class ShadowTask(Task["Photo"]):
    name = "shadow"
    summary = "Remove cast shadows from photos."
    description = "EDA shadow removal"
    bids_label = "shadowfree"
    takes = "photos"
    takes_photos = True
    settings = ("strength",)
    side_inputs = (FileOption(MASK, "--mask", "The shadow, in white.  [default: found]"),)
    side_outputs = (
        FileOption(MASK, "--save-mask", "Also write the mask: to this file, or into this folder."),
        uncertainty_option("levels of 255"),
    )
    flags = MappingProxyType({"unchanged": "Nothing was changed.", "large_change": "Most of the photo was brightened."})
    calibration = Calibration(spread=0.41, change=0.04, floor=8.1, disagreement=11)
    side_models = ("judge",)
    effects = ("document", "dark-object")

    def networks(self) -> Networks:
        from eda_cli.tasks.shadow.network import NETWORKS

        return NETWORKS

    def restore(self, inputs: Inputs[Photo], model: Model, settings: Settings, progress: Progress) -> Restored:
        from eda_cli.tasks.shadow.restore import restore

        return restore(inputs, model, settings.strength)

    def objective(self, recipe: Recipe) -> Objective:
        from eda_cli.tasks.shadow.training import ShadowObjective

        return ShadowObjective(recipe)

    def simulate(self, rng: np.random.Generator, clean: Photo, effects: Collection[str]) -> dict[str, Photo]:
        from eda_cli.tasks.shadow.scenes import simulate

        return simulate(rng, clean, effects)

    def score(self, trial: Trial[Photo]) -> dict[str, Scores]:
        from eda_cli.tasks.shadow.scores import score

        return score(trial)

    def assess(self, inputs: Inputs[Photo], restored: Restored) -> Assessment:
        from eda_cli.tasks.shadow.review import assess

        return assess(inputs.before.pixels, restored.values)

    def view(self, inputs: Inputs[Photo], restored: Restored) -> View:
        from eda_cli.tasks.shadow.review import view

        return view(
            inputs.before.pixels,
            restored.values,
            restored.sides.get(MASK, inputs.mask),
            restored.sides.get(UNCERTAINTY),
        )

    def demo(self, rng: np.random.Generator, settings: Settings) -> Shown:
        from eda_cli.tasks.shadow.scores import demo

        with self.running(settings) as model:
            return demo(rng, model)
