"""timm's ResNet (He et al., 2016), with PCR units or other attention after each block's second batch norm.

Small images get a 3 x 3 stem without pooling. The PCRNet paper does not describe its stem, but its parameter
counts imply this one.
"""

import math
from collections.abc import Collection
from functools import partial
from typing import Any

import timm
import torch
from torch import nn

from ocuflow.core.schema import parse
from ocuflow.models.attention import AttentionFactory
from ocuflow.models.pcr import PCRUnit, Variant

SMALL_IMAGE = 64  # up to this side, the ImageNet stem would throw away too much
IMAGENET_STEM_STRIDE = 4
STAGES = (1, 2, 3, 4)


def resnet(
    depth: int,
    attention: AttentionFactory | None,
    num_classes: int,
    image_size: int,
    stages: Collection[int] = STAGES,
    pool: str = "avg",
    drop_path: float = 0,
) -> nn.Module:
    """Return a ResNet with `attention` in every block of `stages`, in the slot that timm keeps for SE."""
    network: Any = timm.create_model(
        f"resnet{depth}", num_classes=num_classes, global_pool=pool, drop_path_rate=drop_path
    )
    if image_size <= SMALL_IMAGE:
        network.conv1 = nn.Conv2d(3, 64, 3, padding=1, bias=False)
        network.maxpool = nn.Identity()
        side = image_size
    else:
        side = math.ceil(image_size / IMAGENET_STEM_STRIDE)
    for stage in STAGES:
        if attention and stage in stages:
            for block in network.get_submodule(f"layer{stage}"):
                channels = block.bn2.num_features
                block.se = attention(channels, side)
                block.gain = _initial_gain(block.se, channels, side)
        side = math.ceil(side / 2)
    return network


def pcrnet(
    depth: int, num_classes: int, image_size: int, pool: str = "avg", drop_path: float = 0, **options: Any
) -> nn.Module:
    """Return PCRNet (arXiv 2512.24066), a ResNet with PCR units. `options` are the fields of `Variant`."""
    variant = parse(Variant, options, "options: ")
    unit = partial(PCRUnit, variant=variant)
    return resnet(depth, unit, num_classes, image_size, variant.stages, pool, drop_path)


@torch.no_grad()
def _initial_gain(attention: nn.Module, channels: int, side: int) -> float:
    """Return the factor by which new attention scales its input, which pretrained weights must make up for."""
    x = torch.randn(2, channels, side, side, generator=torch.Generator().manual_seed(0))
    output = attention.eval()(x)
    attention.train()
    least_squares_slope = (output * x).sum() / (x * x).sum()
    return least_squares_slope.item()
