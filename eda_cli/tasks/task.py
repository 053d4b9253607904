"""What the commands, the API, jobs, reports, training and evaluation ask of a task. No torch, and no NumPy."""

from __future__ import annotations

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager
from dataclasses import fields
from math import inf
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, ClassVar, Generic, NamedTuple, TypeVar

from eda_cli.errors import FORCE, EdaError
from eda_cli.settings import COMMON, DEFAULTS, Settings

if TYPE_CHECKING:
    import numpy as np

    from eda_cli.image import Image, Photo
    from eda_cli.io import Source
    from eda_cli.runtime.model import Model, Networks
    from eda_cli.tasks.scores import Scores, Shown, View
    from eda_cli.training.objective import Objective
    from eda_cli.training.recipe import Recipe

MASK = "mask"
UNCERTAINTY = "uncertainty"
UNCERTAIN, UNFAMILIAR = "uncertain", "unfamiliar"
COMMON_FLAGS = MappingProxyType(
    {UNCERTAIN: "The model's own estimates disagree.", UNFAMILIAR: "The model was trained on few images like this."}
)
AUTO = "auto"
PAPER = Path("paper")
NOTHING: Mapping = MappingProxyType({})

Subject = TypeVar("Subject", "Image", "Photo")
Progress = Callable[[int, int], None]
"""Called with the parts of a job that are done, and their total."""


class FileOption(NamedTuple):
    """A file that a task reads or writes beside its image."""

    role: str
    """Its name in records, jobs files and output names."""
    flag: str
    help: str
    is_scan: bool = False
    """Whether it is restored like any other image when an input folder holds it."""
    takes_auto: bool = False
    """Whether its flag alone, or `auto` in place of a path, asks the task to find what the file would hold."""

    def is_auto(self, value: object, folder: Path = Path()) -> bool:
        """Whether a value as it was typed, for a path from `folder`, is the word. A `Path` never is."""
        if not (self.takes_auto and isinstance(value, str) and value == AUTO):
            return False
        if (folder / AUTO).exists():
            raise EdaError(
                f"{AUTO} could mean {(folder / AUTO).absolute()}, or to find the {self.role}; "
                f"write ./{AUTO} for the first, or give no {self.role} for the second"
            )
        return True


def uncertainty_option(unit: str) -> FileOption:
    """The side output that any task may offer."""
    return FileOption(UNCERTAINTY, "--uncertainty", f"Also write the expected error, in {unit}. It takes longer.")


class Companion(NamedTuple):
    """Another scan on which a job's result depends."""

    role: str
    source: Source


class Inputs(NamedTuple, Generic[Subject]):
    """What a job has read."""

    before: Subject
    mask: np.ndarray | None = None
    """Boolean: on a scan's 3-D grid, or (row, column) of any size for a photo."""
    companion: tuple[Companion, Image] | None = None
    companion_mask: np.ndarray | None = None
    """In place of `mask`, where the mask fits the companion's grid."""


class Restored(NamedTuple):
    """What a task makes of its inputs."""

    values: np.ndarray
    """Voxels or pixels, shaped like the input's."""
    sides: Mapping[str, np.ndarray] = NOTHING
    """The side outputs by role: (x, y, z) for a scan, and (row, column) for a photo."""
    notes: tuple[str, ...] = ()
    recorded: Mapping[str, int] = NOTHING
    """Further keys for the provenance record."""
    disagreement: float = 0
    """In the task's unit: how far apart the estimates lay that were made anyway, such as those of mirrored views."""


class Assessment(NamedTuple):
    """What a script or a reviewer should know of one result."""

    figures: dict[str, float]
    """With their units in their names. The first says how much was changed."""
    flags: tuple[str, ...] = ()
    """Reasons to look at it, as keys of `Task.flags` or `COMMON_FLAGS`."""


