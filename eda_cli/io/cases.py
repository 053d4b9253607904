"""Folders of cases: files named CASE_input, CASE_truth, CASE_mask and CASE_field."""

import re
from collections import defaultdict
from pathlib import Path

from eda_cli.errors import EdaError
from eda_cli.io.discover import find_sources
from eda_cli.io.source import Source

ROLES = ("input", "truth", "mask", "field")
ROLE = re.compile(rf"(?P<case>.*?)(?:_(?P<role>{'|'.join(ROLES)}))?", re.DOTALL)


def cases_in(folder: Path) -> dict[str, dict[str, Source]]:
    """Each case's files by role, under its path from the folder. A name without a role has the role ""."""
    cases: dict[str, dict[str, Source]] = defaultdict(dict)
    for source in find_sources(folder):
        # A DICOM series has no name of the user's, so its folder carries the role.
        has_role = source.path != folder and source.path.name.endswith(tuple(f"_{role}" for role in ROLES))
        path = source.path / source.name if source.format == "dicom" and not has_role else source.path
        name = path.relative_to(folder if folder.is_dir() else folder.parent).as_posix()
        match = ROLE.fullmatch(name[: len(name) - len(source.suffix)])
        assert match
        if (twin := cases[match["case"]].setdefault(match["role"] or "", source)) is not source:
            raise EdaError(f"{twin.files[0]} and {source.files[0]} are two images under one name; keep one")
    return dict(cases)
