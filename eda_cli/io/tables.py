"""Reading a CSV table of files, as Excel or a person saves it. No row is dropped in silence."""

import csv
import difflib
import io
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from eda_cli.errors import EdaError

DELIMITERS = ",;\t|"
EMPTY = ("", "-", "na", "n/a", "#n/a", "nan", "none", "null")
COMMENT = "# "
MOST_BYTES = 100_000_000

Line = tuple[int, list[str]]


@dataclass(frozen=True)
class Row:
    """The filled cells of one line, by column."""

    table: Path
    line: int
    cells: dict[str, str]

    def text(self, column: str) -> str:
        """A cell that must be filled."""
        if column not in self.cells:
            raise _fault(self.table, self.line, f"it has no {column}; fill it in, or remove the row")
        return self.cells[column]

    def path(self, column: str) -> Path:
        """Such a cell as a path from the table's folder."""
        if "\0" in (cell := self.text(column)) or "\n" in cell:
            raise _fault(self.table, self.line, f"{cell[:60]!r} has a line break or a zero byte; check its quotes")
        return _path(self.table, cell)


def read_table(
    path: Path,
    required: Sequence[str],
    optional: Sequence[str] = (),
    synonyms: Mapping[str, str] | None = None,
) -> list[Row]:
    """The rows under a header that has the `required` columns, of which the first names files."""
    try:
        if path.stat().st_size > MOST_BYTES:
            raise EdaError(f"{path} is above the limit of {MOST_BYTES:,} bytes for a table; split it")
        text = path.read_text(encoding="utf-8-sig")
        readings = [_lines(text, delimiter) for delimiter in DELIMITERS]
    except OSError as error:
        raise EdaError(f"cannot read {path}: {error.strerror}; check the path") from error
    except (UnicodeDecodeError, csv.Error) as error:
        raise EdaError(f"{path} is not UTF-8 CSV ({error}); in Excel, save it as 'CSV UTF-8'") from error

    def names_in(cells: list[str]) -> list[str]:
        names = [cell.casefold() for cell in cells]
        return [name if (meant := (synonyms or {}).get(name, name)) in names else meant for name in names]

    for lines in readings:  # the delimiter is the one under which a header appears
        for position, (number, cells) in enumerate(lines):
            if set(required) <= set(names := names_in(cells)):
                _check_header(path, number, names, required, optional)
                if stray := next((above for above in lines[:position] if _lists_a_file(path, above)), None):
                    raise _fault(path, stray[0], "it lists a file above the header; move the header to the top")
                below = [line for line in lines[position + 1 :] if names_in(line[1]) != names]
                return _rows(path, names, below, required, optional)
    for lines in readings:
        if (lines := [line for line in lines if not line[1][0].startswith(COMMENT)]) and _lists_a_file(path, lines[0]):
            return _rows(path, [*required, *optional[:1]], lines, required, optional)
    columns = ",".join([*required, *optional[:1]])
    raise EdaError(f"{path} has no header, and does not start with a file that exists; begin it with {columns}")


def _lines(text: str, delimiter: str) -> list[Line]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    stripped = ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
    return [(number, cells) for number, cells in stripped if any(cells)]


def _lists_a_file(table: Path, line: Line) -> bool:
    first, *others = line[1]
    return bool(first) and any(others) and os.path.exists(_path(table, first))  # noqa: PTH110  any text may stand here


def _check_header(table: Path, number: int, names: list[str], required: Sequence[str], optional: Sequence[str]) -> None:
    """A misspelt optional column would silently drop all of its cells."""
    for name in names:
        if name in (*required, *optional):
            if names.count(name) > 1:
                raise _fault(table, number, f"there are two columns named {name}; keep one")
            continue
        for absent in (column for column in optional if column not in names and len(column) > 3):  # "thyroid", "roi"
            if absent in name or sorted(absent) == sorted(name) or difflib.get_close_matches(name, [absent], 1, 0.8):
                raise _fault(table, number, f"the column {name!r} is not known; name it {absent}, or remove it")


def _rows(
    table: Path, names: list[str], lines: list[Line], required: Sequence[str], optional: Sequence[str]
) -> list[Row]:
    known, rows = (*required, *optional), []
    for number, cells in lines:
        given = {n: cell for n, cell in zip(names, cells, strict=False) if n in known and cell.casefold() not in EMPTY}
        missing = [name for name in required if name not in given]
        if cells[0].startswith(COMMENT) and (missing or names[0] in known):  # in a column of their own, "# 1" is an id
            continue
        if any(cells[len(names) :]):
            raise _fault(table, number, f"it has more than {len(names)} cells; quote paths that hold a delimiter")
        rows.append(Row(table, number, given))
    if not rows:
        raise EdaError(f"{table} has no rows; add some under {','.join(required)}")
    return rows


def _path(table: Path, cell: str) -> Path:
    path = Path(cell.replace("\\", "/"))
    return table.parent / (path.expanduser() if cell.startswith("~/") else path)


def _fault(table: Path, line: int, cause: str) -> EdaError:
    return EdaError(f"{table}, line {line}: {cause}")
