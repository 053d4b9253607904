"""Builds the network that a model's config or a recipe describes."""

from collections.abc import Callable, Mapping
from typing import Any

from torch import nn

from eda_cli.errors import EdaError
from eda_cli.networks.bias import SliceNoiseNetwork, TissueFieldNetwork
from eda_cli.networks.metal import StreakNetwork
from eda_cli.networks.shadow import GainNetwork

NETWORKS: dict[str, dict[str, Callable[..., nn.Module]]] = {
    "bfc": {"tissue-field": TissueFieldNetwork, "slice-noise": SliceNoiseNetwork},
    "mar": {"streak": StreakNetwork},
    "shadow": {"gain": GainNetwork},
}


def build_network(task: str, description: Mapping[str, Any]) -> nn.Module:
    arguments = dict(description)
    kind = arguments.pop("kind", None)
    if kind not in NETWORKS[task]:
        raise EdaError(f"the network kind for {task} must be {' or '.join(NETWORKS[task])}, got {kind!r}")
    try:
        return NETWORKS[task][kind](**arguments)
    except (TypeError, ValueError, RuntimeError) as error:
        raise EdaError(f"the {kind} network cannot be built: {error}; correct its [network] settings") from error
