"""Bias field correction of MRI."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from eda_cli.settings import Settings
from eda_cli.tasks.task import MASK, Companion, FileOption, Inputs, Progress, Restored, Task, Trial

if TYPE_CHECKING:
    import numpy as np

    from eda_cli.image import Image
    from eda_cli.io import Source
    from eda_cli.runtime.model import Model, Networks
    from eda_cli.tasks.scores import Scores, Shown, View
    from eda_cli.training.objective import Objective
    from eda_cli.training.recipe import Recipe

FIELD = "field"
FIELD_KINDS = ("basis", "smooth", "array")


class BiasTask(Task["Image"]):
    name = "bfc"
    summary = "Correct the bias field of MRI scans."
    description = "EDA bias field correction"
    bids_label = "biascorr"
    takes = "MR magnitude images"
    modality = "MR"
    settings = ("dtype",)
    side_inputs = (FileOption(MASK, "--mask", "Fit the field here only. All voxels are corrected."),)
    side_outputs = (FileOption(FIELD, "--field", "Also write the field: to this file, or into this folder."),)
    effects = (*FIELD_KINDS, "labels", "lesion", "thick-slices", "single-slice", "partial-view", "no-noise")
    peer = "N4"
    scores_labels = True

    def companions(self) -> Callable[[Source, Mapping[str, Path]], Companion | None]:
        from eda_cli.tasks.bfc.guides import guide_of

        return lambda source, given: guide_of(source)

    def networks(self) -> Networks:
        from eda_cli.tasks.bfc.network import NETWORKS

        return NETWORKS

    def restore(self, inputs: Inputs[Image], model: Model, settings: Settings, progress: Progress) -> Restored:
        from eda_cli.tasks.bfc.restore import restore

        return restore(inputs, model)

    def objective(self, recipe: Recipe) -> Objective:
        from eda_cli.tasks.bfc.training import BiasObjective

        return BiasObjective(recipe)

    def simulate(self, rng: np.random.Generator, clean: Image, effects: Collection[str]) -> dict[str, Image]:
        from eda_cli.tasks.bfc.physics import simulate

        return simulate(rng, clean, effects)

    def score(self, trial: Trial[Image]) -> dict[str, Scores]:
        from eda_cli.tasks.bfc.scores import score

        return score(trial)

    def view(self, inputs: Inputs[Image], restored: Restored) -> View:
        from eda_cli.tasks.bfc.scores import view

        return view(inputs.before, restored.values, inputs.mask)

    def demo(self, rng: np.random.Generator, settings: Settings) -> Shown:
        from eda_cli.tasks.bfc.scores import demo

        with self.running(settings) as model:
            return demo(rng, model)
