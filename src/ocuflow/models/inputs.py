"""From stored pixels to a network's input."""

import torch
from torch import Tensor, nn

MEAN = (0.485, 0.456, 0.406)  # ImageNet's, which pretrained backbones expect
STD = (0.229, 0.224, 0.225)


class Normalise(nn.Module):
    """N x H x W x 3 bytes to N x 3 x H x W floats. The permuted view is channels-last already."""

    scale: Tensor
    shift: Tensor

    def __init__(self) -> None:
        super().__init__()
        mean, std = torch.tensor(MEAN), torch.tensor(STD)
        self.register_buffer("scale", 1 / (255 * std), persistent=False)
        self.register_buffer("shift", -mean / std, persistent=False)

    def forward(self, pixels: Tensor) -> Tensor:
        rows, width = pixels.flatten(2).to(torch.float32, copy=True), pixels.shape[2]  # whole rows vectorise
        return rows.mul_(self.scale.repeat(width)).add_(self.shift.repeat(width)).view(pixels.shape).permute(0, 3, 1, 2)


def on_pixels(network: nn.Module) -> nn.Module:
    return nn.Sequential(Normalise(), network)
