"""BIDS datasets as inputs, and a derivatives folder as the output."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from eda_cli.errors import EdaError
from eda_cli.io.formats import stem_of
from eda_cli.io.guards import reading
from eda_cli.io.plain_files import replace_file
from eda_cli.jobs.job import Job
from eda_cli.settings import Task
from eda_cli.version import __version__

DESCRIPTION = "dataset_description.json"
LABELS = {"bfc": "biascorr", "mar": "mar", "shadow": "shadowfree"}
IGNORED = b"*.eda.json\n*_field.nii.gz\n*_mask.nii.gz\n*.html\n"


def dataset_of(paths: Sequence[Path]) -> Path | None:
    """The dataset's root, if the paths are one dataset or some of its subjects."""
    roots = {path.absolute().parent if path.name.startswith("sub-") else path.absolute() for path in paths}
    root = roots.pop()
    return root if not roots and (root / DESCRIPTION).is_file() and subject_folders(root) else None


def subject_folders(path: Path) -> list[Path]:
    """Leaves out `derivatives`, `sourcedata` and the like."""
    return [path] if path.name.startswith("sub-") else sorted(filter(Path.is_dir, path.glob("sub-*")))


@dataclass(frozen=True)
class Derivatives:
    task: Task
    dataset: Path
    folder: Path

    def check(self) -> None:
        path = self.folder / DESCRIPTION
        if path.exists() and _read_json(path).get("DatasetType") != "derivative":
            raise EdaError(
                f"{self.folder} is a raw BIDS dataset; write to a folder such as {self.folder}/derivatives/eda"
            )

    def renamed(self, relative: Path) -> Path:
        """BIDS forbids a processed file to have a raw file's name."""
        if not (relative.name.startswith("sub-") and "_" in relative.name):
            return relative
        entities, _, ending = relative.name.rpartition("_")
        joiner = "" if re.search(r"_desc-[A-Za-z0-9]+$", entities) else "_desc-"
        return relative.with_name(f"{entities}{joiner}{LABELS[self.task]}_{ending}")

    def describe(self) -> None:
        description = {
            "Name": f"eda {self.task}",
            "BIDSVersion": "1.10.0",
            "DatasetType": "derivative",
            "GeneratedBy": [{"Name": "eda", "Version": __version__}],
        }
        for name, content in ((DESCRIPTION, _encoded(description)), (".bidsignore", IGNORED)):
            if not (self.folder / name).exists():
                replace_file(self.folder / name, content)

    def accompany(self, job: Job, refresh: bool) -> None:
        """Give an output the metadata and gradient tables that its source has or inherits."""
        metadata: dict[str, Any] = {"SkullStripped": False}
        for path in self._applicable(job.source.path, ".json"):
            metadata |= _read_json(path)
        contents = {".json": _encoded(metadata)}
        for extension in (".bval", ".bvec"):
            for path in self._applicable(job.source.path, extension):
                with reading(path):
                    contents[extension] = path.read_bytes()
        for extension, content in contents.items():
            target = job.output.with_name(stem_of(job.output) + extension)
            if refresh or not target.exists():
                replace_file(target, content)

    def _applicable(self, scan: Path, extension: str) -> list[Path]:
        """The inheritance principle: from the root down, the files whose entities the scan has."""
        *entities, suffix = stem_of(scan).split("_")
        folders = [folder for folder in reversed(scan.absolute().parents) if folder.is_relative_to(self.dataset)]
        return [
            path
            for folder in folders
            for path in sorted(folder.glob(f"*{extension}"), key=lambda path: len(path.name))
            if (parts := path.name.removesuffix(extension).split("_"))[-1] == suffix
            and set(parts[:-1]) <= set(entities)
        ]


def _read_json(path: Path) -> dict[str, Any]:
    with reading(path):
        return dict(json.loads(path.read_bytes()))


def _encoded(content: dict[str, Any]) -> bytes:
    return (json.dumps(content, indent=2) + "\n").encode()
