"""Which images the paths of a call stand for, and which of them suit its task."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from eda_cli import io
from eda_cli.errors import FORCE, EdaError, UnsuitableError
from eda_cli.io import find_group, group_slices
from eda_cli.jobs import bids
from eda_cli.jobs.job import Outcome, Request, outcome_of, real

LISTED = 6


@dataclass
class Selection:
    suitable: list[io.Source] = field(default_factory=list)
    skipped: list[tuple[io.Source, str]] = field(default_factory=list)
    outputs: list[io.Source] = field(default_factory=list)
    """Of earlier runs. They are restored again only when named."""
    other_series: list[io.Source] = field(default_factory=list)


@dataclass
class Found:
    suitable: list[tuple[io.Source, bool]] = field(default_factory=list)
    """For each, whether it was named."""
    settled: list[Outcome] = field(default_factory=list)
    everything: list[io.Source] = field(default_factory=list)
    """Suitable or not, but without eda's own outputs."""
    ignored: dict[str, list[Path]] = field(default_factory=dict)
    """The rest, by why it is no input."""

    @property
    def has_failures(self) -> bool:
        return any(outcome.status == "failed" for outcome in self.settled)


@dataclass
class _Contents:
    """What a path holds."""

    sources: list[io.Source] = field(default_factory=list)
    bystanders: list[io.Source] = field(default_factory=list)
    """The user's own images that lie in an output folder, which are neither read nor replaced."""
    foreign: list[io.Source] = field(default_factory=list)
    ignored: dict[str, list[Path]] = field(default_factory=dict)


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
            seen = _in_folder(request, path, output, is_bids) if path.is_dir() else _Contents(find_group(group))
            sources, bystanders = seen.sources, seen.bystanders
            selection = select(request, sources, was_named)
            selection.skipped += [(source, f"it is {source.unsuitable}") for source in seen.foreign]
            selection.skipped += [
                (source, "it lies in an output folder; choose another output") for source in bystanders
            ]
            if not selection.suitable:
                nothing = _nothing_suits(request, path, sources, selection)
                if (was_named and request.series is None) or not (sources or bystanders or seen.foreign):
                    raise nothing
        except EdaError as error:
            if len(group) == len(paths):
                raise
            found.settled.append(Outcome(path, None, "failed", str(error)))
            continue
        found.everything += [source for source in (*sources, *bystanders) if not source.is_output]
        found.suitable += [(source, was_named and len(sources) == 1) for source in selection.suitable]
        found.settled += [outcome_of(source, None, "skipped", reason) for source, reason in selection.skipped]
        seen.ignored["written by eda"] = [source.path for source in selection.outputs]
        seen.ignored["not of that series"] = [file for source in selection.other_series for file in source.files]
        for reason, files in seen.ignored.items():
            if files:
                found.ignored.setdefault(reason, []).extend(files)
    if nothing and not found.suitable and not found.has_failures:
        raise nothing
    return found


def _in_folder(request: Request, path: Path, output: Path, is_bids: bool) -> _Contents:
    """Without the call's own outputs and side inputs."""
    places = [place for place in _places(request, output) if not real(path).is_relative_to(place)]
    scans = [option.role for option in request.task.side_inputs if option.is_scan]
    sides = [real(io.structure_file_at(at) or at) for role, at in request.side_inputs.items() if role not in scans]
    given = [side for side in sides if not real(path).is_relative_to(side)]
    folders = bids.subject_folders(path) if is_bids else [path]
    contents, no_images, hidden = _Contents(), [], []
    for survey in map(io.survey, folders):
        for source in survey.sources:
            file = real(source.files[0])
            if any(map(file.is_relative_to, given)):
                continue
            if not any(map(file.is_relative_to, places)):
                contents.sources.append(source)
            elif not _was_made_by_eda(source):
                contents.bystanders.append(source)
        contents.foreign += survey.foreign
        no_images += [file for file in survey.no_images if not file.name.endswith(".eda.json")]
        hidden += survey.hidden
    beside = [] if folders == [path] else sorted(set(path.iterdir()) - set(folders))
    contents.ignored = {"no image": no_images, "hidden": hidden, "outside the subjects' folders": beside}
    return contents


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
            selection.other_series.append(source)
        elif source.is_output and not was_named and series is None:
            selection.outputs.append(source)
        elif reason := request.task.why_unsuitable(source, request.settings, was_named):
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
        source, reason = selection.skipped[0]
        return UnsuitableError(f"{source.path if source.path.is_file() else where}: {reason}")
    if selection.skipped:
        reasons = _listed(list(dict.fromkeys(reason.partition(";")[0] for _, reason in selection.skipped)))
        way_on = f"; {FORCE}" * any(reason.endswith(FORCE) for _, reason in selection.skipped)
        return UnsuitableError(f"nothing in {where} suits {task} ({reasons}); `eda info` lists what is there{way_on}")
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
