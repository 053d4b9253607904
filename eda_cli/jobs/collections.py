"""BIDS file collections: one acquisition, kept as a file for each echo, flip angle, inversion, MT state or M0 scan."""

import re
from pathlib import Path

VARYING = re.compile(r"_(?:echo|flip|inv|mt)-([A-Za-z0-9]+)")


def first_of_collection(path: Path) -> Path:
    """The first file of the collection that `path` belongs to. It goes by the folder, so no batch can change it."""
    if not path.name.startswith("sub-"):
        return path
    if "_asl." in path.name:  # perfusion is its ratio to the M0 scan
        calibration = path.with_name(path.name.replace("_asl.", "_m0scan."))
        path = calibration if calibration.exists() else path
    if not VARYING.search(path.name):
        return path
    shared = VARYING.sub("", path.name)
    members = [
        file for file in path.parent.iterdir() if VARYING.search(file.name) and VARYING.sub("", file.name) == shared
    ]
    return min(members, key=lambda file: [label.zfill(8) for label in VARYING.findall(file.name)])
