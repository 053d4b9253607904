"""`eda demo`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from eda_cli.cli.display import printable
from eda_cli.cli.options import Device, Overwrite
from eda_cli.errors import EdaError
from eda_cli.settings import DEFAULTS, Settings
from eda_cli.tasks import TASKS

TILE = 260


def demo(
    output: Annotated[Path, Option("--output", "-o", metavar="PNG", help="The picture.")] = Path("eda-demo.png"),
    device: Device = DEFAULTS.device,
    overwrite: Overwrite = False,
) -> None:
    """Restore three phantoms, print the error before and after, and save a picture."""
    import numpy as np
    from PIL import Image

    from eda_cli import io
    from eda_cli.jobs import report

    if not report.is_picture(output):
        raise EdaError(f"the demo's picture is a .png file, got {output}")
    report.check_is_replaceable(output, overwrite)
    settings = Settings(device=device)
    shown = {name: each for name, task in TASKS.items() if (each := task.demo(np.random.default_rng(0), settings))}
    strips = [np.asarray(report.strip(each.view.cuts[0].tiles[:3], TILE)) for each in shown.values()]
    io.replace_file(output, report.as_png(Image.fromarray(np.concatenate(strips))))
    print(f"{'':32}before   after")
    for name, each in shown.items():
        print(f"{name:8}{each.measure:24}{each.before:6.1f}{each.after:8.1f}")
    print(printable(f"The picture is {output}"))
