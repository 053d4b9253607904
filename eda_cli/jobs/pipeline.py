"""One image from its files to its outputs, in three stages that a batch can overlap: load, compute, save."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from eda_cli import catalog, io, provenance
from eda_cli.errors import FORCE, EdaError, GuessError, UnsuitableError
from eda_cli.image import Image, Photo, check_mask_aspect
from eda_cli.io import exists_already
from eda_cli.jobs.job import Job, Outcome, Preview, Status, outcome_of
from eda_cli.provenance import Record
from eda_cli.settings import DEFAULTS, Settings
from eda_cli.tasks.task import MASK, UNCERTAINTY, Inputs, Progress, Restored

RESULT = "result"
UP_TO_DATE = "up to date"
ROUNDED = "The expected error was rounded to whole levels; a .tif keeps its fractions."
EMULATED = "This device only emulates bfloat16; --precision float32 is many times quicker."


@dataclass(frozen=True)
class Computed:
    """A task's result, and what computed it."""

    restored: Restored
    device: str
    precision: str
    threads: int
    assessed: Record = field(default_factory=dict)
    """Its figures and flags."""


Compute = Callable[[Job, Inputs], Computed]
Previewer = Callable[[Job, Inputs, Restored], Preview]


def compute(
    job: Job,
    inputs: Inputs,
    settings: Settings,
    progress: Progress = lambda done, total: None,
    check_in: Callable[[], None] = lambda: None,
) -> Computed:
    """The second stage, and the only one that needs torch."""
    import torch

    from eda_cli.runtime.device import has_bfloat16

    with job.task.running(settings) as loaded:
        model = replace(loaded, check_in=check_in)
        restored = job.task.restore(inputs, model, settings, progress)
        if UNCERTAINTY in job.side_outputs:
            from eda_cli.tasks.uncertainty import SEED, expected_error

            sides = {**restored.sides, UNCERTAINTY: expected_error(job.task, inputs, restored, model, settings)}
            restored = restored._replace(sides=sides, recorded={**restored.recorded, "uncertainty_seed": SEED})
        if model.precision == "bfloat16" and not has_bfloat16(model.device):
            restored = restored._replace(notes=(*restored.notes, EMULATED))
        figures, flags = job.task.review(inputs, restored)
        assessed = {"figures": {name: _rounded(value) for name, value in figures.items()}, "flags": list(flags)}
        return Computed(restored, str(model.device), model.precision, torch.get_num_threads(), assessed)


def _rounded(figure: float) -> float:
    return figure if isinstance(figure, int) else round(float(figure), 3)


