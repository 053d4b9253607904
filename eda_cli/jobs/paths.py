"""Two ways to spell a path out: as the user sees it, and as it lies on disk."""

import os
from pathlib import Path


def absolute(path: Path) -> Path:
    """Without `..`, and without following links, since a linked tree is mirrored as the user sees it."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def relative(path: Path, root: Path) -> Path:
    """By name, like `absolute`."""
    return Path(os.path.relpath(path, root))


def real(path: Path) -> Path:
    """Unlike `Path.resolve`, it leaves a loop of links for the reader or writer to name."""
    return Path(os.path.realpath(path))
