"""What a run leaves for people and for `--model`: weights, config, card and curves."""

import hashlib
from pathlib import Path

import jinja2
import numpy as np
import safetensors.torch

from eda_cli import catalog
from eda_cli.io import replace_file
from eda_cli.training.checkpoint import Run
from eda_cli.training.recipe import Recipe

CURVE_POINTS = 200
TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("eda_cli.training"),
    autoescape=jinja2.select_autoescape(["svg"]),
    keep_trailing_newline=True,
)


def export_model(run: Run, recipe: Recipe, folder: Path, unit: str) -> None:
    """The averaged weights in float16, with their config, recipe and card."""
    weights = safetensors.torch.save(
        {name: w.half().cpu().contiguous() for name, w in run.average.state_dict().items()}
    )
    sha256 = hashlib.sha256(weights).hexdigest()
    # Not named after its folder: the name goes into provenance records, which hold no paths.
    config = catalog.ModelConfig(
        f"{recipe.task}-{sha256[:8]}", recipe.task, recipe.sampler_steps, sha256, recipe.network, recipe.diffusion
    )
    card = TEMPLATES.get_template("card.md").render(config=config, run=run, unit=unit)
    replace_file(folder / catalog.WEIGHTS_FILE, weights)
    replace_file(folder / catalog.CONFIG_FILE, config.to_json().encode())
    replace_file(folder / catalog.RECIPE_FILE, recipe.to_toml().encode())
    replace_file(folder / catalog.CARD_FILE, card.encode())


def export_curves(run: Run, folder: Path, unit: str) -> None:
    """The loss and the validation error by step, as CSV and SVG."""
    errors = dict(reversed(run.validations))  # of two at one step, the one that was measured then
    rows = [f"{step},{loss},{errors.get(step, '')}" for step, loss in enumerate(["", *run.losses])]
    replace_file(folder / "curves.csv", "\n".join(["step,loss,validation_error", *rows, ""]).encode())
    parts = np.array_split(np.array(list(enumerate(run.losses, 1))), min(CURVE_POINTS, run.step))
    curves = {"training loss": np.array([part.mean(0) for part in parts]), unit: np.array(run.validations)}
    plots = [_plot(title, points, run.step) for title, points in curves.items()]
    replace_file(
        folder / "curves.svg", TEMPLATES.get_template("curves.svg").render(plots=plots, steps=run.step).encode()
    )


def _plot(title: str, points: np.ndarray, steps: int) -> dict[str, object]:
    low, high = points[:, 1].min(), points[:, 1].max()
    line = " ".join(f"{400 * x / steps:.1f},{200 * (high - y) / (high - low or 1):.1f}" for x, y in points)
    return {"title": title, "low": low, "high": high, "line": line}
