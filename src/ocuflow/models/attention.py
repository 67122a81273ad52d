"""The attention blocks that PCRNet is compared with (its Table 7). timm's are used where it has them."""

from collections.abc import Callable

import torch
from timm.layers import create_attn
from torch import Tensor, nn

REDUCTION = 16


class SRM(nn.Module):
    """Style-based recalibration (Lee et al., 2019): a gate per channel from its mean and spread."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weights = nn.Parameter(torch.zeros(2, channels, 1, 1))
        self.norm = nn.BatchNorm2d(channels)

    def forward(self, x: Tensor) -> Tensor:
        mean, spread = x.mean((2, 3), keepdim=True), (x.var((2, 3), correction=0, keepdim=True) + 1e-5).sqrt()
        return x * self.norm(self.weights[0] * mean + self.weights[1] * spread).sigmoid().to(x.dtype)


class BAM(nn.Module):
    """Bottleneck attention (Park et al., 2018): one gate from a channel branch and a dilated spatial branch."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        narrow = channels // REDUCTION

        def layer(inputs: int, kernel: int) -> nn.Module:
            convolution = nn.Conv2d(inputs, narrow, kernel, padding=4 * (kernel // 2), dilation=4, bias=False)
            return nn.Sequential(convolution, nn.BatchNorm2d(narrow), nn.ReLU())

        self.channel = nn.Sequential(nn.AdaptiveAvgPool2d(1), layer(channels, 1), nn.Conv2d(narrow, channels, 1))
        self.spatial = nn.Sequential(layer(channels, 1), layer(narrow, 3), layer(narrow, 3), nn.Conv2d(narrow, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        return x * (1 + (self.channel(x) + self.spatial(x)).sigmoid())


class DualAttention(nn.Module):
    """Position and channel self-attention (Fu et al., 2019), each added with a weight that starts at zero."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.query, self.key, self.value = (nn.Conv2d(channels, channels // part, 1) for part in (8, 8, 1))
        self.weights = nn.Parameter(torch.zeros(2))

    def forward(self, x: Tensor) -> Tensor:
        flat, query, key, value = (part.flatten(2) for part in (x, self.query(x), self.key(x), self.value(x)))
        position = value @ (query.mT @ key).softmax(dim=2).mT
        channel = (flat @ flat.mT).softmax(dim=2) @ flat
        return x + (self.weights[0] * position + self.weights[1] * channel).view_as(x).to(x.dtype)


class RIR(nn.Module):
    """RIRNet's block (Zhang et al., 2022): three horizontal bands compete for each channel."""

    bands: Tensor

    def __init__(self, channels: int, side: int) -> None:
        super().__init__()
        narrow = max(channels // REDUCTION, 32)
        self.logits = nn.Sequential(nn.Linear(channels, narrow), nn.ReLU(), nn.Linear(narrow, 3 * channels))
        self.register_buffer("bands", torch.eye(3)[torch.arange(side) * 3 // side], persistent=False)  # row by band

    def forward(self, x: Tensor) -> Tensor:
        pooled = (x.mean(dim=3) @ (self.bands / self.bands.sum(dim=0).clamp(min=1))).sum(dim=2)
        weights = self.logits(pooled).unflatten(1, (-1, 3)).softmax(dim=2)
        return x * (weights @ self.bands.T)[..., None].to(x.dtype)


class GatherExcite(nn.Module):
    """Gather-excite (Hu et al., 2018) with a global depthwise convolution. timm 1.0.32's cannot be constructed."""

    def __init__(self, channels: int, side: int) -> None:
        super().__init__()
        self.gate = nn.Sequential(
            nn.Conv2d(channels, channels, side, groups=channels, bias=False),
            nn.BatchNorm2d(channels),
            nn.Conv2d(channels, channels // REDUCTION, 1),
            nn.ReLU(),
            nn.Conv2d(channels // REDUCTION, channels, 1),
            nn.Sigmoid(),
        )

    def forward(self, x: Tensor) -> Tensor:
        return x * self.gate(x)


def _even(block: nn.Module, *last_layers: str) -> nn.Module:
    """Start a block with the same gate everywhere, as PCRNet's is. Random gates would scramble a pretrained
    backbone, and a comparison would measure that."""
    for name in last_layers:
        for parameter in block.get_submodule(name).parameters():
            nn.init.zeros_(parameter)
    return block


# By the channels and the side of the feature map.
ATTENTION: dict[str, Callable[[int, int], nn.Module]] = {
    "se": lambda channels, side: _even(create_attn("se", channels, rd_divisor=1), "fc2"),
    "srm": lambda channels, side: SRM(channels),
    "ge": lambda channels, side: _even(GatherExcite(channels, side), "gate.4"),
    "nl": lambda channels, side: create_attn("nl", channels),
    "coord": lambda channels, side: _even(create_attn("coord", channels), "conv_h", "conv_w"),
    "cbam": lambda channels, side: _even(create_attn("cbam", channels), "channel.fc2", "spatial.conv.bn"),
    "bam": lambda channels, side: _even(BAM(channels), "channel.2", "spatial.3"),
    "da": lambda channels, side: DualAttention(channels),
    "rir": lambda channels, side: _even(RIR(channels, side), "logits.2"),
}
