"""heatmaps.onnx: a ResNet with its backward pass, for HiResCAM at an inner stage without PyTorch.

It is a file of its own, so that a prediction does not pay for heatmaps that nobody asked for.
"""

from functools import partial
from pathlib import Path
from typing import Any

import onnx
import torch
from torch import Tensor, nn
from torch.fx.experimental.proxy_tensor import make_fx

from ocuflow.explain.layers import TargetLayer, choose_target_layers, forward_with_activations
from ocuflow.features.graphs import PIXELS
from ocuflow.inference.package import STAGE_MAPS
from ocuflow.models.inputs import Normalise
from ocuflow.models.onnx_export import to_onnx


def needs_backward_graph(network: nn.Module, image_size: int) -> bool:
    """Return whether the network is a ResNet whose last stage is too coarse for heatmaps."""
    return any(target.precedes_strides for target in choose_target_layers(network, image_size))


def export_backward_graph(network: nn.Module, image_size: int, path: Path) -> None:
    """Write a graph from one image's `pixels` to its `logits` and to each logit's HiResCAM map."""
    activations, _ = forward_with_activations(network, torch.zeros(1, 3, image_size, image_size))
    [(target, features)] = activations.items()
    logits_and_maps = partial(_logits_and_maps, network, target, features.shape)
    example = torch.zeros(1, image_size, image_size, 3, dtype=torch.uint8)
    # The exporter cannot differentiate, so it is given a recording of both passes.
    decompositions = {torch.ops.aten.convolution_backward.default: _convolution_backward}
    recording = make_fx(logits_and_maps, decompositions)(example)
    onnx.save(to_onnx(recording, example, PIXELS, ["logits", STAGE_MAPS]), path, format="protobuf")


def _logits_and_maps(
    network: nn.Module, target: TargetLayer, shape: torch.Size, pixels: Tensor
) -> tuple[Tensor, Tensor]:
    x = Normalise()(pixels).contiguous()  # the gradient of channels-last pooling has no ONNX form

    def forward(offset: Tensor) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        """Run the network with `offset` added to the layer's features, whose gradient it therefore shares."""
        outputs = []

        def add_offset(_layer: nn.Module, _inputs: object, output: Tensor) -> Tensor:
            outputs.append(output)
            return output + offset

        with target.layer.register_forward_hook(add_offset):
            logits = network(x)
        return logits[0], (logits, outputs[0])

    _, backward, (logits, features) = torch.func.vjp(forward, torch.zeros(shape), has_aux=True)  # type: ignore[misc]
    [gradients] = torch.vmap(backward)(torch.eye(logits.shape[1]))
    maps = (target.to_grid(gradients[:, 0]) * target.to_grid(features)).sum(dim=1)
    return logits, maps[None] * maps[0].numel()  # a density, as other maps are


def _convolution_backward(
    gradient: Tensor,
    x: Tensor,
    weight: Tensor,
    _bias_sizes: Any,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    _transposed: bool,
    _output_padding: list[int],
    groups: int,
    _wanted: list[bool],
) -> tuple[Tensor, None, None]:
    """Return the gradient of a convolution's input as a transposed convolution, which ONNX has."""
    unreached = []  # the last rows and columns, which the strides stepped over
    for axis, (side, kernel) in enumerate(zip(x.shape[2:], weight.shape[2:], strict=True)):
        span = dilation[axis] * (kernel - 1) + 1
        unreached.append((side + 2 * padding[axis] - span) % stride[axis])
    return torch.convolution(gradient, weight, None, stride, padding, dilation, True, unreached, groups), None, None
