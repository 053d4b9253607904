"""The first stage: decide whether a job needs doing, and read what it needs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from eda_cli import catalog, io, provenance
from eda_cli.errors import EdaError
from eda_cli.geometry import aligned
from eda_cli.image import Image, Photo
from eda_cli.io.guards import exists_already
from eda_cli.jobs.collections import first_of_collection
from eda_cli.jobs.job import Job
from eda_cli.settings import DEFAULTS, Settings

RESULT = "result"
SIDE_ROLES = {"bfc": "field", "mar": "mask", "shadow": "mask"}
TASK_SETTINGS = {"bfc": ("dtype",), "mar": ("dtype", "threshold", "window"), "shadow": ("strength",)}
ASPECT_TOLERANCE = 1.05


@dataclass(frozen=True)
class Inputs:
    before: Any
    """An Image, or for shadow a Photo."""
    mask: np.ndarray | None
    guide: Image | None = None


def identity_of(job: Job, settings: Settings) -> dict[str, Any]:
    """The part of a provenance record that decides the result, as it reads back from JSON."""
    if job.source.problem:
        raise EdaError(job.source.problem)
    config = catalog.read_config(job.task, settings.model)
    chosen = {name: getattr(settings, name) for name in ("precision", *TASK_SETTINGS[job.task])}
    guide = _guide_of(job)
    return {
        "task": job.task,
        "model": {"name": config.name, "sha256": config.sha256},
        "settings": {"steps": settings.steps or config.steps}
        | {name: list(value) if isinstance(value, tuple) else value for name, value in chosen.items()}
        | ({"field_from_sha256": provenance.hash_files(guide.files)} if guide else {}),
        "input_sha256": provenance.hash_files(job.source.files),
        "mask_sha256": job.mask and provenance.hash_files(mask_files(job.mask)),
    }


def missing_outputs(job: Job, settings: Settings, identity: dict[str, Any], overwrite: bool) -> dict[str, Path]:
    """The outputs to write, by role. One that is there with the same identity is finished."""
    missing = {}
    for role, path in ((SIDE_ROLES[job.task], job.side_output), (RESULT, job.output)):
        if path is None:
            continue
        record = io.existing_record(path) or {}
        differing = [name for name, value in (identity | {"role": role}).items() if record.get(name) != value]
        if not differing:
            continue
        io.check_writable(job.source, path, settings.dtype if role == RESULT else None)
        if not overwrite and io.is_occupied(path, job.source):
            raise exists_already(path, _difference(differing[0], record, identity) if record else "")
        missing[role] = path
    return missing


def read_inputs(job: Job, settings: Settings) -> Inputs:
    if job.task == "shadow":
        photo = io.read_photo(job.source)
        return Inputs(photo, _photo_mask(job.mask, photo) if job.mask else None)
    image = io.read_image(job.source, window=settings.window)
    guide = _guide_of(job)
    mask = io.read_mask(job.mask, image) if job.mask else None
    return Inputs(image, mask, _read_guide(guide, image) if guide else None)


def read_result(job: Job, settings: Settings) -> np.ndarray:
    """The values of a finished job's output."""
    source = next(source for source in io.find_sources(job.output) if source.is_output)
    if job.task == "shadow":
        return io.read_photo(source).pixels
    return io.read_image(source, window=settings.window if source.format in io.PHOTO_FORMATS else None).voxels


def mask_files(path: Path) -> list[Path]:
    return [file for source in io.find_sources(path) for file in source.files]


def check_mask_aspect(mask: np.ndarray, pixels: np.ndarray) -> None:
    """A mask may be scaled, or squeezed into a square as segmentation models do, but not turned or cropped."""
    (rows, columns), (photo_rows, photo_columns) = mask.shape, pixels.shape[:2]
    expected = rows * photo_columns / photo_rows
    if rows != columns and abs(columns - expected) > max((ASPECT_TOLERANCE - 1) * expected, 1.5):
        raise EdaError(
            f"the mask is {columns}x{rows} and the photo displays as {photo_columns}x{photo_rows}, "
            "so they show different things; draw the mask on the whole photo, the way up that it displays"
        )


def _difference(name: str, record: dict[str, Any], identity: dict[str, Any]) -> str:
    """Where a setting differs, its stored value is what a user needs in order to resume."""
    if name == "settings" and isinstance(stored := record.get(name), dict):
        for setting, value in identity[name].items():
            if setting in vars(DEFAULTS) and stored.get(setting) != value:
                return f", made with {setting} {stored.get(setting)} and not {value}"
        return ", made with the field of another scan or version of it"
    return f", made with a different {name.removesuffix('_sha256')}"


def _photo_mask(path: Path, photo: Photo) -> np.ndarray:
    mask = io.read_photo_mask(path)
    check_mask_aspect(mask, photo.pixels)
    return mask


def _guide_of(job: Job) -> io.Source | None:
    """BIDS keeps each echo in its own file. They share the first one's field, so that their ratios stay true."""
    if job.task != "bfc" or job.source.format != "nifti":
        return None
    first = first_of_collection(job.source.path)
    return None if first == job.source.path else io.find_sources(first)[0]


def _read_guide(source: io.Source, image: Image) -> Image:
    guide = io.read_image(source)
    volume = guide.voxels if guide.voxels.ndim == 3 else guide.voxels.mean(3, dtype=np.float32)
    voxels = aligned(Image(volume, guide.affine), f"{source.name}, whose field it shares,", image, "this scan")
    return Image(voxels, image.affine, notes=(f"It shares the bias field of {source.name}.",))
