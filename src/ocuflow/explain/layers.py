"""Finding a network's last feature map, whatever its architecture."""

import math
from functools import lru_cache

import torch
from torch import Tensor, nn

MAX_PREFIX = 5  # class and register tokens before a transformer's patches


def as_grid(features: Tensor) -> Tensor | None:
    """As N x C x side x side, from channels first, channels last or tokens. None if it has no positions."""
    if features.ndim == 3 and features.shape[1] - (side := math.isqrt(features.shape[1])) ** 2 <= MAX_PREFIX:
        features = features[:, -side * side :].unflatten(1, (side, side)).permute(0, 3, 1, 2)
    elif features.ndim == 4 and features.shape[2] != features.shape[3]:
        features = features.permute(0, 3, 1, 2)
    return features if features.ndim == 4 and features.shape[2] == features.shape[3] > 1 else None


def gradient(score: Tensor, features: Tensor) -> Tensor:
    """Zero where nothing flows, as through a forest."""
    if not (score.requires_grad and features.requires_grad):
        return torch.zeros_like(features)
    return torch.autograd.grad(score, features, retain_graph=True, materialize_grads=True)[0]


@lru_cache(maxsize=1)
def last_feature_layer(network: nn.Module, image_size: int) -> nn.Module | None:
    """The last stage or block whose positions reach the logits; for a class token, that is the last but one."""
    outputs: list[tuple[nn.Module, Tensor]] = []
    hooks = [
        module.register_forward_hook(lambda module, _, output: outputs.append((module, output)))
        for name, module in network.named_modules()
        if name and name.count(".") < 2 and not isinstance(module, nn.AdaptiveAvgPool2d)
    ]
    image = torch.randn(1, 3, image_size, image_size, generator=torch.Generator().manual_seed(0))
    try:
        score = network(image.to(device_of(network)).requires_grad_()).square().sum()
    finally:
        for hook in hooks:
            hook.remove()
    spatial = [
        (module, out) for module, out in reversed(outputs) if isinstance(out, Tensor) and as_grid(out) is not None
    ]
    reaching = (module for module, out in spatial if (grid := as_grid(gradient(score, out))) is not None and grid.any())
    return next(reaching, spatial[0][0] if spatial else None)


def features_and_logits(network: nn.Module, x: Tensor) -> tuple[Tensor, Tensor]:
    """One pass, with gradients recorded from the features on. A network without a feature map gives its input."""
    network.eval().requires_grad_(False)
    if (layer := last_feature_layer(network, x.shape[-1])) is None:
        return x, network(x.requires_grad_())
    kept: list[Tensor] = []

    def keep(_module: nn.Module, _inputs: object, output: Tensor) -> Tensor:
        kept.append(output.detach().requires_grad_())
        return kept[-1].clone()  # the next layer may work in place

    with layer.register_forward_hook(keep):
        logits = network(x)
    return kept[-1], logits


def device_of(network: nn.Module) -> torch.device:
    return next(iter(network.state_dict().values())).device