@dataclass(frozen=True)
class Runner:
    """What all jobs of a run share. It can be sent to another machine."""

    settings: Settings
    overwrite: bool = False
    previewer: Previewer | None = None

    def attempt(self, job: Job, compute: Compute) -> Outcome:
        """`run`, with any error as the outcome, so that one bad file cannot stop a batch."""
        return _attempted(job, lambda: self.run(job, compute))

    def finished(self, job: Job) -> Outcome:
        """`attempt`, for a job that `has_finished`."""
        return _attempted(job, lambda: self._finished(job))

    def rehearse(self, job: Job) -> Outcome:
        """What `attempt` would do, from headers and hashes alone."""
        try:
            missing = _missing_outputs(job, self.settings, _identity_of(job, self.settings), self.overwrite)
        except EdaError as error:
            return _outcome(job, "failed", str(error))
        return _outcome(job, "planned") if missing else _outcome(job, "skipped", UP_TO_DATE)

    def has_finished(self, job: Job) -> bool:
        """The input is hashed only if there is a record to compare it with."""
        return has_record(job) and self.rehearse(job).status == "skipped"

    def run(self, job: Job, compute: Compute) -> Outcome:
        """Load, compute and save whichever of its outputs are missing."""
        seconds: dict[str, float] = {}
        with _timed(seconds, "read"):
            identity = _identity_of(job, self.settings)
            outputs = _missing_outputs(job, self.settings, identity, self.overwrite)
            if not outputs:
                return self._finished(job)
            inputs = _read_inputs(job, self.settings)
        with _timed(seconds, "compute"):
            computed = compute(job, inputs)
        with _timed(seconds, "write"):
            job.accompany(job)  # first, so that an interrupt leaves no scan without its metadata
            while outputs:
                try:
                    self._save(job, inputs.before, computed, outputs, identity)
                    break
                except EdaError:  # which is no failure if another run has just written the same output
                    tried, outputs = outputs, _missing_outputs(job, self.settings, identity, self.overwrite)
                    if len(outputs) >= len(tried):
                        raise
        if not outputs:
            return self._finished(job)
        preview = self.previewer(job, inputs, computed.restored) if self.previewer else None
        notes = inputs.before.notes + computed.restored.notes
        notes += (ROUNDED,) * any(_is_rounded(job, role, path) for role, path in outputs.items())
        return replace(_outcome(job, "done"), notes=notes, seconds=seconds, preview=preview, **computed.assessed)

    def _save(
        self, job: Job, before: Image | Photo, computed: Computed, outputs: dict[str, Path], identity: Record
    ) -> None:
        for role, path in outputs.items():
            record = provenance.make_record(**identity, device=computed.device, precision=computed.precision, role=role)
            record |= {"threads": computed.threads, **computed.assessed, **computed.restored.recorded}
            values = computed.restored.values if role == RESULT else computed.restored.sides[role]
            if values.dtype == bool and io.format_of(path) in io.PHOTO_FORMATS:
                values = values * np.uint8(255)  # in a picture, a mask is white
            if _is_rounded(job, role, path):
                values = values.clip(0, 255).round().astype(np.uint8)
            if isinstance(before, Photo):
                photo = replace(before, pixels=values) if role == RESULT else Photo(values[..., None])
                io.write_photo(photo, path, record=record, description=job.task.description, overwrite=self.overwrite)
            else:
                io.write_image(
                    replace(before, voxels=values),
                    path,
                    dtype=self.settings.dtype if role == RESULT else None,
                    record=record,
                    description=job.task.description,
                    overwrite=self.overwrite,
                )

    def _finished(self, job: Job) -> Outcome:
        job.accompany(job)
        record = io.read_sidecar(job.output) or {}
        outcome = replace(
            _outcome(job, "skipped", UP_TO_DATE), figures=record.get("figures", {}), flags=record.get("flags", [])
        )
        if not self.previewer:
            return outcome
        error = job.side_outputs.get(UNCERTAINTY)
        sides = {UNCERTAINTY: _read_side(job, error)} if error else {}
        restored = Restored(_read_result(job, self.settings), sides)
        return replace(outcome, preview=self.previewer(job, _read_inputs(job, self.settings), restored))


def _is_rounded(job: Job, role: str, path: Path) -> bool:
    """Of the pictures, only a TIFF holds fractions."""
    return job.task.takes_photos and role == UNCERTAINTY and io.format_of(path) != "tiff"


def has_record(job: Job) -> bool:
    """Whether some run has written its output."""
    return os.path.lexists(io.sidecar_of(job.output))


def _attempted(job: Job, work: Callable[[], Outcome]) -> Outcome:
    try:
        return work()
    except EdaError as error:
        # A scan of the task's own modality was meant to be restored, so to leave it out is a failure.
        is_lost = isinstance(error, GuessError) and job.task.modality in (job.source.modality, error.modality)
        if isinstance(error, UnsuitableError) and not job.was_named and not is_lost:
            return outcome_of(job.source, None, "skipped", str(error))
        return _outcome(job, "failed", str(error))
    except Exception as error:
        return _outcome(job, "failed", f"internal error {error!r}; please report it")


def _outcome(job: Job, status: Status, message: str = "") -> Outcome:
    used = {job.companion.role: job.companion.source.path} if job.companion else {}
    return replace(outcome_of(job.source, job.output, status, message), used=used)


