"""Which images the paths of a call stand for."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from eda_cli import io, provenance
from eda_cli.batch import bids
from eda_cli.batch.request import Request
from eda_cli.errors import EdaError
from eda_cli.io import find_group, group_slices
from eda_cli.jobs import naming
from eda_cli.jobs.job import Outcome, outcome_of
from eda_cli.jobs.paths import real


@dataclass
class Found:
    suitable: list[tuple[io.Source, bool]] = field(default_factory=list)
    """For each, whether it was named."""
    settled: list[Outcome] = field(default_factory=list)
    everything: list[io.Source] = field(default_factory=list)
    """Suitable or not, but without eda's own outputs."""

    @property
    def has_failures(self) -> bool:
        return any(outcome.status == "failed" for outcome in self.settled)


def without_own_outputs(request: Request, paths: Sequence[Path], output: Path) -> Sequence[Path]:
    """When a command is run again, a glob such as `study/*` also matches what the first run wrote."""
    places = _places(request, output)

    def is_own(path: Path) -> bool:
        if any(map(real(path).is_relative_to, places)):
            with suppress(EdaError):
                return path.name.endswith(".eda.json") or all(source.is_output for source in io.find_sources(path))
        return False

    return paths if len(paths) == 1 else [path for path in paths if not is_own(path)] or paths


def find(request: Request, paths: Sequence[Path], output: Path, is_bids: bool) -> Found:
    found, nothing = Found(), None
    for group in group_slices(paths):
        path, was_named = group[0], group[0].is_file()
        try:
            sources, bystanders = (
                _in_folder(request, path, output, is_bids) if path.is_dir() else (find_group(group), [])
            )
            selection = naming.select(request.task, sources, was_named, request.series, request.settings)
            selection.skipped += [
                (source, "it lies in an output folder; choose another output") for source in bystanders
            ]
            if not selection.suitable:
                nothing = naming.nothing_suits(request.task, path, sources, selection, request.series)
                if (was_named and request.series is None) or not (sources or bystanders):
                    raise nothing
        except EdaError as error:
            if len(group) == len(paths):
                raise
            found.settled.append(Outcome(path, None, "failed", str(error)))
            continue
        found.everything += [source for source in (*sources, *bystanders) if not source.is_output]
        found.suitable += [(source, was_named and len(sources) == 1) for source in selection.suitable]
        found.settled += [outcome_of(source, None, "skipped", reason) for source, reason in selection.skipped]
    if nothing and not found.suitable and not found.has_failures:
        raise nothing
    return found


def _in_folder(request: Request, path: Path, output: Path, is_bids: bool) -> tuple[list[io.Source], list[io.Source]]:
    """The inputs, and the user's own images that lie in an output folder, which are neither read nor replaced."""
    places = [place for place in _places(request, output) if not real(path).is_relative_to(place)]
    mask = real(request.mask) if request.mask and not real(path).is_relative_to(real(request.mask)) else None
    sources, bystanders = [], []
    for folder in bids.subject_folders(path) if is_bids else [path]:
        for source in io.find_sources(folder):
            file = real(source.files[0])
            if mask and file.is_relative_to(mask):
                continue
            if not any(map(file.is_relative_to, places)):
                sources.append(source)
            elif not _was_made_by_eda(source):
                bystanders.append(source)
    return sources, bystanders


def _places(request: Request, output: Path) -> list[Path]:
    return [real(place) for place in (output, request.side_output) if place]


def _was_made_by_eda(source: io.Source) -> bool:
    """Also where its sidecar has gone."""
    with suppress(EdaError):
        return source.is_output or provenance.find_record(source) is not None
    return False
