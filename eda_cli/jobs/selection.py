"""Which images the paths of a call stand for, and which of them suit its task."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from eda_cli import io
from eda_cli.errors import EdaError, UnsuitableError
from eda_cli.io import find_group, group_slices
from eda_cli.jobs import bids
from eda_cli.jobs.job import Outcome, Request, outcome_of, real

LISTED = 6


@dataclass
class Selection:
    suitable: list[io.Source] = field(default_factory=list)
    skipped: list[tuple[io.Source, str]] = field(default_factory=list)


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
    """Every image under the paths: those to restore, and those that are already settled."""
    found, nothing = Found(), None
    for group in group_slices(paths):
        path, was_named = group[0], group[0].is_file()
        try:
            sources, bystanders = (
                _in_folder(request, path, output, is_bids) if path.is_dir() else (find_group(group), [])
            )
            selection = select(request, sources, was_named)
            selection.skipped += [
                (source, "it lies in an output folder; choose another output") for source in bystanders
            ]
            if not selection.suitable:
                nothing = _nothing_suits(request, path, sources, selection)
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
    scans = [option.role for option in request.task.side_inputs if option.is_scan]
    sides = [real(io.structure_file_at(at) or at) for role, at in request.side_inputs.items() if role not in scans]
    given = [side for side in sides if not real(path).is_relative_to(side)]
    sources, bystanders = [], []
    for folder in bids.subject_folders(path) if is_bids else [path]:
        for source in io.find_sources(folder):
            file = real(source.files[0])
            if any(map(file.is_relative_to, given)):
                continue
            if not any(map(file.is_relative_to, places)):
                sources.append(source)
            elif not _was_made_by_eda(source):
                bystanders.append(source)
    return sources, bystanders


def _places(request: Request, output: Path) -> list[Path]:
    return [real(place) for place in (output, *request.side_outputs.values())]


def _was_made_by_eda(source: io.Source) -> bool:
    """Also where its sidecar has gone."""
    with suppress(EdaError):
        return source.is_output or io.find_record(source) is not None
    return False


def select(request: Request, sources: list[io.Source], was_named: bool) -> Selection:
    """Those of the series that was asked for, by its number, UID or name, which suit the task."""
    selection, series = Selection(), request.series
    for source in sources:
        if series is not None and series not in (str(source.series_number), source.series_uid, source.name):
            continue
        if source.is_output and not was_named and series is None:
            continue
        if reason := request.task.why_unsuitable(source, request.settings, was_named):
            selection.skipped.append((source, reason))
        else:
            selection.suitable.append(source)
    return selection


def suitable_at(request: Request, path: Path, sources: list[io.Source]) -> list[io.Source]:
    """Of the sources at one path, those that suit the task. Finding none is an error."""
    selection = select(request, sources, path.is_file())
    if not selection.suitable:
        raise _nothing_suits(request, path, sources, selection)
    return selection.suitable


def _nothing_suits(request: Request, where: Path, sources: list[io.Source], selection: Selection) -> EdaError:
    task, series = request.task.name, request.series
    if len(selection.skipped) == 1:
        return UnsuitableError(f"{where}: {selection.skipped[0][1]}")
    if selection.skipped:
        reasons = _listed(list(dict.fromkeys(reason.partition(";")[0] for _, reason in selection.skipped)))
        return UnsuitableError(f"nothing in {where} suits {task} ({reasons}); `eda info` lists what is there")
    if series is not None and sources:
        return EdaError(f"{where} has no series {series}; choose one of {_listed([source.name for source in sources])}")
    if sources:
        return EdaError(f"{where} holds only eda's own outputs; to restore one again, name its file or its --series")
    return EdaError(f"{where} holds no image that eda reads; check the path")


def too_many(where: object, sources: list[io.Source], output: Path) -> EdaError:
    """The error for several images and one output."""
    names = _listed([source.name for source in sources])
    remedy = "give a folder as the output" if io.format_of(output) else "name each one on its own"
    remedy = "pick one with --series, or " * any(source.stack for source in sources) + remedy
    return EdaError(f"{output} can take one result, but {where} has {len(sources)} images ({names}); {remedy}")


def _listed(names: list[str]) -> str:
    return ", ".join(names[:LISTED]) + ", ..." * (len(names) > LISTED)