@contextmanager
def _timed(seconds: dict[str, float], stage: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    seconds[stage] = round(time.perf_counter() - start, 3)


def _identity_of(job: Job, settings: Settings) -> Record:
    """The part of a provenance record that decides the result, as it reads back from JSON."""
    if job.source.problem:
        raise EdaError(job.source.problem)
    if job.source.doubt and not settings.force:
        raise EdaError(f"{job.source.doubt}; copy the whole series again; {FORCE}")
    config = catalog.read_config(job.task.name, settings.model)
    bundled = catalog.model_folder(job.task.name, None)
    side_models = {name: catalog.read_config(job.task.name, bundled / name) for name in job.task.side_models}
    chosen = {name: getattr(settings, name) for name in ("precision", *job.task.settings) if name != "roi"}
    companion, mask = job.companion, job.side_inputs.get(MASK)
    structures = io.structures_at(mask, job.roi or settings.roi)
    if structures and len(structures.names) > 1:
        chosen["roi"] = structures.chosen  # by number, since a name may hold patient data
    return {
        "task": job.task.name,
        "model": _named(config) | {name: _named(side) for name, side in side_models.items()},
        "settings": {"steps": settings.steps or config.steps}
        | {name: list(value) if isinstance(value, tuple) else value for name, value in chosen.items()}
        | ({f"{companion.role}_sha256": io.hash_files(companion.source.files)} if companion else {}),
        "input_sha256": io.hash_files(job.source.files),
        "mask_sha256": mask and io.hash_files([structures.path] if structures else files_at(mask)),
    }


def _named(model: catalog.ModelConfig) -> Record:
    return {"name": model.name, "sha256": model.sha256}


def _missing_outputs(job: Job, settings: Settings, identity: Record, overwrite: bool) -> dict[str, Path]:
    """The outputs to write, by role. One that is there with the same identity is finished."""
    missing = {}
    for role, path in (*job.side_outputs.items(), (RESULT, job.output)):
        record = io.existing_record(path) or {}
        differing = [name for name, value in (identity | {"role": role}).items() if record.get(name) != value]
        if not differing:
            continue
        is_map = role not in (RESULT, MASK)
        io.check_can_hold(job.source, path, is_photo=job.task.takes_photos, is_result=role == RESULT, is_map=is_map)
        io.check_writable(job.source, path, settings.dtype if role == RESULT else None)
        if io.is_occupied(path, job.source):
            if not record and path not in job.replaceable and not _may_be_own(path):
                raise EdaError(f"{path} exists already, and eda did not write it; move it, or choose another output")
            if not overwrite:
                raise exists_already(path, _difference(differing[0], record, identity) if record else "")
        missing[role] = path
    return missing


def _may_be_own(output: Path) -> bool:
    """By the record inside it, since a sidecar can outlive its image. A series' writer checks each file itself."""
    with suppress(EdaError):
        return output.is_dir() or any(map(io.embedded_record, io.find_sources(output)))
    return False


def _read_inputs(job: Job, settings: Settings) -> Inputs:
    """The first stage."""
    mask_path = job.side_inputs.get(MASK)
    if job.task.takes_photos:
        photo, mask = io.read_photo(job.source), io.read_photo_mask(mask_path) if mask_path else None
        if mask is not None:
            check_mask_aspect(mask, photo.pixels)
        return Inputs(photo, mask)
    image = io.read_image(job.source, window=settings.window)
    job.task.check_values(image, settings)
    companion = (job.companion, io.read_image(job.companion.source)) if job.companion else None
    if mask_path is None:
        return Inputs(image, None, companion)
    roi = job.roi or settings.roi
    if companion:  # which is where the mask is used, so that scans on several grids can share one
        with suppress(EdaError):
            return Inputs(image, None, companion, io.read_mask(mask_path, companion[1], roi))
    return Inputs(image, io.read_mask(mask_path, image, roi), companion)


def _read_result(job: Job, settings: Settings) -> np.ndarray:
    """The values of a finished job's output."""
    source = next(source for source in io.find_sources(job.output) if source.is_output)
    if job.task.takes_photos:
        return io.read_photo(source).pixels
    return io.read_image(source, window=settings.window if source.format in io.PHOTO_FORMATS else None).voxels


def _read_side(job: Job, path: Path) -> np.ndarray:
    values = io.read_image(io.only_source(path)).voxels
    return values[..., 0].T if job.task.takes_photos else values


def files_at(path: Path) -> list[Path]:
    """Every file of the images at a path."""
    return [file for source in io.find_sources(path) for file in source.files]


def _difference(name: str, record: Record, identity: Record) -> str:
    """Where a setting differs, its stored value is what a user needs in order to resume."""
    if name == "settings" and isinstance(stored := record.get(name), dict):
        for setting, value in identity[name].items():
            if setting in vars(DEFAULTS) and stored.get(setting) != value:
                return f", made with {setting} {stored.get(setting)} and not {value}"
        return ", made with the help of another file, or of another version of it"
    return f", made with a different {name.removesuffix('_sha256')}"
