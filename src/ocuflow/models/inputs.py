"""The step from stored pixels to a network's input."""

import torch
from torch import Tensor, nn

# ImageNet's. Every network is trained with these, so stored weights depend on them.
MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)


class Normalise(nn.Module):
    """Turns N x H x W x 3 bytes into normalised N x 3 x H x W floats, laid out channels-last."""

    scale: Tensor
    shift: Tensor

    def __init__(self) -> None:
        super().__init__()
        mean = torch.tensor(MEAN)
        std = torch.tensor(STD)
        self.register_buffer("scale", 1 / (255 * std), persistent=False)
        self.register_buffer("shift", -mean / std, persistent=False)

    def forward(self, pixels: Tensor) -> Tensor:
        # Arithmetic on whole rows vectorises, which it does not on a last dimension of three.
        width = pixels.shape[2]
        rows = pixels.flatten(2).to(torch.float32, copy=True)
        rows.mul_(self.scale.repeat(width)).add_(self.shift.repeat(width))
        return rows.view(pixels.shape).permute(0, 3, 1, 2)


def on_pixels(network: nn.Module) -> nn.Module:
    """Return a module that normalises stored pixels and passes them to `network`."""
    return nn.Sequential(Normalise(), network)
