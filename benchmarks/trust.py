"""Measures the uncertainty maps and the flags against a truth, and fits the maps' calibration.

CASES holds CASE_input and CASE_truth files, as `eda simulate` writes them. The weights are fitted to every other case,
and scored on the rest. A CASE_mask marks the body for bfc, the metal for mar, and the mask to give to shadow.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from scipy import optimize, stats

from eda_cli import Settings, io
from eda_cli.tasks import TASKS, uncertainty
from eda_cli.tasks.task import Inputs

SAMPLES = 4000  # voxels of each case
COVERED = 0.935
WAYS = {"stochastic": {"mirrors": False}, "mirrored": {"noise": False}, "both": {}}


def read(name, files):
    """The inputs, the truth, and the case's own mask."""
    if name == "shadow":
        mask = io.read_photo_mask(files["mask"].path) if "mask" in files else None
        return Inputs(io.read_photo(files["input"]), mask), io.read_photo(files["truth"]).pixels, mask
    scan = io.read_image(files["input"])
    return Inputs(scan), io.read_image(files["truth"]).voxels, io.read_mask(files["mask"].path, scan)


def true_error(name, before, result, truth, mask):
    """Its size at each voxel, and where it counts: in the body, or in the shadow and wherever the photo changed."""
    result, truth = result.astype(np.float32), truth.astype(np.float32)
    if name == "bfc":
        body = mask & (truth > 0) & (result > 0)
        error = 100 * np.log(result / np.where(body, truth, 1), where=body, out=np.zeros_like(result))
        return np.abs(error - error[body].mean()), body
    if name == "mar":
        return np.abs(result - truth), (truth > -500) & ~mask & mask.any((0, 1))
    changed = (result != before.pixels).any(2) | (np.abs(truth - before.pixels).mean(2) > 15)
    return np.sqrt(np.square(result - truth).mean(2)), changed


def measure(name, settings, ways, files):
    """One case: its figures and flags, its error, and a sample of voxels if there are `ways` to draw."""
    task, (inputs, truth, mask) = TASKS[name], read(name, files)
    with task.running(settings) as model:
        restored = task.restore(inputs, model, settings, lambda done, total: None)
        error, region = true_error(name, inputs.before, restored.values, truth, mask)
        correction = task.correction(inputs, restored)
        maps = {"error": error, "change": uncertainty.local_size(np.square(correction), inputs)}
        for way in ways:
            maps[way] = uncertainty.spread_of(
                correction, uncertainty.draws(task, inputs, model, settings, **WAYS[way]), inputs
            )
    figures, flags = task.review(inputs, restored)
    corrected = np.flatnonzero(region & (maps["change"] > 0))
    chosen = np.random.default_rng(0).choice(corrected, SAMPLES) if ways and len(corrected) else []
    case = {"rms": float(np.sqrt(np.mean(np.square(error[region])))) if region.any() else 0, "flags": flags}
    return case | {"figures": figures, "voxels": {key: values.ravel()[chosen] for key, values in maps.items()}}


def fitted(terms, error):
    """The likeliest weights for Laplace errors, scaled to cover the wanted share."""

    def cost(logs):
        size = np.exp(logs) @ terms + 1e-6
        return np.mean(np.log(size) + error / size)

    weights = np.exp(optimize.minimize(cost, np.full(len(terms), -1.0), bounds=[(-9, 5)] * len(terms)).x)
    return weights * np.quantile(error / (weights @ terms + 1e-6), COVERED) / 2


def report_maps(task, cases):
    fitting, scored = (
        {key: np.concatenate([c[key] for c in half]) for key in half[0]} for half in (cases[::2], cases[1::2])
    )

    def terms(voxels, names):
        return np.stack([*(voxels[name] for name in names), np.ones_like(voxels["error"])])

    def row(label, names, weights):
        size = np.asarray(weights) @ terms(scored, names)
        within = np.median([stats.spearmanr(np.asarray(weights) @ terms(c, names), c["error"])[0] for c in cases[1::2]])
        ranks, covered = stats.spearmanr(size, scored["error"])[0], np.mean(scored["error"] <= 2 * size)
        print(f"| {label} | {ranks:.2f} | {within:.2f} | {covered:.1%} | {np.round(weights, 2).tolist()} |")

    print(
        f"{len(cases[1::2])} cases scored.\n| map | rank correlation | within a case | within twice the map | weights |"
    )
    ways = [way for way in WAYS if way in fitting]
    for names in [["change"], *([way] for way in ways), *([way, "change"] for way in ways)]:
        row(" and ".join(names), names, fitted(terms(fitting, names), fitting["error"]))
    if "both" in ways:
        row("as shipped", ["both", "change"], task.calibration[:3])


def report_flags(cases):
    errors = np.array([case["rms"] for case in cases])
    is_worst, is_flagged = errors >= np.quantile(errors, 0.9), np.array([bool(case["flags"]) for case in cases])
    for label, group in (("worst tenth", is_worst), ("rest", ~is_worst)):
        print(f"Flagged among the {label}: {np.sum(is_flagged & group)} of {group.sum()}")
    for figure in cases[0]["figures"]:
        values = np.array([case["figures"][figure] for case in cases])
        limit = np.quantile(values[~is_worst], 0.9)
        caught = np.mean(values[is_worst] > limit)
        ranks = stats.spearmanr(values, errors)[0]
        print(f"{figure}: rank correlation {ranks:.2f}; above {limit:.3g} lie {caught:.0%} of the worst")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("cases", type=Path)
    parser.add_argument("--model", type=Path)
    parser.add_argument("--ways", nargs="*", choices=WAYS, default=list(WAYS), help="none measures only the flags")
    parser.add_argument("--processes", type=int, default=1)
    options = parser.parse_args()
    work = partial(measure, options.task, Settings(model=options.model, threads=1), options.ways)
    with ProcessPoolExecutor(options.processes, get_context("spawn")) as pool:
        cases = list(pool.map(work, [files for _, files in sorted(io.cases_in(options.cases).items())]))
    if options.ways:
        report_maps(TASKS[options.task], [case["voxels"] for case in cases if len(case["voxels"]["error"])])
    report_flags(cases)


if __name__ == "__main__":
    main()
