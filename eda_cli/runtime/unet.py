"""The U-Net behind every model, in 2-D or 3-D."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from eda_cli.runtime.threads import convolve, silu

EMBEDDING_WIDTH = 32
HEAD_WIDTH = 32
CONVOLUTIONS = {2: nn.Conv2d, 3: nn.Conv3d}
CHANNELS_LAST = {2: torch.channels_last, 3: torch.channels_last_3d}


def zeroed(layer: nn.Module) -> nn.Module:
    """The layer, with weights that make it add nothing at first."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def interleaved(planes: Sequence[Tensor]) -> Tensor:
    """Groups of channels, joined in the U-Net's memory order. That is several times quicker than `torch.cat`."""
    channels = [channel for plane in planes for channel in plane.unbind(1)]
    joined = channels[0].new_empty(*channels[0].shape, len(channels))
    for index, channel in enumerate(channels):
        joined[..., index] = channel
    return joined.movedim(-1, 1)


class ResidualBlock(nn.Module):
    """Two convolutions, with a gain for each channel that follows σ."""

    def __init__(self, dimensions: int, width: int) -> None:
        super().__init__()
        self.first = CONVOLUTIONS[dimensions](width, width, 3, padding=1)
        self.second = zeroed(CONVOLUTIONS[dimensions](width, width, 3, padding=1))
        self.gain = zeroed(nn.Linear(EMBEDDING_WIDTH, width))

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        gain = 1 + self.gain(embedding).view(len(x), -1, *[1] * (x.ndim - 2))
        hidden = convolve(self.first, silu(x)).mul_(gain)
        return convolve(self.second, silu(hidden)).add_(x)


class AttentionBlock(nn.Module):
    """Self-attention among all positions."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.query_key_value = nn.Linear(width, 3 * width)
        self.output = zeroed(nn.Linear(width, width))

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        tokens = self.query_key_value(self.norm(x.flatten(2).mT))
        query, key, value = tokens.unflatten(-1, (3, -1, HEAD_WIDTH)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        return x + self.output(attended).mT.reshape(x.shape)


class Level(nn.ModuleList):
    """The blocks at one resolution."""

    def __init__(self, dimensions: int, width: int, depth: int, attention: bool) -> None:
        super().__init__()
        for _ in range(depth):
            self.append(ResidualBlock(dimensions, width))
            if attention:
                self.append(AttentionBlock(width))

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        for block in self:
            x = block(x, embedding)
        return x


class UNet(nn.Module):
    """Answers at half the input's resolution. The input's sides are multiples of `stride`.

    The lowest `attention_levels` levels have attention, through which any place can look at any other.
    `cues` is how many numbers beside σ describe each sample.
    """

    def __init__(
        self,
        dimensions: int,
        inputs: int,
        outputs: int,
        widths: Sequence[int],
        depths: Sequence[int],
        attention_levels: int = 0,
        normalise_output: bool = False,
        cues: int = 0,
    ) -> None:
        super().__init__()
        convolution, bottom = CONVOLUTIONS[dimensions], len(widths) - 1
        self.stride = 2 ** len(widths)
        self.normalise_output = normalise_output
        self.memory_format = CHANNELS_LAST[dimensions]
        self.embed = nn.Sequential(
            nn.Linear(1 + cues, EMBEDDING_WIDTH), nn.SiLU(), nn.Linear(EMBEDDING_WIDTH, EMBEDDING_WIDTH), nn.SiLU()
        )
        self.down = nn.ModuleList([convolution(inputs, widths[0], 4, 2, 1)])
        self.down.extend(convolution(widths[i], widths[i + 1], 2, 2) for i in range(bottom))
        levels = [
            (dimensions, width, depth, i > bottom - attention_levels)
            for i, (width, depth) in enumerate(zip(widths, depths, strict=True))
        ]
        self.encoder = nn.ModuleList(Level(*level) for level in levels)
        self.up = nn.ModuleList(convolution(widths[i + 1], widths[i], 1) for i in reversed(range(bottom)))
        self.decoder = nn.ModuleList(Level(*level) for level in reversed(levels[:bottom]))
        self.head = zeroed(convolution(widths[0], outputs, 3, padding=1))
        self.to(memory_format=self.memory_format)  # type: ignore[call-overload]

    def forward(self, x: Tensor, sigma: Tensor, *cues: Tensor) -> Tensor:
        embedding = self.embed(torch.cat([4 * sigma[:, None] - 2, *cues], 1))
        x = x.contiguous(memory_format=self.memory_format)
        skips = []
        for down, level in zip(self.down, self.encoder, strict=True):
            x = level(convolve(down, x), embedding)
            skips.append(x)
        skips.pop()
        for up, level in zip(self.up, self.decoder, strict=True):
            x = level(F.interpolate(convolve(up, x), scale_factor=2.0).to(x.dtype).add_(skips.pop()), embedding)
        if self.normalise_output:
            x = F.rms_norm(x.movedim(1, -1), x.shape[1:2], eps=1e-4).movedim(-1, 1)
        return convolve(self.head, silu(x)).float()
