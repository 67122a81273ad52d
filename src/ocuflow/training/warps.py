"""The usual augmentations, applied to a whole batch on its device.

They take albumentations' names and arguments, and stand in for it where its work per image would starve the
network: on a GPU, and for small images. Kornia has the same transforms, but draws from PyTorch's global generator,
so a batch could not be seeded apart from dropout, nor alike in every process.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

# Draws a number for each image, from a (low, high) range or from within a limit either side of zero.
Sampler = Callable[[Any], Tensor]

LUMA_RED = 0.299
LUMA_GREEN = 0.587
LUMA_BLUE = 0.114
DEFAULT_PROBABILITY = 0.5  # as in albumentations


def _horizontal_flip(x: Tensor, sample: Sampler) -> Tensor:
    return x.flip(3)


def _affine(
    x: Tensor, sample: Sampler, scale: Any = (1, 1), rotate: Any = 0, translate_percent: Any = 0, interpolation: int = 1
) -> Tensor:
    side = x.shape[3]
    angle = sample(rotate).deg2rad()
    zoom = torch.stack([sample(scale), sample(scale)], dim=1)
    shift_share = torch.stack([sample(translate_percent), sample(translate_percent)], dim=1)
    shift = (shift_share * side).trunc() * 2 / side  # whole pixels, in a grid that runs from -1 to 1
    # The grid takes output positions to input positions, so this is the inverse transform.
    rotation = torch.stack([angle.cos(), -angle.sin(), angle.sin(), angle.cos()], dim=1).view(-1, 2, 2)
    linear = rotation / zoom[..., None]
    matrix = torch.cat([linear, -linear @ shift[..., None]], dim=2)
    grid = F.affine_grid(matrix, list(x.shape), align_corners=False)
    return F.grid_sample(x, grid, "bilinear" if interpolation else "nearest", align_corners=False)


def _brightness_contrast(x: Tensor, sample: Sampler, brightness_limit: Any = 0.2, contrast_limit: Any = 0.2) -> Tensor:
    gain = 1 + sample(contrast_limit)
    offset = 255 * sample(brightness_limit)
    return torch.addcmul(offset[:, None, None, None], x, gain[:, None, None, None]).clamp_(0, 255)


def _to_gray(x: Tensor, sample: Sampler) -> Tensor:
    red, green, blue = x.split(1, dim=1)
    luma = LUMA_RED * red + LUMA_GREEN * green + LUMA_BLUE * blue
    return luma.expand_as(x)


WARPS: dict[str, Callable[..., Tensor]] = {
    "HorizontalFlip": _horizontal_flip,
    "Affine": _affine,
    "RandomBrightnessContrast": _brightness_contrast,
    "ToGray": _to_gray,
}


def can_warp(settings: dict[str, dict[str, Any]]) -> bool:
    """Return whether `warp` implements every transform and argument in `settings`."""
    for name, arguments in settings.items():
        if name not in WARPS:
            return False
        if not all(_is_supported(key, value) for key, value in arguments.items()):
            return False
    return True


def _is_supported(key: str, value: Any) -> bool:
    if key in ("scale", "rotate", "translate_percent"):
        return isinstance(value, list | tuple)
    if key == "interpolation":
        return value in (0, 1)  # OpenCV's nearest and linear
    return key in ("brightness_limit", "contrast_limit", "p")


def warp(pixels: Tensor, settings: dict[str, dict[str, Any]], generator: torch.Generator) -> Tensor:
    """Return N x H x W x 3 bytes augmented, as floats of the same shape. Nothing here waits for the device."""

    def sample(limits: Any) -> Tensor:
        low, high = limits if isinstance(limits, list | tuple) else (-limits, limits)
        return torch.empty(len(pixels), device=pixels.device).uniform_(low, high, generator=generator)

    x = pixels.permute(0, 3, 1, 2).float()
    for name, given in settings.items():
        arguments = dict(given)
        probability = arguments.pop("p", DEFAULT_PROBABILITY)
        is_chosen = sample((0, 1)) < probability
        transformed = WARPS[name](x, sample, **arguments)
        x = torch.where(is_chosen[:, None, None, None], transformed, x)
    return x.permute(0, 2, 3, 1).contiguous()
