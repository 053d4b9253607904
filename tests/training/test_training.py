import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file

from eda_cli import EdaError, catalog
from eda_cli.tasks import TASKS
from eda_cli.tasks.shadow.training import ShadowObjective
from eda_cli.training import loop
from eda_cli.training import train as setup
from eda_cli.training.batches import POOLED_BATCHES, Batches
from eda_cli.training.data import load_items, split_by_subject
from eda_cli.training.optimisers import learning_rate
from tests.phantoms import load, save
from tests.processes import BIN, EDA

SMALL = {
    "grid": 32,
    "attention_levels": 1,
    "orders": 4,
    "slices": 2,
    "size": 32,
    "detector_widths": [8, 8],
    "widths": [16, 32],
    "depths": [1, 1],
}


def train(recipe, *arguments, **options):
    return setup.train(TASKS[recipe.task].objective(recipe), *arguments, **options)


def tiny(task, source=None, **training):
    """A recipe shrunk until it trains in a second or two."""
    recipe = TASKS[task].recipe(source)
    network = {name: SMALL.get(name, value) for name, value in recipe.network.items()}
    examples = recipe.examples | ({"size": 64, "crop": 32, "crops_per_slice": 64} if task == "mar" else {})
    defaults = {"steps": 6, "batch": 2, "learning_rate": 2e-3, "validation_examples": 8, "validate_every": 1000}
    settings = replace(recipe.training, **defaults | training)
    return replace(recipe, network=network, examples=examples, training=settings, sampler_steps=2)


@pytest.mark.parametrize("source", [None, Path("paper")], ids=["ours", "paper"])
@pytest.mark.parametrize("task", TASKS)
def test_each_recipe_learns_and_its_model_runs(eda, data, task, source):
    steps = 40 if (task, source) == ("bfc", None) else 200
    run = train(tiny(task, source, steps=steps, batch=4), data / task, Path("model"), precision="float32")
    (_, before), (_, after) = run.validations
    assert after < 0.95 * before
    degraded = eda("simulate", task, sorted((data / task).glob("0.*"))[0], "-o", "cases").out.strip()
    assert eda(task, degraded, "-o", "out", "--model", "model", "--json").lines()[0]["status"] == "done"
    assert len(Path("model/curves.csv").read_text().splitlines()) == steps + 2


