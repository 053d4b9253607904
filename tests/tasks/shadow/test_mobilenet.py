import runpy
from pathlib import Path

import torch
from torch import nn

from eda_cli.tasks.shadow.mobilenet import MobileNet

SCRIPT = Path(__file__).parents[3] / "scripts/untrained_judge.py"


def test_the_features_have_their_published_shapes_and_nothing_to_train():
    network = MobileNet()
    shapes = [stage.shape[1:3] for stage in network(torch.rand(1, 3, 64, 64))]
    assert shapes == [(16, 32), (24, 16), (40, 8), (80, 4), (112, 4), (160, 2)]
    assert not list(network.parameters())


def test_a_folded_batch_norm_gives_the_same_output():
    timm = nn.ModuleDict({"conv_stem": nn.Conv2d(3, 16, 3, 2, 1, bias=False), "bn1": nn.BatchNorm2d(16)}).eval()
    for values in (timm.bn1.weight, timm.bn1.bias, timm.bn1.running_mean, timm.bn1.running_var):
        nn.init.uniform_(values, 0.5, 2)
    network, photo = MobileNet(), torch.rand(1, 3, 8, 8)
    network.load_state_dict(runpy.run_path(str(SCRIPT))["folded"](timm.state_dict()), strict=False)
    assert torch.allclose(network.conv_stem(photo), timm.bn1(timm.conv_stem(photo)), atol=1e-5)
