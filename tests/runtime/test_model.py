import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import eda_cli
from eda_cli import EdaError, Settings, catalog
from eda_cli.runtime.device import choose_devices, choose_precision, steady_switches
from eda_cli.runtime.model import load_model
from eda_cli.tasks import TASKS
from tests.phantoms import CT_AFFINE, pelvis_with_screws, save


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
    assert all(TASKS[task].objective(recipe).uses >= 1 for recipe in recipes)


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


def test_switches_stay_steady_until_their_last_user_leaves():
    with steady_switches:
        with steady_switches:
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


def test_auto_leaves_apples_gpu_alone(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert [str(device) for name in ("auto", "mps") for device in choose_devices(name)] == ["cpu", "mps"]


CALLER = """
import numpy as np, torch, eda_cli
from tests.phantoms import CT_AFFINE, biased_head, pelvis_with_screws, shadowed_paving

head, ct, (photo, _, shadow) = biased_head()[0], pelvis_with_screws()[0][..., 1:2], shadowed_paving()
settings, backends = eda_cli.Settings(steps=1, device="cpu", precision="float32"), torch.backends

def results():
    yield eda_cli.bfc(head, settings=settings).voxels
    yield eda_cli.mar(ct, CT_AFFINE, settings=settings).voxels
    yield eda_cli.shadow(photo, mask=shadow, settings=settings).pixels

def switches():
    newer = hasattr(backends, "fp32_precision") and [b.conv.fp32_precision for b in (backends.cudnn, backends.mkldnn)]
    return torch.get_default_dtype(), torch.get_default_device(), backends.cudnn.benchmark, newer

expected = list(results())
torch.set_default_dtype(torch.float64)
torch.set_default_device("meta")
torch.use_deterministic_algorithms(True)
backends.cudnn.benchmark = True
if hasattr(backends, "fp32_precision"):
    backends.cudnn.conv.fp32_precision = "ieee"
    backends.mkldnn.conv.fp32_precision = backends.mkldnn.matmul.fp32_precision = "bf16"
before = switches()
with torch.autocast("cpu", torch.bfloat16):
    assert all(map(np.array_equal, results(), expected))
    assert torch.is_autocast_enabled("cpu")
assert switches() == before
"""


def test_the_callers_torch_settings_change_no_result_and_are_kept():
    subprocess.run([sys.executable, "-c", CALLER], check=True, cwd=Path(__file__).parents[2])


def test_emulated_bfloat16_says_so(eda, monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
    call = ("mar", save(Path("clean.nii"), pelvis_with_screws()[1], CT_AFFINE), "--device", "cpu", "-o")
    assert "emulates" not in eda(*call, "auto.nii").err
    assert "emulates bfloat16" in eda(*call, "forced.nii", "--precision", "bfloat16").err


def test_a_model_whose_config_was_edited_is_loaded_again(tmp_path):
    folder = shutil.copytree(catalog.BUNDLED / "bfc", tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    for steps in (2, 3):
        (folder / "config.json").write_text(json.dumps(config | {"steps": steps}))
        with TASKS["bfc"].running(Settings(model=folder)) as model:
            assert model.steps == steps
