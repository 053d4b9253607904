"""BIDS datasets as inputs, and a derivatives folder as the output."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from eda_cli.errors import EdaError
from eda_cli.io import metadata_files, metadata_of, reading, replace_file, stem_of
from eda_cli.io.guards import writing
from eda_cli.jobs.job import Job, absolute
from eda_cli.tasks.task import Task
from eda_cli.version import __version__

DESCRIPTION = "dataset_description.json"
TABLES = {"dwi": ("dwi.bval", "dwi.bvec"), "asl": ("aslcontext.tsv",)}
"""By a scan's suffix, the files without which it cannot be analysed."""
IGNORED = (
    "*.eda.json",
    "*_field.nii.gz",
    "*_mask.nii.gz",
    "*_uncertainty.nii.gz",
    "*.html",
    "*.bval",
    "*.bvec",
    "*_aslcontext.tsv",
)
"""BIDS has no rule for these in derivatives."""


def dataset_of(paths: Sequence[Path]) -> Path | None:
    """The dataset's root, if the paths are one dataset or some of its subjects."""
    roots = {path.parent if _is_subject(path) else path for path in map(absolute, paths)}
    root = roots.pop()
    return root if not roots and (root / DESCRIPTION).is_file() and subject_folders(root) else None


def subject_folders(path: Path) -> list[Path]:
    """Leaves out `derivatives`, `sourcedata` and the like."""
    return [path] if _is_subject(absolute(path)) else sorted(filter(Path.is_dir, path.glob("sub-*")))


def _is_subject(path: Path) -> bool:
    return path.name.startswith("sub-") and not path.is_file() and not (path / DESCRIPTION).exists()


@dataclass(frozen=True)
class Derivatives:
    """The folder that takes a dataset's results."""

    task: Task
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
        return relative.with_name(f"{entities}{joiner}{self.task.bids_label}_{ending}")

    def _describe(self) -> None:
        description: dict[str, object] = {
            "Name": f"eda {self.task.name}",
            "BIDSVersion": "1.10.0",
            "DatasetType": "derivative",
            "GeneratedBy": [{"Name": "eda", "Version": __version__}],
        }
        ignored = "".join(f"{pattern}\n" for pattern in IGNORED).encode()
        for name, content in ((DESCRIPTION, _encoded(description)), (".bidsignore", ignored)):
            if not (self.folder / name).exists():
                replace_file(self.folder / name, content)

    def accompany(self, job: Job) -> None:
        """Give an output the metadata and the tables that its source has or inherits now."""
        scan = absolute(job.source.path)
        prefix, joiner, suffix = stem_of(job.output).rpartition("_")
        metadata = {"SkullStripped": False, **metadata_of(scan)}
        if targets := metadata.get("IntendedFor"):
            metadata["IntendedFor"] = self._retargeted(targets)
        contents = {f"{suffix}.json": _encoded(metadata)}
        for ending in TABLES.get(suffix, ()):
            for path in metadata_files(scan, ending):
                with reading(path):
                    contents[ending] = path.read_bytes()
        self._describe()
        for ending in (f"{suffix}.json", *TABLES.get(suffix, ())):
            target = job.output.with_name(prefix + joiner + ending)
            with writing(target):
                if ending not in contents:
                    target.unlink(missing_ok=True)
                elif not target.exists() or target.read_bytes() != contents[ending]:
                    replace_file(target, contents[ending])

    def _retargeted(self, targets: object) -> object:
        """The scans that an M0 scan is intended for have new names here."""
        if isinstance(targets, list):
            return [self._retargeted(target) for target in targets]
        return self.renamed(Path(targets)).as_posix() if isinstance(targets, str) else targets


def _read_json(path: Path) -> dict[str, object]:
    with reading(path):
        return dict(json.loads(path.read_bytes()))


def _encoded(content: dict[str, object]) -> bytes:
    return (json.dumps(content, indent=2) + "\n").encode()
