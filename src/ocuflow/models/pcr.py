"""The PCR unit of PCRNet (arXiv 2512.24066, equations 1 to 4), with the variants of its Tables 2 to 6.

F, P, Z and E are the paper's symbols: the pooled channels, the learned pathology map, the recalibrated map, and
the learned map that starts as an expert's prior.

The paper leaves three things open. We take the percentile per image, so that a prediction does not depend on its
batch; give batch norm one channel; and start P at zero, so that every gate starts at 0.5. We depart from it in two:
the softmax gate is scaled to a mean of one, and P and E are resampled while training is on smaller images.
"""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from ocuflow.core.errors import OcuflowError, suggest
from ocuflow.core.schema import Section
from ocuflow.inference.decoding.images import UnreadableImage, decode
from ocuflow.models.attention import ATTENTION

MASK_SIDE = 512  # at which a prior's mask is decoded


def _spatial_softmax(z: Tensor) -> Tensor:
    """Return a softmax over positions, scaled to a mean of one. Unscaled, it would all but cut the branch."""
    num_positions = z.shape[2] * z.shape[3]
    return z.flatten(1).softmax(dim=1).view_as(z) * num_positions


GATES: dict[str, Callable[[Tensor], Tensor]] = {
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "relu": torch.relu,
    "softmax": _spatial_softmax,
}


class Variant(Section):
    """The options of a PCRNet. The defaults are the paper's own network."""

    prior: str = "bottom"  # a region, or a mask image
    theta: float | None = Field(75, ge=0, le=100)  # the percentile of Z that scales E; None adds E as it is
    context: Literal["mean", "max", "both"] = "mean"  # how channels are pooled
    parts: Literal["both", "prm", "epga"] = "both"
    conv: Literal[0, 3, 5, 7] = 0  # the kernel size of a convolution over Z
    se: bool = False  # squeeze-and-excitation before the unit
    gate: Literal["sigmoid", "tanh", "relu", "softmax"] = "sigmoid"
    stages: tuple[Literal[1, 2, 3, 4], ...] = (1, 2, 3, 4)
    start: float | None = None  # P's initial value
    norm: Literal["channel", "position"] = "channel"

    @property
    def initial_pathology(self) -> float:
        if self.start is not None:
            return self.start
        # These two gates are shut at zero.
        return 1.0 if self.gate in ("tanh", "relu") else 0.0


def expert_prior(prior: str, side: int) -> Tensor:
    """Return the initial E, which is one where a clinician would look. `prior` names a region or a mask image."""
    if Path(prior).suffix:
        return _prior_from_mask(prior, side)
    centres = (torch.arange(side) + 0.5) / side
    y, x = torch.meshgrid(centres, centres, indexing="ij")
    regions = {
        "bottom": y >= 0.5,
        "top": y <= 0.5,
        "left": x <= 0.5,
        "right": x >= 0.5,
        "centre": ((x - 0.5).abs() <= 0.25) & ((y - 0.5).abs() <= 0.25),
    }
    if prior not in regions:
        raise OcuflowError(f"unknown expert prior {prior!r}; {suggest(prior, regions)}")
    return regions[prior].float()


def _prior_from_mask(path: str, side: int) -> Tensor:
    """Return a mask's brightness as side x side values from 0 to 1. The mask stands for the cropped square."""
    try:
        pixels = decode(Path(path), MASK_SIDE).pixels
    except UnreadableImage as error:
        raise OcuflowError(f"expert prior {path}: {error}") from None
    mask = torch.from_numpy(np.max(pixels, axis=2) / 255).float()
    if mask.min() == mask.max():
        raise OcuflowError(f"expert prior {path}: expected a light region on black, found one colour")
    return F.adaptive_avg_pool2d(mask[None], side)[0]


