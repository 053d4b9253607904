"""`eda demo`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from eda_cli.cli.options import Device, Overwrite
from eda_cli.cli.text import printable
from eda_cli.errors import EdaError
from eda_cli.settings import DEFAULTS, Settings


def demo(
    output: Annotated[Path, Option("--output", "-o", metavar="PNG", help="The picture.")] = Path("eda-demo.png"),
    device: Device = DEFAULTS.device,
    overwrite: Overwrite = False,
) -> None:
    """Restore three phantoms, print the error before and after, and save a picture."""
    from eda_cli.evaluation.demo import run_demo
    from eda_cli.io import replace_file
    from eda_cli.report import drawing, page, preview

    if not preview.is_picture(output):
        raise EdaError(f"the demo's picture is a .png file, got {output}")
    page.check_is_replaceable(output, overwrite)
    shown, picture = run_demo(Settings(device=device))
    replace_file(output, drawing.as_png(picture))
    print(f"{'':32}before   after")
    for each in shown:
        print(f"{each.task:8}{each.measure:24}{each.before:6.1f}{each.after:8.1f}")
    print(printable(f"The picture is {output}"))
