"""Training data: finding it, naming what is wrong with it, and splitting it by subject."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from eda_cli import io
from eda_cli.errors import EdaError
from eda_cli.geometry import aligned
from eda_cli.image import Image, Photo, check_mask_aspect, first_volume
from eda_cli.io import Source, cases_in
from eda_cli.io.tables import read_table
from eda_cli.runtime.model import Model
from eda_cli.training.objective import Item, Objective

LABEL_FOLDER, LABEL_SUFFIX = "labels", "_dseg"
NAMED_FAULTS = 10

Cases = dict[str, dict[str, Source]]


def load_items(folder: Path, objective: Objective, start: Model | None, subjects_file: Path | None) -> list[Item]:
    """Every case in `folder`, as the objective prepares it."""
    cases = _cases(folder)
    subjects = _subjects_of(cases, folder, subjects_file)
    items, faults = [], []
    for name, sources in cases.items():
        try:
            items.append(objective.prepare(_read_case(objective.takes_photos, name, subjects[name], sources), start))
        except EdaError as error:
            faults.append(f"{name}: {error}")
    if faults:
        listed = " | ".join(faults[:NAMED_FAULTS]) + " | ..." * (len(faults) > NAMED_FAULTS)
        raise EdaError(f"{len(faults)} of the files in {folder} cannot be trained on; mend or move them: {listed}")
    return items


def split_by_subject(items: list[Item], share: float) -> tuple[tuple[Item, ...], tuple[Item, ...]]:
    """Training and validation items. Label maps and scans are both held out, where there are enough of each."""
    held_out: set[str] = set()
    for is_labels in (False, True):
        subjects = sorted({item.subject for item in items if item.is_labels == is_labels}, key=_digest)
        held_out.update(subjects[: min(max(round(share * len(subjects)), 1), max(len(subjects) - 1, 0))])
    training = tuple(item for item in items if item.subject not in held_out)
    validation = tuple(item for item in items if item.subject in held_out)
    if not training or not validation:
        found = len({item.subject for item in items})
        raise EdaError(
            f"training needs two subjects or more, one to validate on, and found {found}; add data or --subjects"
        )
    return training, validation


def fingerprint(items: list[Item]) -> str:
    """Changes when the names, subjects or sizes do."""
    return _digest(repr([(item.name, item.subject, item.clean.shape) for item in items]))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def _cases(folder: Path) -> dict[str, dict[str, io.Source]]:
    """An image without a role is a clean one. Localizers, maps and the like are left out."""
    cases = {}
    for name, roles in cases_in(folder).items():
        if "" not in roles:
            cases[name] = roles
        elif not roles[""].unsuitable or _is_labels(name):
            cases[name] = {"truth": roles[""]}
    return cases


def _is_labels(name: str) -> bool:
    return LABEL_FOLDER in Path(name).parts[:-1] or name.endswith(LABEL_SUFFIX)


def _read_case(is_photo: bool, name: str, subject: str, sources: dict[str, io.Source]) -> Item:
    if "truth" not in sources:
        raise EdaError("it has no _truth file")
    mask_path = sources["mask"].path if "mask" in sources else None
    affine = None
    if is_photo:
        arrays = {role: as_tensor(io.read_photo(sources[role])) for role in ("truth", "input") if role in sources}
        mask = io.read_photo_mask(mask_path) if mask_path else None
    else:
        images = {role: io.read_image(sources[role]) for role in ("truth", "input") if role in sources}
        arrays = {role: volume_tensor(_on_grid_of(images["truth"], image)) for role, image in images.items()}
        mask = io.read_mask(mask_path, images["truth"]) if mask_path else None
        affine = images["truth"].affine
    if len({array.shape for array in arrays.values()}) > 1:
        raise EdaError("its _input and _truth differ in size")
    if not all(array.isfinite().all() for array in arrays.values()):
        raise EdaError("it holds NaN or infinite values")
    if is_photo and mask is not None and mask.shape != arrays["truth"].shape[1:]:
        check_mask_aspect(mask, arrays["truth"].permute(1, 2, 0).numpy())
    mask_tensor = None if mask is None else torch.from_numpy(np.array(mask))
    return Item(name, subject, arrays["truth"], arrays.get("input"), mask_tensor, affine, _is_labels(name))


def _on_grid_of(truth: Image, image: Image) -> np.ndarray:
    """The two files of a pair may store their axes in another order or direction."""
    volume = Image(first_volume(image.voxels), image.affine)
    return volume.voxels if image is truth else aligned(volume, "its _input", truth, "its _truth")


def as_tensor(photo: Photo) -> Tensor:
    """(channel, row, column) from 0 to 1."""
    pixels = photo.pixels
    return torch.from_numpy(pixels.astype(np.float32)).permute(2, 0, 1) / np.iinfo(pixels.dtype).max


def volume_tensor(volume: np.ndarray) -> Tensor:
    """A contiguous copy: int16 where that holds the type, or else float32."""
    return torch.from_numpy(volume.astype(np.int16 if np.can_cast(volume.dtype, np.int16) else np.float32, order="C"))


def _subjects_of(cases: Cases, folder: Path, table: Path | None) -> dict[str, str]:
    """By case. A row that silently did not apply would put one patient on both sides of the split."""
    listed: dict[str, str] = {}
    holders = defaultdict(set)  # the cases that a file or a folder stands for
    for name, sources in cases.items():
        for file in (file for source in sources.values() for file in source.files):
            for path in (file.resolve(), *(parent.resolve() for parent in file.parents)):
                holders[path].add(name)
    rows = read_table(table, ("file", "subject"), synonyms={"patient": "subject"}) if table else []
    paths = [row.path("file").resolve() for row in rows]
    for path, row in zip(paths, rows, strict=True):
        for name in holders.get(path, ()):
            if listed.setdefault(name, subject := row.text("subject")) != subject:
                raise EdaError(f"{table} gives {name} the subjects {listed[name]} and {subject}; keep one")
    unlisted = {path.name for path, names in holders.items() if names - listed.keys()}
    for path in paths:  # a table may also list other folders, which need not be here
        if not path.exists() and (path.is_relative_to(folder.resolve()) or path.name in unlisted):
            raise EdaError(f"{table} lists {path}, which does not exist; give each file relative to the table")
    if table and not listed:
        raise EdaError(f"no row of {table} names an image in {folder}; give each file relative to the table")
    named = {name: _from_name(name, sources) for name, sources in cases.items()}
    patients = {
        name: source.patient for name, sources in cases.items() for source in sources.values() if source.patient
    }
    if len(set(named.values())) == 1 < len(set(patients.values())):  # one folder that holds everyone
        named |= patients
    return _joined_by_patient(named | listed, patients, listed.keys())


def _joined_by_patient(subjects: dict[str, str], patients: dict[str, str], listed: Collection[str]) -> dict[str, str]:
    """Subjects that share a DICOM patient become one. The table stands where it lists all of a patient's series."""
    unlisted = {patient for name, patient in patients.items() if name not in listed}
    first_case: dict[str, str] = {}
    for name, patient in patients.items():
        kept, joining = subjects[first_case.setdefault(patient, name)], subjects[name]
        if patient in unlisted and kept != joining:
            subjects = {case: kept if subject == joining else subject for case, subject in subjects.items()}
    return subjects


def _from_name(name: str, sources: dict[str, Source]) -> str:
    if bids := re.search(r"(?:^|/)(sub-[A-Za-z0-9]+)", name):
        return bids[1]
    is_dicom = any(source.format == "dicom" for source in sources.values())
    return (Path(name).parts[0] if is_dicom else name).partition("__")[0]
