"""`eda info`: what a file or folder holds, and how an output was made."""

from collections.abc import Iterator
from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from eda_cli.cli.display import emit, ignored_line
from eda_cli.errors import EdaError

if TYPE_CHECKING:
    import numpy as np

    from eda_cli.image import Image, Photo
    from eda_cli.io import Source


def info(
    path: Annotated[Path, typer.Argument(help="An image, a DICOMDIR, a folder, or an output's .eda.json.")],
    json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show the series in a folder, an image's geometry, or an output's record and whether it still matches.

    The exit status is 1 if an output is damaged, or its voxels do not match its record.
    """
    from eda_cli.io import survey

    if path.name.endswith(".eda.json"):
        path = path.with_name(path.name.removesuffix(".eda.json"))
    found = survey(path)
    sources = found.sources + found.foreign
    if not sources:
        raise EdaError(f"{path} holds no image that eda reads; check the path")
    entries = [_describe(source, is_alone=[source] == found.sources) for source in sources]
    ignored = {reason: paths for reason, paths in (("no image", found.no_images), ("hidden", found.hidden)) if paths}
    if json:
        typer.echo(dumps({"images": entries, "ignored": list(map(str, found.no_images + found.hidden))}, indent=2))
    else:
        blocks = [list(_lines(entry)) for entry in entries] + ([[ignored_line(ignored)]] if ignored else [])
        for line in [line for block in blocks for line in ("", *block)][1:]:
            emit(line)
    for source, entry in zip(sources, entries, strict=True):
        if entry.get("voxels_match") is False or (source.is_output and entry["problem"]):
            raise typer.Exit(1)


def _describe(source: "Source", is_alone: bool) -> dict[str, Any]:
    entry: dict[str, Any] = {
        "path": str(source.path),
        "name": source.name,
        "format": source.format,
        "files": len(source.files),
        "series_number": source.series_number,
        "series_uid": source.series_uid,
        "modality": source.modality,
        "unsuitable": source.unsuitable,
        "problem": source.problem or source.doubt,
    }
    try:
        if source.is_series and source.stack and not source.stack.problem:
            entry |= _geometry(source.stack.shape, source.stack.affine)
        # Listing a folder of a thousand scans should not decode them all.
        if _has_record(source) or (is_alone and not (source.is_series and source.unsuitable)):
            entry |= _contents(source)
    except EdaError as error:
        if is_alone:
            raise
        entry["problem"] = str(error)
    return entry


def _has_record(source: "Source") -> bool:
    """Beside it or inside it."""
    from eda_cli import io

    if source.is_output or source.problem or source.format in ("dicom", io.FOREIGN):
        return source.is_output
    return io.embedded_record(source) is not None


def _contents(source: "Source") -> dict[str, Any]:
    from eda_cli import io

    record = io.find_record(source)
    # The files' own hashes vouch for a series, also for a part or in another order, so it need not be held whole.
    if source.is_series and not (source.is_photo or source.problem) and (not record or io.is_as_written(source)):
        from eda_cli.io.dicom import skim

        dtype, notes = skim(source)
        return {"dtype": dtype.name, "notes": list(notes)} | (
            {"record": record, "voxels_match": True} if record else {}
        )
    if io.holds_photo(source):
        photo = io.read_photo(source)
        rows, columns, channels = photo.pixels.shape
        contents = {"width": columns, "height": rows, "channels": channels, "alpha": photo.alpha is not None}
        contents |= {"dtype": photo.pixels.dtype.name, "notes": list(photo.notes)}
        decoded: Image | Photo = photo
    else:
        decoded = image = io.read_image(source)
        contents = _geometry(image.voxels.shape, image.affine)
        contents |= {"dtype": image.voxels.dtype.name, "notes": list(image.notes)}
    if record:
        contents |= {"record": record, "voxels_match": io.voxels_match(decoded, record)}
    return contents


def _geometry(shape: tuple[int, ...], affine: "np.ndarray") -> dict[str, Any]:
    from eda_cli import geometry

    if not geometry.is_invertible(affine):
        return {"shape": list(shape)}
    return {
        "shape": list(shape),
        "spacing": geometry.spacing_of(affine).tolist(),
        "orientation": geometry.axis_codes(affine),
        "affine": affine.tolist(),
    }


def _lines(entry: dict[str, Any]) -> Iterator[str]:
    yield entry["path"]
    for key, value in entry.items():
        if key == "record":
            yield "  record:"
            yield from (f"    {name}: {_text(item)}" for name, item in value.items() if name != "output_files_sha256")
        elif key == "voxels_match":
            yield "  The voxels match the record." if value else "  The voxels DO NOT match the record."
        elif key not in ("path", "affine") and value not in (None, []):
            yield f"  {key.replace('_', ' ')}: {_text(value)}"


def _text(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {_text(item)}" for name, item in value.items())
    if isinstance(value, list):
        return ("; " if all(isinstance(item, str) for item in value) else " x ").join(map(_text, value))
    return f"{value:.6g}" if isinstance(value, float) else str(value)
