"""`eda shadow`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from eda_cli.cli.options import Common, SaveMask, with_common_options
from eda_cli.settings import DEFAULTS


@with_common_options
def shadow(
    common: Common,
    mask: Annotated[Path | None, Option(metavar="PATH", help="The shadow, in white.  [default: found]")] = None,
    save_mask: SaveMask = None,
    strength: Annotated[
        float, Option(metavar="S", help="0 changes nothing; 1 removes the shadow.")
    ] = DEFAULTS.strength,
) -> None:
    """Remove cast shadows from photos."""
    from eda_cli.cli.restoring import Request, restore

    restore(common, Request("shadow", common.settings(strength=strength), mask, save_mask))
