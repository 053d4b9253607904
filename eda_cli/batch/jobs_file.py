"""Reading a table of `input,output,mask` rows, as Excel or a person saves it."""

import csv
import difflib
import io
from dataclasses import dataclass
from pathlib import Path

from eda_cli.errors import EdaError

COLUMNS = ("input", "output", "mask")
DELIMITERS = ",;\t|"
EMPTY = ("", "-", "na", "n/a", "#n/a", "nan", "none", "null")
MOST_BYTES = 100_000_000

Line = tuple[int, list[str]]


@dataclass(frozen=True)
class Row:
    line: int
    input: Path
    output: Path
    mask: Path | None


def read_jobs_file(path: Path) -> list[Row]:
    try:
        if path.stat().st_size > MOST_BYTES:
            raise EdaError(f"{path} is above the limit of {MOST_BYTES:,} bytes for a jobs file; split it")
        text = path.read_text(encoding="utf-8-sig")
        names, lines = _table(path, text)
    except OSError as error:
        raise EdaError(f"cannot read {path}: {error.strerror}; check the path") from error
    except (UnicodeDecodeError, csv.Error) as error:
        raise EdaError(f"{path} is not UTF-8 CSV ({error}); in Excel, save it as 'CSV UTF-8'") from error
    rows = [_row(path, number, names, cells) for number, cells in lines if _names(cells) != names]
    if not rows:
        raise EdaError(f"{path} lists no job; add rows of input,output,mask")
    return rows


def _table(path: Path, text: str) -> tuple[list[str], list[Line]]:
    """The column names and the lines below them. The delimiter is the one under which a header appears."""
    readings = [_lines(text, delimiter) for delimiter in DELIMITERS]
    for lines in readings:
        for position, (number, cells) in enumerate(lines):
            if {"input", "output"} <= set(names := _names(cells)):
                _check_header(path, number, names)
                return names, lines[position + 1 :]
    for lines in readings:
        if lines and len(lines[0][1]) > 1 and _path(path, lines[0][1][0]).exists():
            return list(COLUMNS), lines
    raise EdaError(
        f"{path} has no header, and does not start with an input that exists; begin it with input,output,mask"
    )


def _lines(text: str, delimiter: str) -> list[Line]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    stripped = ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
    return [(number, cells) for number, cells in stripped if any(cells) and not cells[0].startswith("# ")]


def _names(cells: list[str]) -> list[str]:
    return [cell.casefold() for cell in cells]


def _check_header(path: Path, number: int, names: list[str]) -> None:
    """Other columns are the user's own, but a misspelt `mask` would silently drop every mask."""
    for name in names:
        if name in COLUMNS and names.count(name) > 1:
            raise EdaError(f"{path}, line {number}: there are two columns named {name}; keep one")
        if "mask" not in names and ("mask" in name or difflib.get_close_matches(name, ["mask"], cutoff=0.7)):
            raise EdaError(f"{path}, line {number}: the column {name!r} is not known; name it mask, or remove it")


def _row(path: Path, number: int, names: list[str], cells: list[str]) -> Row:
    if any(cells[len(names) :]):
        raise EdaError(f"{path}, line {number}: it has more than {len(names)} cells; quote paths that hold a delimiter")
    given = {name: _path(path, cell) for name, cell in zip(names, cells, strict=False) if cell.casefold() not in EMPTY}
    for name in COLUMNS[:2]:
        if name not in given:
            raise EdaError(f"{path}, line {number}: it has no {name}; fill it in, or remove the row")
    return Row(number, given["input"], given["output"], given.get("mask"))


def _path(table: Path, cell: str) -> Path:
    if "\0" in cell or "\n" in cell:
        raise EdaError(f"{table} has a path with a line break or a zero byte, {cell[:60]!r}; check its quotes")
    path = Path(cell.replace("\\", "/"))
    return table.parent / (path.expanduser() if cell.startswith("~/") else path)
