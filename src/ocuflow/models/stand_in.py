"""A trained network on a GPU, computing what its package does."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ocuflow.inference.preprocessing import resize
from ocuflow.models.batching import BatchedModule
from ocuflow.models.blend import Blend
from ocuflow.models.foundation import Encoder, Foundation
from ocuflow.models.inputs import on_pixels
from ocuflow.models.patch_head import ToInt8

WEIGHT_LEVELS = 64  # on either side of zero, as ONNX Runtime has them in seven bits
INPUT_LEVELS = 255
TINY = 1e-30  # keeps the step of values that are all zero from being zero


class TorchStandIn:
    """Gives one image's logits in fp32. Any number of threads may call it, and their images share batches.

    With `int8`, frozen encoders round as the package's do. Their heads have learned from that rounding.
    """

    def __init__(self, network: nn.Module, image_size: int, device: torch.device, int8: bool = False) -> None:
        members: list[tuple[Any, Any]] = [(network, image_size)]
        if isinstance(network, Blend):  # a package resizes the bytes for each member, and `Blend` the floats
            members = [(member.network, member.image_size) for member in network.members]
        self._members = [(BatchedModule(_as_packaged(member, int8), device), size) for member, size in members]

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        return np.mean([module(resize(pixels, size)) for module, size in self._members], axis=0)


class Int8Linear(nn.Module):
    """ONNX Runtime's dynamic quantisation of a linear layer, on whole numbers that are held as floats.

    Each image's inputs have a range of their own, so no image affects another.
    """

    weight: Tensor
    weight_step: Tensor

    def __init__(self, linear: nn.Linear, windows: int) -> None:
        super().__init__()
        step = linear.weight.detach().abs().amax(dim=1).clamp(min=TINY) / WEIGHT_LEVELS
        self.register_buffer("weight", (linear.weight.detach() / step[:, None]).round())
        self.register_buffer("weight_step", step)
        self.bias = linear.bias
        self.windows = windows  # the sequences of one image

    def forward(self, x: Tensor) -> Tensor:
        by_image = x.unflatten(0, (-1, self.windows))
        low = by_image.amin(dim=(1, 2, 3), keepdim=True).clamp(max=0)
        high = by_image.amax(dim=(1, 2, 3), keepdim=True).clamp(min=0)
        step = (high - low).clamp(min=TINY) / INPUT_LEVELS
        lowest = (low / step).round()
        levels = (by_image / step).round().clamp(lowest, lowest + INPUT_LEVELS)
        output = (F.linear(levels, self.weight) * (step * self.weight_step)).flatten(0, 1)
        return output if self.bias is None else output + self.bias


def _as_packaged(network: nn.Module, int8: bool) -> nn.Module:
    if not isinstance(network, Foundation):
        return on_pixels(network)
    if int8:
        _round_linear_layers(network.frozen)
    return on_pixels(nn.Sequential(network.frozen, ToInt8(), network.tuned))


def _round_linear_layers(encoder: Encoder) -> None:
    for name, module in list(encoder.named_modules()):
        if isinstance(module, nn.Linear):
            encoder.set_submodule(name, Int8Linear(module, len(encoder.cells)))
