"""`eda bfc`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from eda_cli.cli.options import Common, Dtype, Series, with_common_options


@with_common_options
def bfc(
    common: Common,
    mask: Annotated[
        Path | None, Option(metavar="PATH", help="Fit the field here only. All voxels are corrected.")
    ] = None,
    field: Annotated[
        Path | None, Option(metavar="PATH", help="Also write the field: to this file, or into this folder.")
    ] = None,
    series: Series = None,
    dtype: Dtype = None,
) -> None:
    """Correct the bias field of MRI scans."""
    from eda_cli.cli.restoring import Request, restore

    restore(common, Request("bfc", common.settings(dtype=dtype), mask, field, series))