class Calibration(NamedTuple):
    """A voxel's expected error is a weighted sum. `benchmarks/trust.py` fits the weights to a task's bundled model."""

    spread: float
    """On how far other draws lie from the result."""
    change: float
    """On the size of the correction."""
    floor: float
    """Wherever anything was corrected."""
    disagreement: float = inf
    """Above this a result is flagged as uncertain."""


class Trial(NamedTuple, Generic[Subject]):
    """A result, and what to compare it with. Every array lies on the result's grid."""

    result: Subject
    truth: np.ndarray | None
    before: np.ndarray | None = None
    mask: np.ndarray | None = None
    labels: np.ndarray | None = None
    tissues: tuple[int, int] = (2, 3)
    with_peer: bool = False


class Task(ABC, Generic[Subject]):
    """One kind of degradation. Each method imports its heavy modules when it is first called."""

    name: ClassVar[str]
    summary: ClassVar[str]
    """The first line of its command's help."""
    description: ClassVar[str]
    """For the headers of its outputs."""
    bids_label: ClassVar[str]
    takes: ClassVar[str]
    """Its inputs, in words."""
    takes_photos: ClassVar[bool] = False
    modality: ClassVar[str | None] = None
    """The DICOM code of its scans."""
    settings: ClassVar[tuple[str, ...]] = ()
    """The fields of `Settings` that it takes beside the common ones."""
    side_inputs: ClassVar[tuple[FileOption, ...]] = ()
    side_outputs: ClassVar[tuple[FileOption, ...]] = ()
    """The first is the API's `side_output`."""
    flags: ClassVar[Mapping[str, str]] = NOTHING
    """Each code that `assess` can give, with its meaning in a sentence."""
    unit: ClassVar[str] = "levels"
    """Of a correction, as it ends the name of a figure."""
    calibration: ClassVar[Calibration] = Calibration(1, 0, 0)
    side_models: ClassVar[tuple[str, ...]] = ()
    """Folders within the bundled model's, whose models have a say in the results of every `--model`."""
    effects: ClassVar[tuple[str, ...]] = ()
    """What `eda simulate --with` takes."""
    peer: ClassVar[str | None] = None
    """The usual method, which `eda evaluate --peer` runs."""
    scores_labels: ClassVar[bool] = False
    has_probes: ClassVar[bool] = False
    shared_voxels: ClassVar[int] = 2**26
    """The most in all the jobs that a CPU computes at once."""

    def check(self, settings: Settings, given: Collection[str] = ()) -> None:
        """Refuse settings, and side files by role, that this task cannot honour. Every entry point calls this."""
        for name in (setting.name for setting in fields(settings)):
            if name not in (*COMMON, *self.settings) and getattr(settings, name) != getattr(DEFAULTS, name):
                raise EdaError(f"{self.name} does not take {name}; leave it out")
        for role in set(given) - {option.role for option in (*self.side_inputs, *self.side_outputs)}:
            raise EdaError(f"{self.name} does not take {role}; leave it out")

    def why_unsuitable(self, source: Source, settings: Settings, was_named: bool) -> str | None:
        """What the header or the name alone shows."""
        from eda_cli import io

        if source.format == io.UNREADABLE:
            return None
        is_picture, wanted = source.format in io.PHOTO_FORMATS, f"{self.name} takes {self.takes}"
        if self.takes_photos:
            return None if source.is_photo else f"it is a {source.format} scan; {wanted}"
        if source.unsuitable and not io.is_guess(source.unsuitable):
            return f"it is {source.unsuitable}; {wanted}"
        if settings.force:
            return None
        if source.unsuitable:
            return f"it is {source.unsuitable}; {wanted}; {FORCE}"
        if self.modality and source.modality not in (None, self.modality):
            return f"its modality is {source.modality}; {wanted}; {FORCE}"
        if is_picture and not was_named and not settings.window:
            remedy = "give --window LEVEL WIDTH" if "window" in self.settings else "name it"
            return f"it is a picture; if it is a scan, {remedy}; {FORCE}"
        return None

    def check_values(self, image: Image, settings: Settings) -> None:
        """Refuse a scan whose real-world values suggest another kind. Every entry point calls this."""
        from eda_cli.tasks.values import check_values_suit

        if self.modality and not settings.force:
            check_values_suit(self.modality, image)

    def companions(self) -> Callable[[Source, Mapping[str, Path]], Companion | None]:
        """For one call: what finds a scan's companion, from its side inputs or among its neighbours."""
        return lambda source, given: None

    def running(self, settings: Settings) -> AbstractContextManager[Model]:
        """The model that the settings ask for, with their device, precision and threads."""
        from eda_cli.runtime.model import running

        return running(self.name, self.networks(), settings)

    def recipe(self, path: Path | None = None, start: Path | None = None, folder: Path | None = None) -> Recipe:
        """That of the model `start` or the bundled one, changed by the file `path`, for a run in `folder`."""
        from eda_cli.training.checkpoint import base_recipe
        from eda_cli.training.recipe import read_recipe

        if path == PAPER:
            return read_recipe(self.name, "", Path(inspect.getfile(type(self))).with_name("paper.toml"))
        return read_recipe(self.name, base_recipe(self.name, start, folder), path)

    @abstractmethod
    def networks(self) -> Networks:
        """By the `kind` in a model's config."""

    @abstractmethod
    def restore(self, inputs: Inputs[Subject], model: Model, settings: Settings, progress: Progress) -> Restored:
        """One image. The inputs stay as they are."""

    @abstractmethod
    def objective(self, recipe: Recipe) -> Objective:
        """Its examples and its loss."""

    @abstractmethod
    def simulate(self, rng: np.random.Generator, clean: Subject, effects: Collection[str]) -> dict[str, Subject]:
        """A case by role: `truth`, any others such as `mask`, and last the degraded `input`."""

    @abstractmethod
    def score(self, trial: Trial[Subject]) -> dict[str, Scores]:
        """By method: the input, the result and the peer."""

    @abstractmethod
    def assess(self, inputs: Inputs[Subject], restored: Restored) -> Assessment:
        """For every job, so it must cost far less than restoring."""

    @abstractmethod
    def view(self, inputs: Inputs[Subject], restored: Restored) -> View:
        """What a report shows. A job that was already finished has no side outputs at hand."""

    def review(self, inputs: Inputs[Subject], restored: Restored) -> Assessment:
        """The task's own assessment, and what its model's disagreement adds."""
        figures, flags = self.assess(inputs, restored)
        doubts = (UNCERTAIN,) * bool(restored.disagreement > self.calibration.disagreement)
        return Assessment(figures | {f"disagreement_{self.unit}": restored.disagreement}, flags + doubts)

    def with_stated_axes(self, scan: Image) -> Image:
        """With an affine that says what the task would otherwise guess, so that it still holds in a mirror."""
        return scan

    def correction(self, inputs: Inputs[Subject], restored: Restored) -> np.ndarray:
        """What was done to each voxel, signed and in the task's unit. An axis beyond the grid's may follow."""
        import numpy as np

        from eda_cli.image import Photo

        if isinstance(inputs.before, Photo):
            return (restored.values - inputs.before.pixels.astype(np.float32)) * np.float32(
                255 / np.iinfo(restored.values.dtype).max
            )
        with np.errstate(invalid="ignore"):
            return np.nan_to_num(np.subtract(restored.values, inputs.before.voxels, dtype=np.float32), copy=False)

    def probe(self, scan: Image, model: Model, with_peer: bool) -> dict[str, Scores]:
        """By method, the errors on known changes that are added to a scan without a truth."""
        return {}

    def demo(self, rng: np.random.Generator, settings: Settings) -> Shown | None:
        """A phantom before and after, if the task has one."""
        return None
