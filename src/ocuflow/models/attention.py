"""The attention blocks that PCRNet is compared with (arXiv 2512.24066, Table 7).

SE, non-local, coordinate attention and CBAM are timm's. Unlike in their papers, every block starts with the same
gate everywhere, as PCRNet's does: random gates would scramble a pretrained backbone, and a comparison would
measure that damage.
"""

from collections.abc import Callable

import torch
from timm.layers import create_attn
from torch import Tensor, nn

REDUCTION = 16  # from a block's channels to its bottleneck
BAM_DILATION = 4
RIR_BANDS = 3
RIR_MIN_WIDTH = 32

# Creates a block for a feature map of the given channels and side.
AttentionFactory = Callable[[int, int], nn.Module]


class SRM(nn.Module):
    """Style-based Recalibration Module (Lee et al., 2019): a gate per channel, from its mean and deviation."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weights = nn.Parameter(torch.zeros(2, channels, 1, 1))
        self.norm = nn.BatchNorm2d(channels)

    def forward(self, x: Tensor) -> Tensor:
        mean = x.mean((2, 3), keepdim=True)
        std = (x.var((2, 3), correction=0, keepdim=True) + 1e-5).sqrt()
        style = self.weights[0] * mean + self.weights[1] * std
        return x * self.norm(style).sigmoid().to(x.dtype)


class BAM(nn.Module):
    """Bottleneck Attention Module (Park et al., 2018): one gate from a channel branch and a dilated spatial branch.

    It sits in every residual block here, and not only between stages.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        reduced = channels // REDUCTION
        self.channel = nn.Sequential(
            nn.AdaptiveAvgPool2d(1),
            _dilated_conv_bn_relu(channels, reduced, 1),
            nn.Conv2d(reduced, channels, 1),
        )
        self.spatial = nn.Sequential(
            _dilated_conv_bn_relu(channels, reduced, 1),
            _dilated_conv_bn_relu(reduced, reduced, 3),
            _dilated_conv_bn_relu(reduced, reduced, 3),
            nn.Conv2d(reduced, 1, 1),
        )

    def forward(self, x: Tensor) -> Tensor:
        gate = (self.channel(x) + self.spatial(x)).sigmoid()
        return x * (1 + gate)


def _dilated_conv_bn_relu(in_channels: int, out_channels: int, kernel_size: int) -> nn.Module:
    padding = BAM_DILATION * (kernel_size // 2)
    conv = nn.Conv2d(in_channels, out_channels, kernel_size, padding=padding, dilation=BAM_DILATION, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(out_channels), nn.ReLU())


class DualAttention(nn.Module):
    """Position and channel self-attention (Fu et al., 2019), each added with a weight that starts at zero."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.query = nn.Conv2d(channels, channels // 8, 1)
        self.key = nn.Conv2d(channels, channels // 8, 1)
        self.value = nn.Conv2d(channels, channels, 1)
        self.weights = nn.Parameter(torch.zeros(2))

    def forward(self, x: Tensor) -> Tensor:
        query = self.query(x)
        key = self.key(x)
        value = self.value(x)
        flat = x.flatten(2)
        position_attention = (query.flatten(2).mT @ key.flatten(2)).softmax(dim=2)
        by_position = value.flatten(2) @ position_attention.mT
        channel_attention = (flat @ flat.mT).softmax(dim=2)
        by_channel = channel_attention @ flat
        attended = self.weights[0] * by_position + self.weights[1] * by_channel
        return x + attended.view_as(x).to(x.dtype)


class RIR(nn.Module):
    """RIRNet's block (Zhang et al., 2022): three horizontal bands compete, by a softmax, for each channel."""

    bands: Tensor  # rows x bands, one where the row is in the band

    def __init__(self, channels: int, side: int) -> None:
        super().__init__()
        reduced = max(channels // REDUCTION, RIR_MIN_WIDTH)
        self.logits = nn.Sequential(nn.Linear(channels, reduced), nn.ReLU(), nn.Linear(reduced, RIR_BANDS * channels))
        band_of_row = torch.arange(side) * RIR_BANDS // side
        self.register_buffer("bands", torch.eye(RIR_BANDS)[band_of_row], persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        rows_per_band = self.bands.sum(dim=0).clamp(min=1)
        band_means = x.mean(dim=3) @ (self.bands / rows_per_band)
        band_weights = self.logits(band_means.sum(dim=2)).unflatten(1, (-1, RIR_BANDS)).softmax(dim=2)
        row_weights = band_weights @ self.bands.T
        return x * row_weights[..., None].to(x.dtype)


class GatherExcite(nn.Module):
    """Gather-Excite (Hu et al., 2018), gathering with a global depthwise convolution.

    timm has one, but in 1.0.32 it cannot be constructed.
    """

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


def _zero_init(block: nn.Module, *last_layers: str) -> nn.Module:
    """Return `block` with the layers that feed its gates set to zero, which makes the gates uniform."""
    for name in last_layers:
        for parameter in block.get_submodule(name).parameters():
            nn.init.zeros_(parameter)
    return block


ATTENTION: dict[str, AttentionFactory] = {
    "se": lambda channels, side: _zero_init(create_attn("se", channels, rd_divisor=1), "fc2"),
    "srm": lambda channels, side: SRM(channels),
    "ge": lambda channels, side: _zero_init(GatherExcite(channels, side), "gate.4"),
    "nl": lambda channels, side: create_attn("nl", channels),
    "coord": lambda channels, side: _zero_init(create_attn("coord", channels), "conv_h", "conv_w"),
    "cbam": lambda channels, side: _zero_init(create_attn("cbam", channels), "channel.fc2", "spatial.conv.bn"),
    "bam": lambda channels, side: _zero_init(BAM(channels), "channel.2", "spatial.3"),
    "da": lambda channels, side: DualAttention(channels),
    "rir": lambda channels, side: _zero_init(RIR(channels, side), "logits.2"),
}
