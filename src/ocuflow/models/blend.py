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
        if x.shape[-1] != self.image_size:
            x = F.interpolate(x, self.image_size, mode="bilinear", antialias=True)
        return self.network(x)


class Blend(nn.Module):
    """The mean of its members' logits, be they a run's folds or a blend's runs."""

    def __init__(self, members: Sequence[Member]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)

    def forward(self, x: Tensor) -> Tensor:
        return torch.stack([member(x) for member in self.members]).mean(dim=0)
