"""The step from stored pixels to a network's input."""

from typing import Any

import torch
from pydantic import PositiveFloat
from torch import Tensor, nn

from ocuflow.core.schema import Section

# ImageNet's. Every network is given images that are normalised with these, so stored weights depend on them.
MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)
INPUT_STATISTICS = "input_statistics"  # the option of a network whose backbone expects others


class InputStatistics(Section):
    """The mean and standard deviation of red, green and blue, from 0 to 1, by which a backbone normalises."""

    mean: tuple[float, float, float] = MEAN
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = STD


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


def renormalise_inputs(network: nn.Module, statistics: InputStatistics) -> None:
    """Make `network` convert its inputs from ImageNet's normalisation to its own. Its state dict stays as it is."""
    mean = torch.tensor(statistics.mean)
    std = torch.tensor(statistics.std)
    network.register_buffer("input_scale", (torch.tensor(STD) / std)[:, None, None], persistent=False)
    network.register_buffer("input_shift", ((torch.tensor(MEAN) - mean) / std)[:, None, None], persistent=False)
    network.register_forward_pre_hook(_renormalise)


def _renormalise(network: Any, inputs: tuple[Tensor]) -> Tensor:
    [x] = inputs
    return x * network.input_scale + network.input_shift