def percentile(rows: Tensor, theta: float) -> Tensor:
    """Return each row's linearly interpolated percentile. It uses top-k, as `torch.quantile` has no ONNX export."""
    rank = (1 - theta / 100) * (rows.shape[1] - 1)  # counted from the largest
    above = math.floor(rank)
    below = math.ceil(rank)
    top = rows.topk(below + 1, dim=1).values
    return top[:, above] + (top[:, below] - top[:, above]) * (rank - above)


def pool_channels(x: Tensor, pooling: str) -> Tensor:
    """Return F, of shape N x 1 x H x W: the channels' mean, their maximum, or the average of both."""
    if pooling == "mean":
        return _channel_mean(x)
    if pooling == "max":
        return _channel_max(x)
    return (_channel_mean(x) + _channel_max(x)) / 2


def _channel_max(x: Tensor) -> Tensor:
    return x.amax(dim=1, keepdim=True).float()


def _channel_mean(x: Tensor) -> Tensor:
    channels = x.shape[1]
    if torch.onnx.is_in_onnx_export():
        # As a convolution, it is quantised to eight bits with the rest of the block.
        return F.conv2d(x, x.new_full((1, channels, 1, 1), 1 / channels))
    # A sum's gradient is a view, where a mean's is a pass over the whole feature map.
    return x.sum(dim=1, keepdim=True).float() / channels


def _resample_like(position_map: Tensor, x: Tensor) -> Tensor:
    """Return P or E at the size of the feature map `x`."""
    if position_map.shape == x.shape[2:]:
        return position_map
    return F.interpolate(position_map[None, None], x.shape[2:], mode="bilinear")[0, 0]


class PRM(nn.Module):
    """Pathology Recalibration Module: Z = P * BN(F)."""

    def __init__(self, side: int, start: float = 0, per_position: bool = False) -> None:
        super().__init__()
        self.pathology = nn.Parameter(torch.full((side, side), float(start)))
        self.norm = nn.BatchNorm2d(side * side if per_position else 1)
        self.per_position = per_position

    def forward(self, f: Tensor) -> Tensor:
        # To be normalised on its own, each position becomes a channel.
        channels = f.flatten(1)[..., None, None] if self.per_position else f
        return _resample_like(self.pathology, f) * self.norm(channels).view_as(f)


class EPGA(nn.Module):
    """Expert Prior Guidance Adapter, up to its gate: percentile(Z) * E + Z."""

    def __init__(self, side: int, prior: str = "bottom", theta: float | None = 75) -> None:
        super().__init__()
        self.expert = nn.Parameter(expert_prior(prior, side))
        self.theta = theta

    def forward(self, z: Tensor) -> Tensor:
        expert = _resample_like(self.expert, z)
        if self.theta is None:
            return expert + z
        mu = percentile(z.flatten(1), self.theta)
        return mu[:, None, None, None] * expert + z


class PCRUnit(nn.Module):
    """Multiplies each position of a feature map by gate(EPGA(PRM(F))). Parts that a variant lacks are identities."""

    def __init__(self, channels: int, side: int, variant: Variant) -> None:
        super().__init__()
        self.variant = variant
        self.se: nn.Module = nn.Identity()
        self.prm: nn.Module = nn.Identity()
        self.conv: nn.Module = nn.Identity()
        self.epga: nn.Module = nn.Identity()
        if variant.se:
            self.se = ATTENTION["se"](channels, side)
        if variant.parts in ("both", "prm"):
            self.prm = PRM(side, variant.initial_pathology, per_position=variant.norm == "position")
        if variant.conv:
            self.conv = nn.Conv2d(1, 1, variant.conv, padding=variant.conv // 2, bias=False)
            nn.init.dirac_(self.conv.weight)
        if variant.parts in ("both", "epga"):
            self.epga = EPGA(side, variant.prior, variant.theta)

    def forward(self, x: Tensor) -> Tensor:
        x = self.se(x)
        f = pool_channels(x, self.variant.context)
        z = self.conv(self.prm(f)).float()
        gate = GATES[self.variant.gate](self.epga(z))
        return x * gate.to(x.dtype)
