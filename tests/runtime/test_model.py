import json
import shutil

import numpy as np
import pytest
import torch

import eda_cli
from eda_cli import EdaError, Settings, catalog
from eda_cli.runtime.device import choose_devices, choose_precision, steady_cudnn
from eda_cli.runtime.model import load_model
from eda_cli.tasks import TASKS


@pytest.mark.parametrize("task", TASKS)
def test_bundled_models_are_small_and_match_their_recipes(task):
    config, recipe = catalog.read_config(task), TASKS[task].recipe()
    assert len(catalog.read_weights(config)) < 16e6
    assert (config.network, config.diffusion, config.steps) == (recipe.network, recipe.diffusion, recipe.sampler_steps)
    assert config.name in (catalog.BUNDLED / task / catalog.CARD_FILE).read_text(encoding="utf-8")


@pytest.mark.parametrize("task", TASKS)
def test_the_recipes_that_made_the_bundled_models_are_valid(task):
    recipes = [TASKS[task].recipe(path) for path in (catalog.BUNDLED / task).glob("pretraining*.toml")]
    assert recipes
    assert all(TASKS[task].objective(recipe).uses > 1 for recipe in recipes)


def test_altered_misplaced_and_future_models_are_refused(tmp_path):
    folder = shutil.copytree(catalog.BUNDLED / "mar", tmp_path / "model")
    with pytest.raises(EdaError, match="a model for mar, not bfc"):
        load_model("bfc", TASKS["bfc"].networks(), folder)
    with (folder / catalog.WEIGHTS_FILE).open("ab") as weights:
        weights.write(b" ")
    with pytest.raises(EdaError, match="does not match the hash"):
        load_model("mar", TASKS["mar"].networks(), folder)
    (folder / catalog.CONFIG_FILE).write_text(json.dumps({"format_version": 99}))
    with pytest.raises(EdaError, match="upgrade eda"):
        load_model("mar", TASKS["mar"].networks(), folder)


def test_loading_leaves_the_random_state_alone():
    before = torch.get_rng_state()
    load_model("mar", TASKS["mar"].networks())
    assert torch.equal(torch.get_rng_state(), before)


def test_auto_takes_every_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    assert [str(device) for device in choose_devices("auto")] == ["cuda:0", "cuda:1"]
    assert [str(device) for device in choose_devices("cuda:1")] == ["cuda:1"]
    for missing in ("cuda:2", "mps"):
        with pytest.raises(EdaError, match=f"no device {missing}"):
            choose_devices(missing)


def test_running_out_of_the_cpus_memory_is_a_clear_error():
    with pytest.raises(EdaError, match="cpu ran out of memory"), TASKS["bfc"].running(Settings(device="cpu")):
        torch.empty(2**55)


def test_cudnn_stays_steady_until_its_last_user_leaves():
    with steady_cudnn:
        with steady_cudnn:
            pass
        assert torch.backends.cudnn.deterministic
    assert not torch.backends.cudnn.deterministic


def test_cpus_without_bfloat16_take_float32(monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
    assert choose_precision("auto", torch.device("cpu")) == "float32"


@pytest.mark.parametrize(
    "wrong", [{"steps": 0}, {"strength": float("nan")}, {"window": (0, -1)}, {"threads": 0}, {"dtype": "nonsense"}]
)
def test_settings_name_the_rule_and_the_value(wrong):
    with pytest.raises(EdaError, match=f"{next(iter(wrong))} must be .*, got"):
        Settings(**wrong)


@pytest.mark.parametrize(
    ("task", "wrong"), [("bfc", {"window": (40, 400)}), ("mar", {"strength": 0.5}), ("shadow", {"threshold": 2000})]
)
def test_every_entry_point_refuses_another_tasks_setting(tmp_path, task, wrong):
    settings, array = Settings(**wrong), np.ones((8, 8), np.uint8)
    calls = [
        lambda: getattr(eda_cli, task)(array, settings=settings),
        lambda: eda_cli.restore_file(task, tmp_path, tmp_path / "out", settings=settings),
        lambda: eda_cli.restore_many(task, [tmp_path], tmp_path / "out", settings=settings),
    ]
    for call in calls:
        with pytest.raises(EdaError, match=f"{task} does not take {next(iter(wrong))}"):
            call()


def test_the_api_refuses_a_threshold_beside_a_mask():
    with pytest.raises(EdaError, match="both say where the metal is"):
        eda_cli.mar(np.zeros((8, 8)), metal_mask=np.eye(8), settings=Settings(threshold=2000))
