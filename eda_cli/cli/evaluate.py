"""`eda evaluate`."""

import csv
import json
import math
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from eda_cli.cli.display import printable
from eda_cli.cli.options import TaskName
from eda_cli.tasks import task_named

Rows = list[dict[str, Any]]


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


def evaluate(
    task: TaskName,
    result: Annotated[Path, Argument(help="A result, or a folder of results.")],
    truth: Annotated[Path | None, Option(metavar="PATH", help="Its truth, or a folder from `eda simulate`.")] = None,
    labels: Annotated[Path | None, Option(metavar="PATH", help="bfc: tissue labels, for CV and CJV.")] = None,
    tissues: Annotated[tuple[int, int], Option(metavar="A B", help="The two labels to compare.")] = (2, 3),
    input: Annotated[Path | None, Option(metavar="PATH", help="The degraded image, to score it too.")] = None,
    mask: Annotated[Path | None, Option(metavar="PATH", help="The body, the metal or the shadow.")] = None,
    peer: Annotated[bool, Option("--peer", help="Also run N4 or linear interpolation on the input.")] = False,
    format: Format = Format.table,
) -> None:
    """Compare results with a truth, or with tissue labels."""
    from eda_cli.jobs.evaluation import Comparison, evaluate

    scored = evaluate(Comparison(task_named(task), result, truth, labels, input, mask, tissues, peer))
    rows: Rows = [{"case": case, "method": method, **scores} for case, method, scores in scored]
    columns = list(dict.fromkeys(name for row in rows for name in row))
    {Format.table: _print_table, Format.csv: _print_csv, Format.json: _print_json}[format](rows, columns)


def _print_table(rows: Rows, columns: list[str]) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    table = Table(*(Column(name, justify="left" if name in columns[:2] else "right") for name in columns), box=None)
    for row in rows:
        cells = (row.get(name, "") for name in columns)
        table.add_row(*(Text(printable(cell) if isinstance(cell, str) else f"{cell:.3f}") for cell in cells))
    Console(width=10_000).print(table)


def _print_csv(rows: Rows, columns: list[str]) -> None:
    writer = csv.DictWriter(sys.stdout, columns, lineterminator="\n")
    writer.writeheader()
    for row in rows:  # a spreadsheet would run a file's name as a formula
        writer.writerow(row | {"case": "'" * row["case"].startswith(("=", "+", "-", "@")) + printable(row["case"])})


def _print_json(rows: Rows, columns: list[str]) -> None:
    """JSON has no infinity, which is the PSNR of a perfect result."""
    finite = [{n: None if isinstance(v, float) and not math.isfinite(v) else v for n, v in row.items()} for row in rows]
    print(json.dumps(finite, indent=2))
