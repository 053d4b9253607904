"""Finding each result's truth, and scoring the result, its input and a peer."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from eda_cli import io
from eda_cli.errors import EdaError, UnsuitableError
from eda_cli.geometry import aligned
from eda_cli.image import Image, Photo, first_volume
from eda_cli.io import cases_in
from eda_cli.jobs.job import Outcome, Request, Status, outcome_of, relative
from eda_cli.jobs.selection import select, suitable_at
from eda_cli.settings import Settings
from eda_cli.tasks.scores import Scores
from eda_cli.tasks.task import Task, Trial

Row = tuple[str, str, Scores]
"""The case, the method, and its scores."""


@dataclass(frozen=True)
class Comparison:
    """The files of one call of `eda evaluate`."""

    task: Task
    result: Path
    truth: Path | None = None
    labels: Path | None = None
    input: Path | None = None
    mask: Path | None = None
    tissues: tuple[int, int] = (2, 3)
    with_peer: bool = False
    roi: str | None = None


def evaluate(comparison: Comparison) -> list[Row]:
    """A row for each case and method, and their means where there are several cases."""
    task = comparison.task
    if comparison.labels and not task.scores_labels:
        raise EdaError(f"{task.name} is not scored by --labels; give --truth")
    if not (comparison.truth or comparison.labels):
        ways = ["--truth", *["--labels"] * task.scores_labels, *["--probe"] * task.has_probes]
        raise EdaError(f"there is nothing to compare with; give {' or '.join(ways)}")
    io.structures_at(comparison.mask, comparison.roi)
    if comparison.tissues[0] == comparison.tissues[1]:
        raise EdaError(f"--tissues names {comparison.tissues[0]} twice; give two different labels")
    if comparison.with_peer and not task.peer:
        raise EdaError(f"{task.name} has no peer to run; leave out --peer")
    rows: list[Row] = []
    for name, case in _cases(comparison):
        if case.with_peer and not case.input:
            raise EdaError(f"--peer needs --input, to run {task.peer} on")
        trial: Trial = _photo_trial(case) if task.takes_photos else _scan_trial(case)
        try:
            rows += [(name, method, scores) for method, scores in task.score(trial).items()]
        except EdaError as error:
            raise EdaError(f"cannot score {case.result}: {error}") from error
    return rows + _summary(rows, "mean", np.mean)


def probe(
    task: Task, path: Path, settings: Settings, with_peer: bool, leaving_out: Callable[[Outcome], None]
) -> list[Row]:
    """A row for each scan under `path` and each method, and then their means and their worst.

    A scan that is skipped or fails is passed to `leaving_out`, and does not stop the others.
    """
    if not task.has_probes:
        raise EdaError(f"{task.name} has no probes; give --truth")
    request, sources, rows = Request(task, settings), io.find_sources(path), []
    suitable = suitable_at(request, path, sources)
    for source, reason in select(request, sources, path.is_file()).skipped:
        leaving_out(outcome_of(source, None, "skipped", reason))
    with task.running(settings) as model:
        for source in suitable:
            place = source.path.parent if source.path.is_file() else source.path
            name = (relative(place, path) / source.name).as_posix() if path.is_dir() else source.name
            try:
                task.check_values(scan := io.read_image(source), settings)
                rows += [(name, *row) for row in task.probe(scan, model, with_peer).items()]
            except EdaError as error:
                if len(suitable) == 1:
                    raise EdaError(f"cannot probe {source.path}: {error}") from error
                status: Status = "skipped" if isinstance(error, UnsuitableError) else "failed"
                leaving_out(outcome_of(source, None, status, str(error)))
    if not rows:
        raise EdaError(f"nothing in {path} could be probed; `eda info` lists what is there")
    return rows + _summary(rows, "mean", np.mean) + _summary(rows, "worst", max)


def _summary(rows: list[Row], name: str, reduce: Callable[[Sequence[float]], float]) -> list[Row]:
    """For each method, over the cases that have each measure. One case needs none."""
    columns: dict[str, dict[str, list[float]]] = {}
    for _, method, scores in rows:
        for measure, value in scores.items():
            columns.setdefault(method, {}).setdefault(measure, []).append(value)
    if len({case for case, _, _ in rows}) == 1:
        return []
    return [
        (name, method, {m: float(reduce(values)) for m, values in table.items()}) for method, table in columns.items()
    ]


def _cases(comparison: Comparison) -> Iterator[tuple[str, Comparison]]:
    """The one comparison, or one for each case in a folder that is laid out as `eda simulate` writes it."""
    known = cases_in(comparison.truth) if comparison.truth and comparison.truth.is_dir() else {}
    truths = {name: roles for name, roles in known.items() if "truth" in roles}
    if not truths:
        yield comparison.result.name, comparison
        return
    if comparison.input or comparison.mask:
        raise EdaError(f"the cases in {comparison.truth} bring their own _input and _mask; drop --input and --mask")
    results = cases_in(comparison.result)
    for name, roles in truths.items():
        result = results.get(name, {}).get("input") or results.get(name, {}).get("")
        if result is None:
            raise EdaError(f"{comparison.result} has no result for {name}; name it {name}_input or {name}")
        paths = {role: roles[role].path for role in ("truth", "input", "mask") if role in roles}
        yield name, replace(comparison, result=result.path, **paths)  # type: ignore[arg-type]


def _photo_trial(case: Comparison) -> Trial[Photo]:
    result = io.read_photo(io.only_source(case.result))
    truth, before = (io.read_photo(io.only_source(path)).pixels if path else None for path in (case.truth, case.input))
    mask = io.read_photo_mask(case.mask) if case.mask else None
    if any(array is not None and array.shape[:2] != result.pixels.shape[:2] for array in (truth, before, mask)):
        raise EdaError(f"the files compared with {case.truth} differ from it in size; give ones of the same size")
    return Trial(result, truth, before, mask)


def _scan_trial(case: Comparison) -> Trial[Image]:
    result = _volume(case.result)
    truth, labels, before = (
        aligned(_volume(path), str(path), result, "the result") if path else None
        for path in (case.truth, case.labels, case.input)
    )
    mask = io.read_mask(case.mask, result, case.roi) if case.mask else None
    return Trial(result, truth, before, mask, labels, case.tissues, case.with_peer)


def _volume(path: Path) -> Image:
    image = io.read_image(io.only_source(path))
    return replace(image, voxels=first_volume(image.voxels))
