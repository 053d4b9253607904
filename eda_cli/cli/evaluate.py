"""`eda evaluate`."""

import csv
import json
import math
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from eda_cli.cli.display import printable, say
from eda_cli.cli.options import Device, Roi, TaskName, Threads
from eda_cli.errors import EdaError
from eda_cli.settings import DEFAULTS, Settings
from eda_cli.tasks import task_named

if TYPE_CHECKING:
    from eda_cli.jobs.job import Outcome

Rows = list[dict[str, Any]]


class Format(StrEnum):
    """How the scores are printed."""

    table = "table"
    csv = "csv"
    json = "json"


def evaluate(
    task: TaskName,
    result: Annotated[Path, Argument(help="A result, or a folder of results. With --probe, your own scans.")],
    truth: Annotated[Path | None, Option(metavar="PATH", help="Its truth, or a folder from `eda simulate`.")] = None,
    labels: Annotated[Path | None, Option(metavar="PATH", help="bfc: tissue labels, for CV and CJV.")] = None,
    tissues: Annotated[tuple[int, int], Option(metavar="A B", help="The two labels to compare.")] = (2, 3),
    input: Annotated[Path | None, Option(metavar="PATH", help="The degraded image, to score it too.")] = None,
    mask: Annotated[Path | None, Option(metavar="PATH", help="The body, the metal or the shadow.")] = None,
    roi: Roi = None,
    probe: Annotated[bool, Option("--probe", help="bfc: add a coil and a mass to each scan, and correct it.")] = False,
    peer: Annotated[bool, Option("--peer", help="Also run the usual method, such as N4, on the input.")] = False,
    format: Annotated[Format, Option(metavar="table|csv|json", help="How to print the scores.")] = Format.table,
    model: Annotated[Path | None, Option(metavar="DIR", help="The model to probe.")] = DEFAULTS.model,
    force: Annotated[bool, Option("--force", help="Also probe what looks like another kind of image.")] = False,
    device: Device = DEFAULTS.device,
    threads: Threads = DEFAULTS.threads,
) -> int:
    """Score results against a truth, or probe a model on your own scans."""
    from eda_cli.jobs import evaluation

    def leave_out(outcome: "Outcome") -> None:
        say(f"{outcome.status}: {outcome.label} ({outcome.message})")
        statuses.add(outcome.status)

    settings, statuses = Settings(model=model, device=device, threads=threads, force=force), set[str]()
    if probe and (truth or labels or input or mask or roi):
        raise EdaError("--probe makes its own cases; leave out --truth, --labels, --input, --mask and --roi")
    if probe:
        scored = evaluation.probe(task_named(task), result, settings, peer, leave_out)
    elif settings != DEFAULTS:
        raise EdaError("only --probe runs a model; leave out --model, --force, --device and --threads")
    else:
        scored = evaluation.evaluate(
            evaluation.Comparison(
                task_named(task), result, truth, labels, input, mask, tissues, peer, "\\".join(roi) if roi else None
            )
        )
    rows: Rows = [{"case": case, "method": method, **scores} for case, method, scores in scored]
    columns = list(dict.fromkeys(name for row in rows for name in row))
    {Format.table: _print_table, Format.csv: _print_csv, Format.json: _print_json}[format](rows, columns)
    return int("failed" in statuses)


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
