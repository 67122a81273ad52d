"""timm's ResNet, with a PCR unit in each block's attention slot (after the second batch norm)."""

import math
from typing import Any

import timm
from torch import nn

from ocuflow.models.pcr import PCRUnit

SMALL_IMAGE = 64  # up to this side, the ImageNet stem would throw away too much


def resnet(depth: int, num_classes: int, image_size: int, pool: str = "avg", drop_path: float = 0) -> nn.Module:
    network: Any = timm.create_model(
        f"resnet{depth}", num_classes=num_classes, global_pool=pool, drop_path_rate=drop_path
    )
    if image_size <= SMALL_IMAGE:
        network.conv1 = nn.Conv2d(3, 64, 3, padding=1, bias=False)
        network.maxpool = nn.Identity()
    return network


def pcrnet(
    depth: int, num_classes: int, image_size: int, prior: str = "bottom", theta: float = 75, **options: Any
) -> nn.Module:
    network: Any = resnet(depth, num_classes, image_size, **options)
    side = image_size if image_size <= SMALL_IMAGE else math.ceil(image_size / 4)
    for stage in network.layer1, network.layer2, network.layer3, network.layer4:
        for block in stage:
            block.se = PCRUnit(side, prior, theta)
        side = math.ceil(side / 2)
    return network
