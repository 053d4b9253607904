"""MobileNetV3-Large (Howard et al. 2019) without its classifier, as a fixed source of features for the judge."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

STAGES = (
    ((16, 3, 16, 0),),
    ((64, 3, 24, 0), (72, 3, 24, 0)),
    ((72, 5, 40, 24), (120, 5, 40, 32), (120, 5, 40, 32)),
    ((240, 3, 80, 0), (200, 3, 80, 0), (184, 3, 80, 0), (184, 3, 80, 0)),
    ((480, 3, 112, 120), (672, 3, 112, 168)),
    ((672, 5, 160, 168), (960, 5, 160, 240), (960, 5, 160, 240)),
)
"""Each block's inner width, kernel, output width, and the width of its squeeze-and-excitation, if it has one."""
HALVING_STAGES, FIRST_HARD_SWISH = (1, 2, 3, 5), 3
MEAN, SPREAD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # of ImageNet


class MobileNet(nn.Module):
    """Its modules have timm's names."""

    def __init__(self) -> None:
        super().__init__()
        self.conv_stem, self.blocks, width = _FixedConvolution(3, 16, 3, 2), nn.ModuleList(), 16
        for number, stage in enumerate(STAGES):
            blocks, activation = nn.Sequential(), F.relu if number < FIRST_HARD_SWISH else F.hardswish
            for inner, kernel, output, squeezed in stage:
                stride = 2 if number in HALVING_STAGES and not blocks else 1
                blocks.append(_Block(width, inner, output, kernel, stride, squeezed, activation))
                width = output
            self.blocks.append(blocks)

    def forward(self, rgb: Tensor) -> list[Tensor]:
        """The output of each stage, for photos from 0 to 1."""
        mean, spread = rgb.new_tensor([MEAN, SPREAD])[..., None, None]
        x = ((rgb - mean) / spread).contiguous(memory_format=torch.channels_last)
        features = [F.hardswish(self.conv_stem(x))]
        for stage in self.blocks:
            features.append(stage(features[-1]))
        return features[1:]


class _FixedConvolution(nn.Module):
    """With its batch norm folded in. The weights are buffers, so that training leaves them alone."""

    def __init__(self, inputs: int, outputs: int, kernel: int = 1, stride: int = 1, groups: int = 1) -> None:
        super().__init__()
        self.stride, self.padding, self.groups = stride, kernel // 2, groups
        self.weight: Tensor
        self.bias: Tensor
        self.register_buffer("weight", nn.init.kaiming_normal_(torch.empty(outputs, inputs // groups, kernel, kernel)))
        self.register_buffer("bias", torch.zeros(outputs))

    def forward(self, x: Tensor) -> Tensor:
        return F.conv2d(x, self.weight, self.bias, self.stride, self.padding, groups=self.groups)


class _Excitation(nn.Module):
    def __init__(self, width: int, squeezed: int) -> None:
        super().__init__()
        self.conv_reduce, self.conv_expand = _FixedConvolution(width, squeezed), _FixedConvolution(squeezed, width)

    def forward(self, x: Tensor) -> Tensor:
        return x * F.hardsigmoid(self.conv_expand(self.conv_reduce(x.mean((2, 3), keepdim=True)).relu()))


class _Block(nn.Module):
    def __init__(
        self, width: int, inner: int, output: int, kernel: int, stride: int, squeezed: int, activation: Callable
    ) -> None:
        super().__init__()
        self.conv_pw = _FixedConvolution(width, inner) if inner > width else None
        self.conv_dw = _FixedConvolution(inner, inner, kernel, stride, inner)
        self.se = _Excitation(inner, squeezed) if squeezed else nn.Identity()
        self.conv_pwl, self.activation = _FixedConvolution(inner, output), activation

    def forward(self, x: Tensor) -> Tensor:
        inner = x if self.conv_pw is None else self.activation(self.conv_pw(x), inplace=True)
        output = self.conv_pwl(self.se(self.activation(self.conv_dw(inner), inplace=True)))
        return x + output if x.shape == output.shape else output
