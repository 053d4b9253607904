"""Finding each result's truth, and scoring the result, its input and a peer."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from eda_cli import io
from eda_cli.errors import EdaError
from eda_cli.evaluation import measures, peers
from eda_cli.evaluation.measures import Scores
from eda_cli.geometry import aligned
from eda_cli.image import Image, first_volume
from eda_cli.io import cases_in
from eda_cli.settings import Task

Scorer = Callable[[np.ndarray], Scores]


@dataclass(frozen=True)
class Comparison:
    task: Task
    result: Path
    truth: Path | None = None
    labels: Path | None = None
    input: Path | None = None
    mask: Path | None = None
    tissues: tuple[int, int] = (2, 3)
    with_peer: bool = False


def evaluate(comparison: Comparison) -> list[dict[str, Any]]:
    """A row for each case and method, and their means where there are several cases."""
    if not (comparison.truth or comparison.labels) or (comparison.labels and comparison.task != "bfc"):
        raise EdaError("there is nothing to compare with; give --truth or, for bfc, --labels")
    if comparison.tissues[0] == comparison.tissues[1]:
        raise EdaError(f"--tissues names {comparison.tissues[0]} twice; give two different labels")
    rows: list[dict[str, Any]] = []
    for name, case in _cases(comparison):
        if case.with_peer and (not case.input or case.task == "shadow"):
            raise EdaError("--peer needs --input, and exists for bfc (N4) and mar (linear interpolation)")
        methods, score = (_photo_case if case.task == "shadow" else _scan_case)(case)
        try:
            rows += [{"case": name, "method": method} | score(values) for method, values in methods.items()]
        except EdaError as error:
            raise EdaError(f"cannot score {case.result}: {error}") from error
    if len({row["case"] for row in rows}) > 1:
        rows += [_mean([row for row in rows if row["method"] == m]) for m in dict.fromkeys(r["method"] for r in rows)]
    return rows


def _mean(rows: list[dict[str, Any]]) -> dict[str, Any]:
    names = [name for name in list(rows[0])[2:] if all(name in row for row in rows)]
    return {"case": "mean", "method": rows[0]["method"]} | {n: float(np.mean([row[n] for row in rows])) for n in names}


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


def _photo_case(case: Comparison) -> tuple[dict[str, np.ndarray], Scorer]:
    assert case.truth
    truth = io.read_photo(_only(case.truth)).pixels
    methods = {
        name: io.read_photo(_only(p)).pixels for name, p in (("input", case.input), ("result", case.result)) if p
    }
    mask = io.read_photo_mask(case.mask) if case.mask else None
    if any(array.shape[:2] != truth.shape[:2] for array in (*methods.values(), truth if mask is None else mask)):
        raise EdaError(f"the files compared with {case.truth} differ from it in size; give ones of the same size")
    return methods, lambda pixels: measures.shadow_scores(pixels, truth, mask)


def _scan_case(case: Comparison) -> tuple[dict[str, np.ndarray], Scorer]:
    result = _volume(case.result)
    truth, labels, before = (
        aligned(_volume(path), str(path), result, "the result") if path else None
        for path in (case.truth, case.labels, case.input)
    )
    mask = io.read_mask(case.mask, result) if case.mask else None
    methods = {"result": result.voxels} if before is None else {"input": before, "result": result.voxels}
    if case.task == "mar":
        return _metal_case(case, result, methods, truth, mask)
    if labels is not None and not np.isin(case.tissues, labels).all():
        raise EdaError(f"{case.labels} lacks the labels {case.tissues}; name two that it has with --tissues")
    if case.with_peer and before is not None:
        methods["N4"] = peers.n4(replace(result, voxels=before))

    def score(voxels: np.ndarray) -> Scores:
        scores = {} if truth is None else measures.bias_scores(voxels, truth, mask)
        return scores if labels is None else scores | measures.tissue_scores(voxels, labels, case.tissues)

    return methods, score


def _metal_case(
    case: Comparison, grid: Image, methods: dict[str, np.ndarray], truth: Any, mask: np.ndarray | None
) -> tuple[dict[str, np.ndarray], Scorer]:
    from eda_cli.tasks.ct_slices import as_slices, check_is_hu
    from eda_cli.tasks.metal_mask import METAL_HU

    try:
        check_is_hu(truth)
    except EdaError as error:
        raise EdaError(f"{case.truth}: {error}") from error
    methods = {name: as_slices(voxels, grid)[0] for name, voxels in methods.items()}
    metal = methods.get("input", methods["result"]) >= METAL_HU if mask is None else as_slices(mask, grid)[0]
    if case.with_peer:
        methods["linear interpolation"] = peers.linear_interpolation(methods["input"], metal)
    return methods, lambda slices: measures.metal_scores(slices, as_slices(truth, grid)[0], metal)


def _only(path: Path) -> io.Source:
    sources = io.find_sources(path)
    if len(sources) != 1:
        raise EdaError(f"{path} holds {len(sources)} images; name one, or a folder of cases with _truth files")
    return sources[0]


def _volume(path: Path) -> Image:
    image = io.read_image(_only(path))
    return replace(image, voxels=first_volume(image.voxels))
