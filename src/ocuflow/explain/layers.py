"""Choosing the layers at which to explain a network, whatever its architecture, and reading their activations."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from timm.models import ResNet
from torch import Tensor, nn
from torch.nn import functional as F

from ocuflow.models.blend import Blend
from ocuflow.models.foundation import Foundation
from ocuflow.models.inputs import Normalise

MAX_PREFIX_TOKENS = 5  # class and register tokens, before a transformer's patches
MIN_GRID_SIDE = 12  # with fewer cells a side, a peak misses small lesions
CONSTANT_TOLERANCE = 1e-4  # relative to the largest weight


def as_grid(features: Tensor) -> Tensor:
    """Return tokens or channels-last features as N x C x side x side. Any other tensor comes back unchanged."""
    if features.ndim == 3:
        num_tokens = features.shape[1]
        side = math.isqrt(num_tokens)
        if num_tokens - side * side <= MAX_PREFIX_TOKENS:
            patches = features[:, -side * side :]
            return patches.unflatten(1, (side, side)).permute(0, 3, 1, 2)
    is_channels_last = features.ndim == 4 and features.shape[2] != features.shape[3]
    return features.permute(0, 3, 1, 2) if is_channels_last else features


def _shift_half_cell(features: Tensor) -> Tensor:
    """Return a ResNet's features centred on their cells. Its strides centre each on its cell's top left corner."""
    return F.avg_pool2d(F.pad(features, (0, 1, 0, 1), mode="replicate"), 2, stride=1)


@dataclass(frozen=True)
class TargetLayer:
    """A layer at which to compute heatmaps, and how its output lies on the image."""

    layer: nn.Module
    to_grid: Callable[[Tensor], Tensor] = as_grid
    precedes_strides: bool = False  # which leave a chequered pattern in its gradients
    is_sparse: bool = False  # a few scattered cells decide its logits

    def weighted(self, features: Tensor, weights: Tensor) -> Tensor:
        """Return N x outputs x side x side class activation maps, for `weights` of outputs x channels."""
        grid = self.to_grid(features)
        return (weights @ grid.flatten(2)).unflatten(2, grid.shape[2:])


@lru_cache(maxsize=4)
def choose_target_layers(network: nn.Module, image_size: int) -> list[TargetLayer]:
    """Return the deepest stage or block that is fine enough and affects the logits.

    A blend has one for each member, and a network without a feature map has none.
    """
    if isinstance(network, Blend):
        targets = []
        for member in network.members:
            targets += choose_target_layers(member.network, member.image_size)
        return targets
    if isinstance(network, Foundation):
        return [TargetLayer(network.tuned.activation, network.tokens_to_grid, is_sparse=True)]
    sides = _grid_sides(network.eval(), image_size)
    if not sides:
        return []
    wanted_side = min(MIN_GRID_SIDE, max(sides.values()))
    layer = next(layer for layer, side in sides.items() if side >= wanted_side)
    if isinstance(network, ResNet):
        return [TargetLayer(layer, _shift_half_cell, precedes_strides=layer is not network.layer4)]
    return [TargetLayer(layer)]


def _grid_sides(network: nn.Module, image_size: int) -> dict[nn.Module, int]:
    """Return the side of each stage's and block's feature map, deepest first, leaving out those without gradient.

    Behind a class token, for example, the last block's patches do not affect the logits.
    """
    layers: list[nn.Module] = []
    outputs: list[Tensor] = []

    def record(layer: nn.Module, _inputs: object, output: object) -> None:
        if isinstance(output, Tensor) and output.requires_grad and _is_feature_map(as_grid(output)):
            layers.append(layer)
            outputs.append(output)

    with ExitStack() as hooks:
        for name, module in network.named_modules():
            is_stage_or_block = name and name.count(".") < 2
            if is_stage_or_block and not isinstance(module, nn.AdaptiveAvgPool2d):
                hooks.enter_context(module.register_forward_hook(record))
        score = network(_noise(network, 1, image_size).requires_grad_()).square().sum()
    if not (score.requires_grad and outputs):
        return {}
    gradients = torch.autograd.grad(score, outputs, materialize_grads=True)
    sides = {}
    for layer, layer_gradient in zip(reversed(layers), reversed(gradients), strict=True):
        grid = as_grid(layer_gradient)
        if grid.any():
            sides[layer] = grid.shape[2]
    return sides


def _is_feature_map(grid: Tensor) -> bool:
    return grid.ndim == 4 and grid.shape[2] == grid.shape[3] > 1


def constant_cam_weights(network: nn.Module, image_size: int) -> list[tuple[TargetLayer, Tensor]]:
    """Return each target layer with its Grad-CAM weights, outputs x channels, if those do not depend on the image.

    That is so behind a linear head. Otherwise the list is empty.
    """
    if not choose_target_layers(network, image_size):
        return []
    activations, logits = forward_with_activations(network, _noise(network, 2, image_size))
    constants = []
    for target, features in activations.items():
        by_output = [target.to_grid(gradient(score, features)).sum(dim=(2, 3)) for score in logits.sum(dim=0)]
        weights = torch.stack(by_output, dim=1)
        gap_between_images = (weights[0] - weights[1]).abs().max()
        if not weights.any() or gap_between_images > CONSTANT_TOLERANCE * weights.abs().max():
            return []
        constants.append((target, weights[0]))
    return constants


def forward_with_activations(network: nn.Module, x: Tensor) -> tuple[dict[TargetLayer, Tensor], Tensor]:
    """Return each target layer's output, and the logits. Gradients are recorded only from those layers on.

    A network without a feature map is explained at its input.
    """
    network.eval().requires_grad_(False)
    targets = choose_target_layers(network, x.shape[-1])
    if not targets:
        logits = network(x.requires_grad_())
        return {TargetLayer(nn.Identity()): x}, logits
    outputs: dict[nn.Module, Tensor] = {}

    def record(layer: nn.Module, _inputs: object, output: Tensor) -> Tensor:
        outputs[layer] = output.detach().requires_grad_()
        return outputs[layer].clone()  # the next layer may work in place

    with ExitStack() as hooks:
        for target in targets:
            hooks.enter_context(target.layer.register_forward_hook(record))
        logits = network(x)
    return {target: outputs[target.layer] for target in targets}, logits


def gradient(score: Tensor, features: Tensor) -> Tensor:
    """Return the gradient of `score` with respect to `features`, or zeros where none flows, as through a forest."""
    if not (score.requires_grad and features.requires_grad):
        return torch.zeros_like(features)
    return torch.autograd.grad(score, features, retain_graph=True, materialize_grads=True)[0]


def as_input(network: nn.Module, pixels: np.ndarray) -> Tensor:
    """Return N x H x W x 3 bytes normalised, and on the network's device."""
    return Normalise()(torch.from_numpy(pixels)).to(_device(network))


def _noise(network: nn.Module, count: int, size: int) -> Tensor:
    return torch.randn(count, 3, size, size, generator=torch.Generator().manual_seed(0)).to(_device(network))


def _device(network: nn.Module) -> torch.device:
    # Not from its parameters, since a classical learner has only buffers.
    return next(iter(network.state_dict().values())).device
