"""`eda mar`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from eda_cli.cli.options import Common, Dtype, SaveMask, Series, Window, with_common_options
from eda_cli.errors import EdaError


@with_common_options
def mar(
    common: Common,
    metal_mask: Annotated[Path | None, Option(metavar="PATH", help="The metal.  [default: found in the scan]")] = None,
    threshold: Annotated[float | None, Option(metavar="HU", help="Take all from this value up for metal.")] = None,
    save_mask: SaveMask = None,
    window: Window = None,
    series: Series = None,
    dtype: Dtype = None,
) -> None:
    """Reduce the metal artifacts of CT scans."""
    from eda_cli.cli.restoring import Request, restore

    if metal_mask and threshold is not None:
        raise EdaError("--metal-mask and --threshold both say where the metal is; give one of them")
    settings = common.settings(dtype=dtype, threshold=threshold, window=window)
    restore(common, Request("mar", settings, metal_mask, save_mask, series))
