"""The DICOMDIR index of a disc, which is the only witness when a series loses its first or last file."""

from pathlib import Path

from pydicom.dataelem import RawDataElement

from eda_cli.io.dicom.instance import read_header
from eda_cli.io.dicom.scan import Casualty, Findings
from eda_cli.io.guards import check_room, damaged, reading


def listed_series(dicomdir: Path) -> list[list[Path]]:
    """The files of each series that the index lists."""
    series: list[list[Path]] = [[]]
    with reading(dicomdir):
        dataset = read_header(dicomdir)
        listing = dataset.get_item("DirectoryRecordSequence", keep_deferred=True)
        if isinstance(listing, RawDataElement):
            check_room(dicomdir, listing.value_tell + listing.length, dicomdir.stat().st_size)
        for record in dataset.DirectoryRecordSequence:
            if record.DirectoryRecordType == "SERIES":
                series.append([])
            elif parts := record.get("ReferencedFileID"):
                series[-1].append(_locate(dicomdir, Path(parts) if isinstance(parts, str) else Path(*parts)))
    return series


def lost_files(listed: list[list[Path]], findings: Findings) -> list[Casualty]:
    """The listed files that are gone from a series which is otherwise there."""
    series_of = {frame.instance.path: frame.instance.series for frame in findings.frames}
    casualties = []
    for files in listed:
        if series := next((series_of[file] for file in files if file in series_of), None):
            casualties += [
                Casualty(file, f"{file} is in the DICOMDIR, but missing; copy the whole disc again", series)
                for file in files
                if not file.exists()
            ]
    return casualties


def _locate(dicomdir: Path, name: Path) -> Path:
    if name.is_absolute() or ".." in name.parts:
        raise damaged(dicomdir, "it lists a file outside its own folder")
    # Discs are often mounted with their names in lower case.
    file, lower = dicomdir.parent / name, dicomdir.parent / str(name).lower()
    return lower if lower.exists() and not file.exists() else file
