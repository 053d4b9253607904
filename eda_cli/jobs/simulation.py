"""Writes simulated cases, named as `eda train` and `eda evaluate` read them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from eda_cli import io, provenance
from eda_cli.errors import EdaError
from eda_cli.image import Image, Photo
from eda_cli.io import stem_of
from eda_cli.jobs.job import Request
from eda_cli.jobs.selection import suitable_at
from eda_cli.settings import DEFAULTS
from eda_cli.tasks.task import Task


@dataclass(frozen=True)
class Simulation:
    """The options of one call of `eda simulate`."""

    task: Task
    seed: int
    count: int = 1
    effects: tuple[str, ...] = ()
    overwrite: bool = False


def simulate(simulation: Simulation, path: Path, folder: Path) -> Iterator[Path]:
    """Yields each degraded file as its case is finished."""
    task = simulation.task
    if unknown := [effect for effect in simulation.effects if effect not in task.effects]:
        raise EdaError(f"--with for {task.name} takes {', '.join(task.effects)}; got {unknown[0]!r}")
    for stem, source in _by_stem(_sources(simulation, path), path, folder).items():
        sha256 = io.hash_files(source.files)
        original = io.read_photo(source) if task.takes_photos else io.read_image(source)
        for seed in range(simulation.seed, simulation.seed + simulation.count):
            rng = np.random.default_rng([seed, int(sha256[:8], 16)])  # each image gets its own draw
            try:
                outputs = task.simulate(rng, original, simulation.effects)
            except EdaError as error:
                raise EdaError(f"{source.path}: {error}") from error
            yield _write(simulation, seed, sha256, outputs, f"{stem}__{seed}")


def _sources(simulation: Simulation, path: Path) -> list[io.Source]:
    sources = io.find_sources(path)
    if "labels" in simulation.effects:  # what is no scan is just what is wanted here
        sources = [replace(source, unsuitable=None) for source in sources]
    return suitable_at(Request(simulation.task, DEFAULTS), path, sources)


def _by_stem(sources: list[io.Source], root: Path, folder: Path) -> dict[Path, io.Source]:
    """Under the path that each one's cases start with."""
    stems: dict[Path, io.Source] = {}
    for source in sources:
        place = source.path.parent if source.path.is_file() else source.path
        stem = folder / (place.relative_to(root) if root.is_dir() else "") / stem_of(Path(source.name))
        if (twin := stems.setdefault(stem, source)) is not source:
            raise EdaError(f"the cases of {twin.path} and {source.path} would share their names; rename one")
    return stems


def _write(simulation: Simulation, seed: int, sha256: str, outputs: dict[str, Image | Photo], prefix: str) -> Path:
    for role, content in outputs.items():
        record = provenance.make_record(
            task=f"simulate {simulation.task.name}",
            model={},
            settings={"seed": seed, "with": list(simulation.effects)},
            device="cpu",
            precision="float32",
            input_sha256=sha256,
            mask_sha256=None,
            role=role,
        )
        path = Path(f"{prefix}_{role}{'.png' if isinstance(content, Photo) else '.nii.gz'}")
        if isinstance(content, Photo):
            io.write_photo(content, path, record=record, overwrite=simulation.overwrite)
        else:
            io.write_image(content, path, record=record, description="EDA simulation", overwrite=simulation.overwrite)
    return path
