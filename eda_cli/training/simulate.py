"""Writes simulated cases, named as `eda train` and `eda evaluate` read them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from eda_cli import io, provenance
from eda_cli.errors import EdaError
from eda_cli.image import Image, Photo, first_volume
from eda_cli.io.formats import stem_of
from eda_cli.jobs import naming
from eda_cli.settings import DEFAULTS, Task
from eda_cli.simulation import cases
from eda_cli.simulation.draws import Rng
from eda_cli.simulation.phantoms import as_pixels
from eda_cli.tasks.ct_slices import as_slices, axial_axis, check_is_hu
from eda_cli.tasks.values import describe_range, looks_like_ct, value_sample
from eda_cli.training.data import as_tensor, volume_tensor


@dataclass(frozen=True)
class Simulation:
    task: Task
    seed: int
    count: int = 1
    effects: tuple[str, ...] = ()
    overwrite: bool = False


def simulate(simulation: Simulation, path: Path, folder: Path) -> Iterator[Path]:
    """Yields each degraded file as its case is finished."""
    task, known = simulation.task, cases.EFFECTS[simulation.task]
    if unknown := [effect for effect in simulation.effects if effect not in known]:
        raise EdaError(f"--with for {task} takes {', '.join(known)}; got {unknown[0]!r}")
    for stem, source in _by_stem(_sources(simulation, path), path, folder).items():
        sha256 = provenance.hash_files(source.files)
        original = io.read_photo(source) if task == "shadow" else io.read_image(source)
        for seed in range(simulation.seed, simulation.seed + simulation.count):
            rng = np.random.default_rng([seed, int(sha256[:8], 16)])  # each image gets its own draw
            try:
                outputs = {"bfc": _bias, "mar": _metal, "shadow": _shadow}[task](rng, original, simulation.effects)
            except EdaError as error:
                raise EdaError(f"{source.path}: {error}") from error
            yield _write(simulation, seed, sha256, outputs, f"{stem}__{seed}")


def _sources(simulation: Simulation, path: Path) -> list[io.Source]:
    sources = io.find_sources(path)
    if "labels" in simulation.effects:  # what is no scan is just what is wanted here
        sources = [replace(source, unsuitable=None) for source in sources]
    selection = naming.select(simulation.task, sources, path.is_file(), None, DEFAULTS)
    if not selection.suitable:
        raise naming.nothing_suits(simulation.task, path, sources, selection, None)
    return selection.suitable


def _by_stem(sources: list[io.Source], root: Path, folder: Path) -> dict[Path, io.Source]:
    """Under the path that each one's cases start with."""
    stems: dict[Path, io.Source] = {}
    for source in sources:
        place = source.path.parent if source.path.is_file() else source.path
        stem = folder / (place.relative_to(root) if root.is_dir() else "") / stem_of(Path(source.name))
        if (twin := stems.setdefault(stem, source)) is not source:
            raise EdaError(f"the cases of {twin.path} and {source.path} would share their names; rename one")
    return stems


def _write(simulation: Simulation, seed: int, sha256: str, outputs: dict[str, Any], prefix: str) -> Path:
    for role, content in outputs.items():
        record = provenance.make_record(
            task=f"simulate {simulation.task}",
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


def _bias(rng: Rng, image: Any, effects: tuple[str, ...]) -> dict[str, Any]:
    if looks_like_ct(value_sample(image.voxels)):
        raise EdaError(f"this looks like CT ({describe_range(image.voxels)}); give an MRI, or simulate mar")
    case = cases.bias_case(rng, volume_tensor(first_volume(image.voxels)).float().nan_to_num(0, 0, 0), effects)
    volumes = {"truth": case.truth, "mask": case.mask, "field": case.field, "input": case.degraded}
    return {role: Image(np.asarray(volume), image.affine @ case.to_source) for role, volume in volumes.items()}


def _metal(rng: Rng, image: Any, effects: tuple[str, ...]) -> dict[str, Any]:
    check_is_hu(image.voxels)
    across, truth = axial_axis(image), volume_tensor(first_volume(image.voxels)).numpy()
    slices = torch.from_numpy(as_slices(truth, image)[0].astype(np.float32)).nan_to_num(-1000)
    case = cases.metal_case(rng, slices, image.spacing[across - 1], image.spacing[across], effects)
    degraded, mask = np.empty_like(truth), np.empty_like(truth, dtype=bool)
    as_slices(degraded, image)[0] = case.degraded.round() if truth.dtype.kind == "i" else case.degraded
    as_slices(mask, image)[0] = case.mask
    return {role: Image(v, image.affine) for role, v in (("truth", truth), ("mask", mask), ("input", degraded))}


def _shadow(rng: Rng, photo: Any, effects: tuple[str, ...]) -> dict[str, Any]:
    case = cases.shadow_case(rng, as_tensor(photo), effects)
    truth, degraded = (Photo(as_pixels(each, photo.pixels.dtype)) for each in (case.truth, case.degraded))
    return {"truth": truth, "mask": Photo(as_pixels(case.mask[None].float())), "input": degraded}
