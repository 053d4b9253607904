"""A fourth task, which takes a constant haze off a scan, needs this one file and one line in the table."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import nn

from eda_cli import restore_many
from eda_cli.runtime.model import Network
from eda_cli.settings import Settings
from eda_cli.tasks import TASKS
from eda_cli.tasks.scores import Cut, View, grey, methods_of, psnr
from eda_cli.tasks.task import Assessment, FileOption, Restored, Task
from eda_cli.training.objective import Objective, root_mean_square
from tests.phantoms import load, save

RECIPE = """
task = "dehaze"
sampler_steps = 2
network = { kind = "floor" }
diffusion = { eta = 10.0 }
training = { loss = "squares", optimiser = "adam", learning_rate = 0.05, steps = 80, ema = 0.5 }
"""


class FloorNetwork(Network):
    """Learns that air is black."""

    def __init__(self):
        super().__init__()
        self.share = nn.Parameter(0.1 * torch.randn(1))

    def forward(self, x, sigma, condition):
        return x - self.share * x.amin((2, 3, 4), keepdim=True)


NETWORKS = {"floor": FloorNetwork}


@dataclass(frozen=True)
class HazeOptions:
    thickest: float = 0.5


class HazeObjective(Objective):
    networks, options_type = NETWORKS, HazeOptions
    losses, error_unit, uses = ("squares",), "grey levels", 1

    def prepare(self, item, start):
        return item

    def example(self, rng, items, model):
        clean = items[rng.integers(len(items))].clean
        return torch.stack([clean, clean + rng.uniform(0.1, self.options.thickest)])

    def views(self, rng, examples, model):
        clean, degraded = torch.stack(examples).split(1, 1)
        return {"clean": clean, "degraded": degraded, "condition": degraded}

    def loss(self, attempt, batch, model):
        return (attempt.denoised - batch["clean"]).square().mean()

    def error(self, restored, batch):
        return root_mean_square(restored - batch["clean"])


class HazeTask(Task):
    name = bids_label = "dehaze"
    summary, description, takes = "Take the haze off scans.", "EDA haze removal", "scans"
    side_outputs = (FileOption("haze", "--save-haze", "Also write the haze."),)

    def networks(self):
        return NETWORKS

    def objective(self, recipe):
        return HazeObjective(recipe)

    def restore(self, inputs, model, settings, progress):
        hazy = torch.tensor(inputs.before.voxels, device=model.device)[None, None]
        clear = model.restore(hazy, hazy)[0, 0].cpu().numpy()
        return Restored(clear, {"haze": inputs.before.voxels - clear})

    def simulate(self, rng, clean, effects):
        return {"truth": clean, "input": replace(clean, voxels=clean.voxels + rng.uniform(0.1, 0.5))}

    def score(self, trial):
        return {
            name: {"psnr_db": psnr(v, trial.truth, 1)}
            for name, v in methods_of(trial.before, trial.result.voxels).items()
        }

    def assess(self, inputs, restored):
        return Assessment({"mean_haze": restored.sides["haze"].mean()})

    def view(self, inputs, restored):
        pair = {"before": inputs.before.voxels, "after": restored.values}
        return View([Cut("first slice", [(name, grey(voxels[..., 0], 0, 1)) for name, voxels in pair.items()])])


def test_a_new_task_simulates_trains_restores_and_is_scored(eda, monkeypatch):
    monkeypatch.setitem(TASKS, "dehaze", HazeTask())
    for seed in range(3):
        save(Path(f"clean/{seed}.nii"), np.random.default_rng(seed).normal(0, 0.3, (8, 8, 8)).clip(0).astype("float32"))
    Path("recipe.toml").write_text(RECIPE)

    assert "Take the haze off" in eda("--help").out
    hazy = eda("simulate", "dehaze", "clean", "-o", "cases").out.split()
    assert "Finished" in eda("train", "dehaze", "clean", "-o", "model", "--recipe", "recipe.toml").err
    batch = eda("dehaze", *hazy, "-o", "out", "--model", "model", "--save-haze", "haze", "--report", "r.html", "--json")
    assert [line["status"] for line in batch.lines()] == ["done"] * 3
    assert load("haze/0__0_input_haze.nii.gz").min() > 0.05
    assert "mean_haze" in Path("r.html").read_text(encoding="utf-8")
    again = restore_many("dehaze", hazy, "out", settings=Settings(model="model"))
    assert [outcome.message for outcome in again] == ["up to date"] * 3
    *_, before, after = json.loads(eda("evaluate", "dehaze", "out", "--truth", "cases", "--format", "json").out)
    assert after["psnr_db"] > before["psnr_db"] + 15
