"""Choosing the layer at which to explain a network, whatever its architecture."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from timm.models import ResNet
from torch import Tensor, nn
from torch.nn import functional as F

from ocuflow.models.inputs import Normalise

MAX_PREFIX = 5  # class and register tokens before a transformer's patches
FINE = 12  # cells a side; with fewer, a peak misses small lesions


def as_grid(features: Tensor) -> Tensor:
    """As N x C x side x side, from channels first, channels last or tokens. Unchanged if it has no positions."""
    if features.ndim == 3 and features.shape[1] - (side := math.isqrt(features.shape[1])) ** 2 <= MAX_PREFIX:
        return features[:, -side * side :].unflatten(1, (side, side)).permute(0, 3, 1, 2)
    return features.permute(0, 3, 1, 2) if features.ndim == 4 and features.shape[2] != features.shape[3] else features


def _centred(features: Tensor) -> Tensor:
    """A ResNet's strides centre each feature on its cell's top left corner, half a cell from where it is drawn."""
    return F.avg_pool2d(F.pad(features, (0, 1, 0, 1), mode="replicate"), 2, stride=1)


@dataclass(frozen=True)
class TargetLayer:
    """A layer, and how its output lies on the image."""

    layer: nn.Module
    grid: Callable[[Tensor], Tensor] = as_grid
    strided: bool = False  # strides after it leave a chequered pattern in its gradients

    def weighted(self, features: Tensor, weights: Tensor) -> Tensor:
        grid = self.grid(features)
        return (weights @ grid.flatten(2)).unflatten(2, grid.shape[2:])


def gradient(score: Tensor, features: Tensor) -> Tensor:
    """Zero where nothing flows, as through a forest."""
    if not (score.requires_grad and features.requires_grad):
        return torch.zeros_like(features)
    return torch.autograd.grad(score, features, retain_graph=True, materialize_grads=True)[0]


@lru_cache(maxsize=4)
def choose_target_layers(network: nn.Module, image_size: int) -> list[TargetLayer]:
    """The deepest stage or block that is fine enough and reaches the logits; in a blend, one for each member."""
    if hasattr(network, "members"):
        return [tap for member in network.members for tap in choose_target_layers(*member.sized)]  # type: ignore[union-attr]
    if hasattr(network, "explained_at"):
        return [TargetLayer(*network.explained_at)]  # type: ignore[misc]
    sides = dict(_reaching(network.eval(), image_size))
    fine = [layer for layer, side in sides.items() if side >= min(FINE, max(sides.values()))]
    if fine and isinstance(network, ResNet):
        return [TargetLayer(fine[0], _centred, strided=fine[0] is not network.layer4)]
    return [TargetLayer(layer) for layer in fine[:1]]


def _reaching(network: nn.Module, image_size: int) -> Iterator[tuple[nn.Module, int]]:
    """Last first. Behind a class token, the last block's patches reach nothing."""
    outputs: list[tuple[nn.Module, Tensor]] = []
    with ExitStack() as hooks:
        for name, module in network.named_modules():
            if name and name.count(".") < 2 and not isinstance(module, nn.AdaptiveAvgPool2d):
                hooks.enter_context(module.register_forward_hook(lambda module, _, out: outputs.append((module, out))))
        score = network(_noise(network, 1, image_size).requires_grad_()).square().sum()
    spatial = [(module, out) for module, out in outputs if isinstance(out, Tensor) and _has_positions(as_grid(out))]
    if score.requires_grad and (spatial := [(module, out) for module, out in spatial if out.requires_grad]):
        slopes = torch.autograd.grad(score, [out for _, out in spatial], materialize_grads=True)
        for (module, _), slope in reversed(list(zip(spatial, map(as_grid, slopes), strict=True))):
            if slope.any():
                yield module, slope.shape[2]


def _has_positions(grid: Tensor) -> bool:
    return grid.ndim == 4 and grid.shape[2] == grid.shape[3] > 1


def constant_cam_weights(network: nn.Module, image_size: int) -> list[tuple[TargetLayer, Tensor]]:
    """Each tap with Grad-CAM's weights, outputs x channels, if those are the same for every image; else none."""
    tapped, logits = forward_tapped(network, _noise(network, 2, image_size))
    found = []
    for tap, features in tapped:
        weights = torch.stack([tap.grid(gradient(score, features)).sum(dim=(2, 3)) for score in logits.sum(dim=0)], 1)
        if not weights.any() or (weights[0] - weights[1]).abs().max() > 1e-4 * weights.abs().max():
            return []
        found.append((tap, weights[0]))
    return found if choose_target_layers(network, image_size) else []


def forward_tapped(network: nn.Module, x: Tensor) -> tuple[list[tuple[TargetLayer, Tensor]], Tensor]:
    """One pass, with gradients recorded from the taps on. A network without a feature map gives its input."""
    network.eval().requires_grad_(False)
    if not (taps := choose_target_layers(network, x.shape[-1])):
        return [(TargetLayer(nn.Identity()), x)], network(x.requires_grad_())
    kept: dict[nn.Module, Tensor] = {}

    def keep(module: nn.Module, _inputs: object, output: Tensor) -> Tensor:
        kept[module] = output.detach().requires_grad_()
        return kept[module].clone()  # the next layer may work in place

    with ExitStack() as hooks:
        for tap in taps:
            hooks.enter_context(tap.layer.register_forward_hook(keep))
        logits = network(x)
    return [(tap, kept[tap.layer]) for tap in taps], logits


def as_input(network: nn.Module, pixels: np.ndarray) -> Tensor:
    return Normalise()(torch.from_numpy(pixels)).to(_device(network))


def _noise(network: nn.Module, count: int, size: int) -> Tensor:
    return torch.randn(count, 3, size, size, generator=torch.Generator().manual_seed(0)).to(_device(network))


def _device(network: nn.Module) -> torch.device:
    return next(iter(network.state_dict().values())).device
