"""`eda-n4`: the command line of ANTs' N4BiasFieldCorrection, translated into `eda bfc`."""

import argparse
import os
import re
import shutil
import tempfile
from pathlib import Path
from typing import NoReturn

from eda_cli.cli import main as eda
from eda_cli.cli.display import say
from eda_cli.errors import EdaError
from eda_cli.settings import as_path
from eda_cli.version import __version__

TUNING = {
    "-s": "--shrink-factor",
    "-c": "--convergence",
    "-b": "--bspline-fitting",
    "-t": "--histogram-sharpening",
    "-r": "--rescale-intensities",
}
THREADS = "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS"


def run() -> NoReturn:
    """The entry point."""
    eda.run(main)


def main(arguments: list[str]) -> int:
    """Runs one of N4's command lines, and returns its exit status."""
    options = _parser().parse_args(_with_whole_brackets(arguments) or ["--help"])
    if ignored := [flag for flag in TUNING.values() if vars(options)[flag]]:
        say(f"eda-n4: ignoring {', '.join(ignored)}; the model needs no tuning")
    with tempfile.TemporaryDirectory(prefix="eda-n4-") as scratch:
        try:
            call = _translated(options, Path(scratch))
        except (EdaError, OSError) as error:
            say(f"eda-n4: {error}")
            return 2
        return eda.main(call)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description="Correct an MRI's bias field with `eda bfc`, in place of N4.")
    parser.add_argument("-d", "--image-dimensionality", type=int, choices=(2, 3, 4))
    parser.add_argument("-i", "--input-image", required=True)
    parser.add_argument("-o", "--output", required=True, help="corrected.nii.gz, or [corrected.nii.gz,field.nii.gz]")
    parser.add_argument("-x", "--mask-image", help="Fit the field here only.")
    parser.add_argument("-w", "--weight-image", help="Fit the field only where this is above half of its peak.")
    parser.add_argument("-v", "--verbose", nargs="?", const="1", default="0")
    parser.add_argument("--force", action="store_true", help="Also correct what looks like no MR magnitude image.")
    parser.add_argument("--version", action="version", version=f"eda-n4 {__version__}")
    for short, long in TUNING.items():
        parser.add_argument(short, long, dest=long, nargs="?", const="1", metavar="VALUE", help="Ignored.")
    return parser


def _with_whole_brackets(arguments: list[str]) -> list[str]:
    """The shell splits `[ a, b ]` into several words."""
    words: list[str] = []
    for argument in arguments:
        if words and words[-1].startswith("[") and words[-1].count("[") > words[-1].count("]"):
            words[-1] += f" {argument}"
        else:
            words.append(argument)
    return words


def _translated(options: argparse.Namespace, scratch: Path) -> list[str]:
    from eda_cli import io

    listed = re.fullmatch(r"\[(.*)\]", options.output)
    names = [name.strip() for name in listed[1].split(",")] if listed else [options.output]
    if len(names) > 2 or not all(io.format_of(Path(name)) for name in names):
        raise EdaError(f"the output is corrected.nii.gz or [corrected.nii.gz,field.nii.gz], got {options.output!r}")
    scan, output = as_path(options.input_image), Path(names[0])
    source = io.only_source(scan)
    shape = io.shape_of(source)
    if sum(side > 1 for side in shape) > (options.image_dimensionality or 4):
        raise EdaError(f"{scan} has the size {shape}, but -d is {options.image_dimensionality}; correct or drop -d")
    # N4 corrects in place, and `eda` never replaces what it reads.
    if output.exists() and any(map(output.samefile, source.files)):
        for file in source.files:
            shutil.copy(file, scratch)
        scan = scratch / scan.name
    mask = _combined_mask(options, scratch) if options.weight_image is not None else options.mask_image
    threads = os.environ.get(THREADS, "")
    return [
        *("bfc", f"--output={output}", "--overwrite", "--quiet" if options.verbose == "0" else "--verbose"),
        *(f"--field={field}" for field in names[1:]),
        *[f"--mask={mask}"] * (mask is not None),
        *[f"--threads={threads}"] * (threads.isdecimal() and int(threads) > 0),
        f"--field-from={scan}",  # as with N4, no neighbour of the input has a say
        *["--force"] * bool(options.force or source.unsuitable),  # pipelines give N4 a field map's magnitude
        *("--", str(scan)),
    ]


def _combined_mask(options: argparse.Namespace, scratch: Path) -> Path:
    """The network weighs the voxels itself, so weights only say where to look."""
    import numpy as np

    from eda_cli import io
    from eda_cli.image import Image

    weights = io.read_image(io.only_source(as_path(options.weight_image)))
    if weights.voxels.ndim > 3:
        raise EdaError(f"the weights {options.weight_image} have {weights.voxels.shape[3]} volumes; give one")
    inside = weights.voxels > np.nanmax(weights.voxels) / 2
    if options.mask_image is not None:
        inside &= io.read_mask(as_path(options.mask_image), weights)
    path = scratch / "eda-weights.nii"
    io.write_image(Image(inside, weights.affine), path, record={"role": "mask"}, description="", overwrite=False)
    return path
