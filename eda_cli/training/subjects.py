"""Which subject each training case belongs to."""

import csv
import re
from pathlib import Path

from eda_cli.errors import EdaError
from eda_cli.io.source import Source

Cases = dict[str, dict[str, Source]]


def subjects_of(cases: Cases, folder: Path, table: Path | None) -> dict[str, str]:
    """By case. A table that silently did not apply would put one patient on both sides of the split."""
    rows = _read_table(table) if table else {}
    listed = {
        name: rows[path]
        for name, sources in cases.items()
        for source in sources.values()
        for path in map(Path.resolve, (source.path, *source.files))
        if path in rows
    }
    if missing := [path for path in rows if path.is_relative_to(folder.resolve()) and not path.exists()]:
        raise EdaError(f"{table} lists {missing[0]}, which does not exist; correct or remove that row")
    if table and not listed:
        raise EdaError(f"no row of {table} names an image in {folder}; give each file relative to the table")
    return {name: listed.get(name) or _from_name(name, sources) for name, sources in cases.items()}


def _read_table(path: Path) -> dict[Path, str]:
    try:
        reader = csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines(), restval="")
        rows = [{name.strip().lower(): cell.strip() for name, cell in row.items() if name} for row in reader]
    except (OSError, ValueError, csv.Error) as error:
        raise EdaError(f"cannot read {path} ({error}); give a UTF-8 CSV with the columns file,subject") from error
    column = "subject" if rows and "subject" in rows[0] else "patient"
    if not rows or not {"file", column} <= rows[0].keys():
        raise EdaError(f"{path} has no rows under the columns file,subject; give those, with commas between them")
    return {(path.parent / row["file"]).resolve(): row[column] for row in rows if row["file"] and row[column]}


def _from_name(name: str, sources: dict[str, Source]) -> str:
    if bids := re.search(r"(?:^|/)(sub-[A-Za-z0-9]+)", name):
        return bids[1]
    is_dicom = any(source.format == "dicom" for source in sources.values())
    return (Path(name).parts[0] if is_dicom else name).partition("__")[0]