@pytest.mark.parametrize("task", TASKS)
def test_resuming_after_a_kill_is_exact(data, tmp_path, monkeypatch, task):
    def die(run):
        if run.step == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    whole = train(tiny(task), data / task, tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        train(tiny(task), data / task, tmp_path / "broken", report=die)
    assert train(tiny(task), data / task, tmp_path / "broken").losses == whole.losses
    assert catalog.read_config(task, tmp_path / "broken") == catalog.read_config(task, tmp_path / "whole")
    with pytest.raises(EdaError, match="another recipe"):
        train(tiny(task, seed=1), data / task, tmp_path / "broken")


def test_fine_tuning_on_pairs_with_a_time_limit(eda, data):
    assert eda("simulate", "shadow", data / "shadow", "-o", "pairs", "--count", 2).status == 0
    Path("r.toml").write_text("[training]\nsteps = 2\nbatch = 1\nvalidation_examples = 1\n")
    call = ("train", "shadow", "pairs", "-o", "model", "--from", "bundled", "--recipe", "r.toml")
    assert "Stopped at step 1 of 2" in eda(*call, "--minutes", 0).err
    assert "Finished" in eda(*call).err
    start, tuned = (load_file(folder / catalog.WEIGHTS_FILE) for folder in (catalog.BUNDLED / "shadow", Path("model")))
    assert 0 < max((start[name] - tuned[name]).abs().max() for name in start) < 0.01
    assert catalog.read_config("shadow").sha256 in Path("model/card.md").read_text()


@pytest.mark.parametrize("task", TASKS)
def test_a_run_from_the_bundled_model_resumes_after_another_is_bundled(eda, data, monkeypatch, task):
    train(tiny(task, steps=2), data / task, Path("earlier", task))
    call = ("train", task, data / task, "-o", "run", "--from", "bundled")
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(catalog, "BUNDLED", Path("earlier"))
        assert "Stopped at step 1 of 2" in eda(*call, "--minutes", 0).err
    assert "Finished" in eda(*call).err
    assert catalog.read_config(task, Path("earlier", task)).sha256 in Path("run/card.md").read_text()


def test_errors_on_an_earlier_releases_examples_do_not_choose_the_best_weights(data, tmp_path, monkeypatch):
    recipe, example = tiny("shadow", steps=40), ShadowObjective.example
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(ShadowObjective, "example", lambda *arguments: example(*arguments) / 20)
        stopped = train(recipe, data / "shadow", tmp_path, minutes=0)
    weights = catalog.read_config("shadow", tmp_path).sha256
    resumed = train(recipe, data / "shadow", tmp_path)
    assert resumed.validations[:2] == stopped.validations
    assert stopped.validations[-1][1] < resumed.comparable[-1][1] < resumed.comparable[0][1]
    assert catalog.read_config("shadow", tmp_path).sha256 != weights


def test_a_resumed_run_notices_a_dropped_setting_and_another_start(eda, data):
    train(tiny("shadow", steps=2), data / "shadow", Path("start"))
    Path("r.toml").write_text("[training]\nseed = 5\n")
    call = ("train", "shadow", data / "shadow", "-o", "run", "--minutes", 0)
    assert eda(*call, "--from", "start", "--recipe", "r.toml").status == 0
    assert "another recipe;" in eda(*call, "--from", "start").err
    Path("r.toml").write_text(tiny("shadow", steps=2, seed=5).to_toml())
    assert "another starting model;" in eda(*call, "--from", "bundled", "--recipe", "r.toml").err


def test_fine_tuning_may_deepen_a_network_but_not_reshape_it(data, tmp_path):
    recipe = tiny("shadow", steps=20)
    shallow = train(recipe, data / "shadow", tmp_path / "start")

    def tune(name, **network):
        changed = replace(tiny("shadow", steps=1), network=recipe.network | network)
        return train(changed, data / "shadow", tmp_path / name, start=tmp_path / "start")

    assert tune("deeper", depths=[2, 2]).validations[0][1] == pytest.approx(shallow.validations[-1][1], rel=0.01)
    for network in ({"widths": [32, 32]}, {"widths": [16, 32, 32], "depths": [1, 1, 1]}):
        with pytest.raises(EdaError, match="not the starting model's"):
            tune("other", **network)


def test_a_bfc_model_can_gain_a_say_in_the_prior(data, tmp_path):
    recipe = tiny("bfc", steps=2)
    plain = replace(recipe, network=recipe.network | {"coil_aware": False})
    train(plain, data / "bfc", tmp_path / "start")
    network = recipe.network | {"coil_aware": True}
    grown = replace(recipe, network=network, training=replace(recipe.training, learning_rate=1e-9))
    train(grown, data / "bfc", tmp_path / "grown", start=tmp_path / "start")
    old, new = (load_file(tmp_path / name / catalog.WEIGHTS_FILE)["unet.head.weight"] for name in ("start", "grown"))
    assert len(new) == len(old) + 4
    assert torch.allclose(new[: len(old)], old, atol=1e-4)


@given(st.integers(1, 5), st.integers(1, 9), st.integers(0, 30))
def test_batches_use_each_example_as_often_as_asked_from_any_step(batch, uses, first_step):
    drawn = []

    def example(rng, items, model):
        drawn.append(torch.tensor(rng.random()))
        return drawn[-1]

    recipe = tiny("shadow", steps=40, batch=batch)
    objective = SimpleNamespace(recipe=recipe, uses=uses, example=example, views=lambda rng, examples, model: examples)
    batches = Batches(objective, (), SimpleNamespace(device=torch.device("cpu")), 0)
    whole = list(batches.starting_at(0, workers=0))
    assert len(drawn) <= 40 * batch / uses + POOLED_BATCHES * batch
    assert len({float(each) for views in whole for each in views}) >= 20 * batch / uses
    assert list(batches.starting_at(first_step, workers=0)) == whole[first_step:]


@pytest.mark.parametrize("task", ["bfc", "mar"])
def test_simulated_cases_are_seeded_and_train_as_pairs(eda, data, task):
    first, second, other = (
        eda("simulate", task, data / task / "0.nii", "-o", folder, "--seed", seed).out.strip()
        for folder, seed in (("a", 1), ("b", 1), ("b", 2))
    )
    assert np.array_equal(load(first), load(second))
    assert not np.array_equal(load(first), load(other))
    eda("simulate", task, data / task / "1.nii", "-o", "b")
    items = load_items(Path("b"), TASKS[task].objective(tiny(task)), None, None)
    assert [(item.subject, item.degraded is not None) for item in items] == [("0", True), ("0", True), ("1", True)]
    assert np.isfinite(train(tiny(task), Path("b"), Path("model")).losses).all()


def first_gradient(folder):
    """After one step, Adam's running mean is a tenth of the gradient."""
    stored = load_file(f"{folder}/checkpoint.safetensors")
    return 10 * torch.cat([stored[name].flatten() for name in sorted(stored) if name.endswith("/exp_avg")])


def test_two_processes_average_their_gradients(eda, data, monkeypatch):
    train(tiny("shadow"), data / "shadow", Path("start"))  # a new network's zeros would block most gradients
    Path("r.toml").write_text(tiny("shadow", steps=1, optimiser="adam").to_toml())
    call = ["train", "shadow", data / "shadow", "--from", "start", "--recipe", "r.toml"]
    call += ["--device", "cpu", "--precision", "float32"]
    launcher = [BIN / "torchrun", "--nproc-per-node=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    subprocess.run(
        [*launcher, "--local-addr=127.0.0.1", "--no-python", EDA, *call, "-o", "both"], check=True, timeout=300
    )

    monkeypatch.setattr(torch.nn.utils, "clip_grad_norm_", lambda *_: torch.tensor(1.0))  # it follows the averaging
    assert eda(*call, "-o", "first").status == 0
    starting_at = Batches.starting_at
    monkeypatch.setattr(
        Batches, "starting_at", lambda own, *at, **named: starting_at(replace(own, seed=own.seed + 1), *at, **named)
    )
    assert eda(*call, "-o", "second").status == 0

    first, second, both = map(first_gradient, ("first", "second", "both"))
    mean = (first + second) / 2
    assert (first - second).norm() > 0.1 * mean.norm()
    assert (both - mean / mean.norm().clamp(min=1)).norm() < 1e-3 * both.norm()
    losses = [load_file(f"{name}/checkpoint.safetensors")["losses"].item() for name in ("first", "second", "both")]
    assert losses[2] == pytest.approx((losses[0] + losses[1]) / 2, rel=1e-4)


def test_a_loss_that_is_not_finite_stops_the_run(data, tmp_path):
    with pytest.raises(EdaError, match="not finite at step"):
        train(tiny("mar", learning_rate=1e12), data / "mar", tmp_path / "model")
    assert not (tmp_path / "model" / catalog.WEIGHTS_FILE).exists()


def test_bad_data_is_named_before_training(eda):
    save(Path("data/flat.nii"), np.ones((8, 8, 8)))
    save(Path("data/nan.nii"), np.full((8, 8, 8), np.nan))
    save(Path("data/lone_input.nii"), np.ones((8, 8, 8)))
    result = eda("train", "bfc", "data", "-o", "model")
    assert (result.status, Path("model").exists()) == (2, False)
    assert all(fault in result.err for fault in ("flat: it is constant", "nan: it holds NaN", "lone: it has no _truth"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[training]\nstep = 5", "'step'"),
        ("[training]\nbatch = 0", "above 0"),
        ("[examples]\nx = 1", "'x'"),
        ("=", "TOML"),
    ],
)
def test_a_wrong_recipe_is_named(eda, data, text, cause):
    Path("r.toml").write_text(text)
    result = eda("train", "bfc", data / "bfc", "-o", "model", "--recipe", "r.toml")
    assert (result.status, cause in result.err) == (2, True)


def test_no_subject_is_on_both_sides(tmp_path):
    for subject in range(6):
        for session in range(3):
            save(tmp_path / f"sub-{subject}/ses-{session}/scan.nii", np.arange(64.0).reshape(4, 4, 4))
    training, validation = split_by_subject(load_items(tmp_path, TASKS["bfc"].objective(tiny("bfc")), None, None), 0.34)
    assert (len(training), len(validation)) == (12, 6)
    assert not {item.subject for item in training} & {item.subject for item in validation}


def test_the_papers_rate_falls_on_a_plateau():
    settings = TASKS["mar"].recipe(Path("paper")).training
    history = [(0, 5.0), (10_000, 4.0), (30_000, 4.5), (35_000, 4.2)]
    assert learning_rate(settings, 34_000, history[:3]) == 1e-5
    assert learning_rate(settings, 36_000, history) == pytest.approx(6e-6)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("task", TASKS)
def test_a_gpu_trains_and_resumes_with_workers(data, tmp_path, task):
    recipe = tiny(task, steps=40 if task == "bfc" else 200, batch=4)
    assert train(recipe, data / task, tmp_path / "model", device="cuda", workers=2, minutes=0).step == 1
    run = train(recipe, data / task, tmp_path / "model", device="cuda", workers=2)
    assert run.validations[-1][1] < 0.95 * run.validations[0][1]


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_workers_that_are_not_forked_give_the_same_examples(eda, data, method):
    Path("r.toml").write_text(tiny("shadow", steps=2, validation_examples=1).to_toml())
    call = ["train", "shadow", data / "shadow", "--recipe", "r.toml", "--threads", "1", "--device", "cpu"]
    start = f"import multiprocessing as m; m.set_start_method('{method}'); from eda_cli.cli.main import run; run()"
    for folder, workers in (("alone", "0"), ("helped", "1")):
        done = subprocess.run(
            [sys.executable, "-c", start, *call, "-o", folder, "--workers", workers],
            capture_output=True,
            text=True,
            check=True,
        )
        assert "Warning" not in done.stderr
    assert catalog.read_config("shadow", Path("helped")) == catalog.read_config("shadow", Path("alone"))
