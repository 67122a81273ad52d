"""Any number of trained networks that answer together."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Member(nn.Module):
    """A network of a blend, which is given images at the size that it was trained on."""

    def __init__(self, network: nn.Module, image_size: int) -> None:
        super().__init__()
        self.network = network
        self.image_size = image_size

    def forward(self, x: Tensor) -> Tensor:
        return self.network(F.interpolate(x, self.image_size, mode="bilinear", antialias=True))


class Blend(nn.Module):
    """The mean of its members' logits, for heatmaps. A package answers with the members' own ONNX graphs."""

    def __init__(self, members: Sequence[Member]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)

    def forward(self, x: Tensor) -> Tensor:
        return torch.stack([member(x) for member in self.members]).mean(dim=0)
