"""Bias field correction of MRI."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING

from eda_cli.errors import EdaError
from eda_cli.settings import Settings
from eda_cli.tasks.task import (
    MASK,
    UNCERTAINTY,
    Assessment,
    Calibration,
    Companion,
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
    from eda_cli.io import Source
    from eda_cli.runtime.model import Model, Networks
    from eda_cli.tasks.scores import Scores, Shown, View
    from eda_cli.training.objective import Objective
    from eda_cli.training.recipe import Recipe

FIELD, FIELD_FROM, APPLY_FIELD = "field", "field_from", "apply_field"
NO_ERROR_KNOWN = "--apply-field fits no field, so its error is not known; leave out --uncertainty"
FIELD_KINDS = ("basis", "smooth", "array")


def check_one_way_to_the_field(given: Collection[str]) -> None:
    """A saved field is not fitted, so nothing else can have a say in it."""
    if APPLY_FIELD in given and UNCERTAINTY in given:
        raise EdaError(NO_ERROR_KNOWN)
    if APPLY_FIELD in given and len(given) > 1:
        raise EdaError("--apply-field fits no field, so --mask and --field-from would be ignored; leave them out")


class BiasTask(Task["Image"]):
    name = "bfc"
    summary = "Correct the bias field of MRI scans."
    description = "EDA bias field correction"
    bids_label = "biascorr"
    takes = "MR magnitude images"
    modality = "MR"
    settings = ("roi", "dtype")
    side_inputs = (
        FileOption(MASK, "--mask", "Fit the field here only. All voxels are corrected."),
        FileOption(FIELD_FROM, "--field-from", "Fit the field to this scan in the same space.", is_scan=True),
        FileOption(APPLY_FIELD, "--apply-field", "Divide by this saved field, resampled if need be."),
    )
    side_outputs = (
        FileOption(FIELD, "--field", "Also write the field: to this file, or into this folder."),
        FileOption(MASK, "--save-mask", "Also write the foreground that was used."),
        uncertainty_option("per cent"),
    )
    flags = MappingProxyType({"strong_field": "The field is very strong."})
    unit = "pct"
    calibration = Calibration(spread=1.0, change=0, floor=2.2, disagreement=3.8)
    effects = (*FIELD_KINDS, "labels", "lesion", "thick-slices", "single-slice", "partial-view", "no-noise")
    peer = "N4"
    scores_labels = True
    has_probes = True

    def check(self, settings: Settings, given: Collection[str] = ()) -> None:
        super().check(settings, given)
        check_one_way_to_the_field(given)

    def companions(self) -> Callable[[Source, Mapping[str, Path]], Companion | None]:
        from eda_cli.tasks.bfc.guides import Guides

        return Guides()

    def networks(self) -> Networks:
        from eda_cli.tasks.bfc.network import NETWORKS

        return NETWORKS

    def restore(self, inputs: Inputs[Image], model: Model, settings: Settings, progress: Progress) -> Restored:
        from eda_cli.tasks.bfc.sharing import restore

        return restore(inputs, model, settings)

    def objective(self, recipe: Recipe) -> Objective:
        from eda_cli.tasks.bfc.training import BiasObjective

        return BiasObjective(recipe)

    def simulate(self, rng: np.random.Generator, clean: Image, effects: Collection[str]) -> dict[str, Image]:
        from eda_cli.tasks.bfc.physics import simulate

        return simulate(rng, clean, effects)

    def score(self, trial: Trial[Image]) -> dict[str, Scores]:
        from eda_cli.tasks.bfc.scores import score

        return score(trial)

    def probe(self, scan: Image, model: Model, with_peer: bool) -> dict[str, Scores]:
        from eda_cli.tasks.bfc.probes import probe

        return probe(scan, model, with_peer)

    def assess(self, inputs: Inputs[Image], restored: Restored) -> Assessment:
        from eda_cli.tasks.bfc.review import assess

        return assess(inputs.before, restored.sides[FIELD])

    def correction(self, inputs: Inputs[Image], restored: Restored) -> np.ndarray:
        from eda_cli.tasks.bfc.review import correction

        if inputs.companion and inputs.companion[0].role == APPLY_FIELD:
            raise EdaError(NO_ERROR_KNOWN)
        return correction(restored.sides[FIELD], restored.sides[MASK])

    def view(self, inputs: Inputs[Image], restored: Restored) -> View:
        from eda_cli.tasks.bfc.review import view

        return view(
            inputs.before, restored.values, restored.sides.get(MASK, inputs.mask), restored.sides.get(UNCERTAINTY)
        )

    def demo(self, rng: np.random.Generator, settings: Settings) -> Shown:
        from eda_cli.tasks.bfc.scores import demo

        with self.running(settings) as model:
            return demo(rng, model)
