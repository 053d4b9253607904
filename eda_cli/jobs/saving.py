"""The third stage: write the outputs with their provenance."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from eda_cli import io, provenance
from eda_cli.image import Photo
from eda_cli.jobs.job import Job
from eda_cli.jobs.loading import RESULT

if TYPE_CHECKING:
    from eda_cli.jobs.computing import Computed

DESCRIPTIONS = {"bfc": "EDA bias field correction", "mar": "EDA metal artifact reduction"}


def save(
    job: Job, before: Any, computed: "Computed", outputs: dict[str, Path], identity: dict[str, Any], overwrite: bool
) -> None:
    for role, path in outputs.items():
        record = provenance.make_record(**identity, device=computed.device, precision=computed.precision, role=role)
        record["threads"] = computed.threads
        values = computed.values if role == RESULT else _side_values(computed.side, path)
        if job.task == "shadow":
            photo = replace(before, pixels=values) if role == RESULT else Photo(values[..., None])
            io.write_photo(photo, path, record=record, overwrite=overwrite)
            continue
        io.write_image(
            replace(before, voxels=values),
            path,
            dtype=identity["settings"]["dtype"] if role == RESULT else None,
            record=record,
            description=DESCRIPTIONS[job.task],
            overwrite=overwrite,
        )


def _side_values(side: np.ndarray, path: Path) -> np.ndarray:
    """In a picture, a mask is white."""
    return side * np.uint8(255) if io.format_of(path) in io.PHOTO_FORMATS else side
