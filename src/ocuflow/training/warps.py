"""The usual augmentations, drawn for a whole batch on its device.

They take albumentations' names and arguments, and stand in for it where its work per image would starve the
network: on a GPU, and for small images.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

Draw = Callable[[Any], Tensor]  # a number for each image, from a range or a limit either side of zero

LUMA = (0.299, 0.587, 0.114)


def _flip(x: Tensor, draw: Draw) -> Tensor:
    return x.flip(3)


def _affine(
    x: Tensor, draw: Draw, scale: Any = (1, 1), rotate: Any = 0, translate_percent: Any = 0, interpolation: int = 1
) -> Tensor:
    angle, zoom = draw(rotate).deg2rad(), torch.stack([draw(scale), draw(scale)], dim=1)
    turn = torch.stack([angle.cos(), -angle.sin(), angle.sin(), angle.cos()], dim=1).view(-1, 2, 2) / zoom[..., None]
    side = x.shape[3]
    shift = (torch.stack([draw(translate_percent), draw(translate_percent)], dim=1) * side).trunc() * 2 / side
    grid = F.affine_grid(torch.cat([turn, -turn @ shift[..., None]], dim=2), list(x.shape), align_corners=False)
    return F.grid_sample(x, grid, "bilinear" if interpolation else "nearest", align_corners=False)


def _light(x: Tensor, draw: Draw, brightness_limit: Any = 0.2, contrast_limit: Any = 0.2) -> Tensor:
    gain, lift = 1 + draw(contrast_limit), 255 * draw(brightness_limit)
    return torch.addcmul(lift[:, None, None, None], x, gain[:, None, None, None]).clamp_(0, 255)


def _grey(x: Tensor, draw: Draw) -> Tensor:
    return sum(weight * x[:, channel, None] for channel, weight in enumerate(LUMA)).expand_as(x)  # type: ignore[union-attr]


WARPS: dict[str, Callable[..., Tensor]] = {
    "HorizontalFlip": _flip,
    "Affine": _affine,
    "RandomBrightnessContrast": _light,
    "ToGray": _grey,
}
RANGES = ("scale", "rotate", "translate_percent")
LIMITS = ("brightness_limit", "contrast_limit", "p")


def can_warp(settings: dict[str, dict[str, Any]]) -> bool:
    def known(key: str, value: Any) -> bool:
        is_range = key in RANGES and isinstance(value, list | tuple)
        return is_range or key in LIMITS or (key == "interpolation" and value in (0, 1))

    return all(name in WARPS and all(known(*pair) for pair in given.items()) for name, given in settings.items())


def warp(pixels: Tensor, settings: dict[str, dict[str, Any]], generator: torch.Generator) -> Tensor:
    """N x H x W x 3 bytes to the same in floats. Nothing here waits for the device."""

    def draw(limits: Any) -> Tensor:
        low, high = limits if isinstance(limits, list | tuple) else (-limits, limits)
        return torch.empty(len(pixels), device=pixels.device).uniform_(low, high, generator=generator)

    x = pixels.permute(0, 3, 1, 2).float()
    for name, given in settings.items():
        chosen = draw((0, 1)) < given.get("p", 0.5)
        changed = WARPS[name](x, draw, **{key: value for key, value in given.items() if key != "p"})
        x = torch.where(chosen[:, None, None, None], changed, x)
    return x.permute(0, 2, 3, 1).contiguous()
