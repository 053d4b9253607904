"""Write the model that shadow's judge is trained from: untrained_judge.py WEIGHTS FOLDER

WEIGHTS is model.safetensors of timm/mobilenetv3_large_100.ra_in1k. The judge's own layers start at random.
"""

import hashlib
import sys
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from eda_cli import catalog
from eda_cli.runtime.model import build_network
from eda_cli.tasks import TASKS
from eda_cli.tasks.shadow.estimate import JUDGE_FOLDER
from eda_cli.tasks.shadow.network import NETWORKS


def folded(timm: dict[str, Tensor]) -> dict[str, Tensor]:
    """The convolutions, each with the batch norm that follows it."""
    weights = {name: weight for name, weight in timm.items() if ".se." in name}
    for norm in (name.removesuffix(".running_var") for name in timm if name.endswith(".running_var")):
        block, number = norm[:-3], int(norm[-1]) - 1
        if block == "blocks.6.0.":  # the classifier's
            continue
        own = ("conv_stem",) if not block else ("conv_pw", "conv_dw", "conv_pwl")[block == "blocks.0.0." :]
        theirs = "conv_pw" if norm == "blocks.0.0.bn2" else own[number]
        scale = timm[f"{norm}.weight"] / (timm[f"{norm}.running_var"] + 1e-5).sqrt()
        weights[f"{block}{own[number]}.weight"] = timm[f"{block}{theirs}.weight"] * scale[:, None, None, None]
        weights[f"{block}{own[number]}.bias"] = timm[f"{norm}.bias"] - scale * timm[f"{norm}.running_mean"]
    return weights


def main(source: Path, folder: Path) -> None:
    recipe = TASKS["shadow"].recipe(JUDGE_FOLDER / "pretraining.toml", JUDGE_FOLDER)
    torch.manual_seed(recipe.training.seed)
    judge = build_network(NETWORKS, recipe.network)
    judge.get_submodule("features").load_state_dict(folded(safetensors.torch.load_file(source)))
    weights = safetensors.torch.save({name: weight.half() for name, weight in judge.state_dict().items()})
    sha256 = hashlib.sha256(weights).hexdigest()
    config = catalog.ModelConfig(f"shadow-{sha256[:8]}", "shadow", 1, sha256, recipe.network, recipe.diffusion)
    folder.mkdir(parents=True)
    (folder / catalog.WEIGHTS_FILE).write_bytes(weights)
    (folder / catalog.CONFIG_FILE).write_text(config.to_json())
    (folder / catalog.RECIPE_FILE).write_text(recipe.to_toml())


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
