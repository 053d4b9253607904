"""A scan's JSON metadata: the sidecar that dcm2niix writes, and what a BIDS dataset hands down."""

import json
import os
from contextlib import suppress
from itertools import combinations
from pathlib import Path

from eda_cli.errors import EdaError
from eda_cli.image import Volume, VolumeKind
from eda_cli.io.formats import format_of, stem_of
from eda_cli.io.guards import last_line, reading

_MOST_ENTITIES = 12
_ASL_KINDS: dict[str, VolumeKind] = {
    "m0scan": "m0",
    "control": "control",
    "label": "label",
    "deltam": "deltam",
    "cbf": "cbf",
}


def metadata_of(path: Path) -> dict[str, object]:
    """The JSON metadata that the scan at `path` has or inherits: {} if none, an EdaError if it does not parse."""
    metadata: dict[str, object] = {}
    for file in metadata_files(path):
        with reading(file):
            text = file.read_bytes()
        try:
            content = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise EdaError(f"{file} is not valid UTF-8 JSON ({last_line(error)}); mend it, or remove it") from error
        metadata |= content if isinstance(content, dict) else {}
    return metadata


def metadata_files(path: Path, ending: str | None = None) -> list[Path]:
    """The JSON files that apply to a scan, the most specific last; or those with a BIDS `ending`, such as dwi.bval."""
    if format_of(path) is None:
        return []
    *entities, suffix = stem_of(path).split("_")
    ending = ending or f"{suffix}.json"
    folders = _up_to_dataset(path) if path.name.startswith("sub-") and len(entities) <= _MOST_ENTITIES else []
    # Names are tried rather than folders listed, since the root lists every subject.
    counts = range(len(entities) + 1) if folders else ()
    names = ["_".join([*some, ending]) for count in counts for some in combinations(entities, count)]
    candidates = [folder / name for folder in folders for name in names] or [
        path.with_name("_".join([*entities, ending]))
    ]
    return [file for file in candidates if os.path.lexists(file) and not file.is_dir()]


def volumes_beside(path: Path, count: int) -> tuple[Volume, ...]:
    """What a scan's .bval file or aslcontext.tsv says of its volumes; empty unless it describes all `count`."""
    suffix = stem_of(path).rpartition("_")[2]
    volumes = []
    for file in metadata_files(path, "aslcontext.tsv" if suffix == "asl" else f"{suffix}.bval")[-1:]:
        with reading(file):
            words = file.read_text("utf-8-sig", "replace").split()
        with suppress(ValueError):
            if suffix == "asl":
                volumes = [Volume(kind=_ASL_KINDS.get(word)) for word in words[1:]]
            else:
                volumes = [Volume(b_value=float(word)) for word in words]
    return tuple(volumes) if len(volumes) == count else ()


def _up_to_dataset(scan: Path) -> list[Path]:
    """From the root of the scan's BIDS dataset down to its own folder; empty outside a dataset."""
    folders = Path(os.path.abspath(scan)).parents[:4]  # noqa: PTH100  (a linked file belongs where its link is)
    for depth, folder in enumerate(folders):
        if (folder / "dataset_description.json").is_file():
            return list(reversed(folders[: depth + 1]))
    return []
