"""timm's ResNet, with PCR units or other attention in each block's slot (after the second batch norm)."""

import math
from collections.abc import Callable, Collection
from typing import Any

import timm
import torch
from torch import nn

from ocuflow.core.schema import parse
from ocuflow.models.pcr import PCRUnit, Variant

SMALL_IMAGE = 64  # up to this side, the ImageNet stem would throw away too much


def resnet(
    depth: int,
    attention: Callable[[int, int], nn.Module] | None,
    num_classes: int,
    image_size: int,
    stages: Collection[int] = (1, 2, 3, 4),
    pool: str = "avg",
    drop_path: float = 0,
) -> nn.Module:
    network: Any = timm.create_model(
        f"resnet{depth}", num_classes=num_classes, global_pool=pool, drop_path_rate=drop_path
    )
    side = math.ceil(image_size / 4)
    if image_size <= SMALL_IMAGE:
        network.conv1, network.maxpool, side = nn.Conv2d(3, 64, 3, padding=1, bias=False), nn.Identity(), image_size
    for stage in range(1, 5):
        for block in network.get_submodule(f"layer{stage}"):
            if attention and stage in stages:
                block.se = attention(block.bn2.num_features, side)
                block.gain = _gain(block.se, block.bn2.num_features, side)
        side = math.ceil(side / 2)
    return network


def pcrnet(
    depth: int, num_classes: int, image_size: int, pool: str = "avg", drop_path: float = 0, **options: Any
) -> nn.Module:
    variant = parse(Variant, options, "options: ")

    def unit(channels: int, side: int) -> nn.Module:
        return PCRUnit(channels, side, variant)

    return resnet(depth, unit, num_classes, image_size, variant.stages, pool, drop_path)


@torch.no_grad()
def _gain(attention: nn.Module, channels: int, side: int) -> float:
    """The factor by which a new block scales its input, which pretrained weights must make up for."""
    x = torch.randn(2, channels, side, side, generator=torch.Generator().manual_seed(0))
    gain = ((attention.eval()(x) * x).sum() / (x * x).sum()).item()
    attention.train()
    return gain
