"""Which image gives the field. Images that are compared with each other must share one."""

import re
from pathlib import Path

import numpy as np

from eda_cli import io
from eda_cli.geometry import aligned
from eda_cli.image import Image
from eda_cli.tasks.task import Companion

VARYING = re.compile(r"_(?:echo|flip|inv|mt)-([A-Za-z0-9]+)")


def guide_of(source: io.Source) -> Companion | None:
    """BIDS keeps each echo in its own file. They share the first one's field, so that their ratios stay true."""
    first = first_of_collection(source.path) if source.format == "nifti" else source.path
    return None if first == source.path else Companion("field_from", io.find_sources(first)[0])


def on_grid_of(image: Image, companion: Companion, guide: Image) -> Image:
    """The guide as one volume, in the axis order of `image`."""
    name = companion.source.name
    volume = guide.voxels if guide.voxels.ndim == 3 else guide.voxels.mean(3, dtype=np.float32)
    voxels = aligned(Image(volume, guide.affine), f"{name}, whose field it shares,", image, "this scan")
    return Image(voxels, image.affine, notes=(f"It shares the bias field of {name}.",))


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
