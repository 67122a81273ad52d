"""The PCR unit of PCRNet (arXiv 2512.24066, equations 1 to 4), with the variants of its Tables 2 to 6.

The paper leaves three things open. The percentile is taken per image, so that a prediction does not
depend on its batch; batch norm has one channel; and P starts at zero, so that every gate starts at 0.5.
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

GATES: dict[str, Callable[[Tensor], Tensor]] = {
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "relu": torch.relu,
    # Over positions, and scaled to a mean of one: unscaled, it would all but cut the branch.
    "softmax": lambda z: z.flatten(1).softmax(dim=1).view_as(z) * (z.shape[2] * z.shape[3]),
}


class Variant(Section):
    prior: str = "bottom"  # a region, or a mask image
    theta: float | None = Field(75, ge=0, le=100)  # none adds E as it is
    context: Literal["mean", "max", "both"] = "mean"  # over channels
    parts: Literal["both", "prm", "epga"] = "both"
    conv: Literal[0, 3, 5, 7] = 0  # a convolution over Z
    se: bool = False  # squeeze-and-excitation before the unit
    gate: Literal["sigmoid", "tanh", "relu", "softmax"] = "sigmoid"
    stages: tuple[Literal[1, 2, 3, 4], ...] = (1, 2, 3, 4)
    start: float | None = None  # of P; by default 0, or 1 for the gates that are shut at 0
    norm: Literal["channel", "position"] = "channel"


def is_mask(prior: str) -> bool:
    return bool(Path(prior).suffix)


def expert_prior(prior: str, side: int) -> Tensor:
    """E at the start: ones where a clinician would look. A mask is white there, and covers the cropped square."""
    if is_mask(prior):
        try:
            mask = torch.from_numpy(np.max(decode(Path(prior), 512).pixels, axis=2) / 255).float()
        except UnreadableImage as error:
            raise OcuflowError(f"expert prior {prior}: {error}") from None
        if mask.min() == mask.max():
            raise OcuflowError(f"expert prior {prior}: expected a light region on black, found one colour")
        return F.adaptive_avg_pool2d(mask[None], side)[0]
    y, x = torch.meshgrid(*[(torch.arange(side) + 0.5) / side] * 2, indexing="ij")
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


def percentile(rows: Tensor, theta: float) -> Tensor:
    """Each row's linearly interpolated percentile. Unlike `torch.quantile`, top-k exports to ONNX."""
    length = rows.shape[1]
    rank = (1 - theta / 100) * (length - 1)  # counted from the largest
    above, below = math.floor(rank), math.ceil(rank)
    top = rows.topk(below + 1, dim=1).values
    return top[:, above] + (top[:, below] - top[:, above]) * (rank - above)


def context(x: Tensor, pooling: str) -> Tensor:
    """F: the channels pooled into one."""
    if pooling == "max":
        return x.amax(dim=1, keepdim=True).float()
    if torch.onnx.is_in_onnx_export():  # as a convolution, it stays in eight bits with the rest of the block
        mean = F.conv2d(x, x.new_full((1, x.shape[1], 1, 1), 1 / x.shape[1]))
    else:  # a sum's gradient is a view, where a mean's is a pass over the whole feature map
        mean = x.sum(dim=1, keepdim=True).float() / x.shape[1]
    return mean if pooling == "mean" else (mean + context(x, "max")) / 2


def _fitted(positions: Tensor, x: Tensor) -> Tensor:
    """P or E, resampled while training is on smaller images than the network's own."""
    if positions.shape == x.shape[2:]:
        return positions
    return F.interpolate(positions[None, None], x.shape[2:], mode="bilinear")[0, 0]


class PRM(nn.Module):
    """Pathology Recalibration Module: Z = P * BN(F)."""

    def __init__(self, side: int, start: float = 0, per_position: bool = False) -> None:
        super().__init__()
        self.pathology = nn.Parameter(torch.full((side, side), float(start)))
        self.norm = nn.BatchNorm2d(side * side if per_position else 1)
        self.per_position = per_position

    def forward(self, f: Tensor) -> Tensor:
        return _fitted(self.pathology, f) * self.norm(
            f.flatten(1)[..., None, None] if self.per_position else f
        ).view_as(f)


class EPGA(nn.Module):
    """Expert Prior Guidance Adapter, up to its gate: percentile(Z) * E + Z."""

    def __init__(self, side: int, prior: str = "bottom", theta: float | None = 75) -> None:
        super().__init__()
        self.expert = nn.Parameter(expert_prior(prior, side))
        self.theta = theta

    def forward(self, z: Tensor) -> Tensor:
        mu = 1 if self.theta is None else percentile(z.flatten(1), self.theta)[:, None, None, None]
        return mu * _fitted(self.expert, z) + z


class PCRUnit(nn.Module):
    def __init__(self, channels: int, side: int, variant: Variant) -> None:
        super().__init__()
        start = float(variant.gate in ("tanh", "relu")) if variant.start is None else variant.start
        self.variant = variant
        self.se = ATTENTION["se"](channels, side) if variant.se else nn.Identity()
        self.prm = PRM(side, start, variant.norm == "position") if variant.parts != "epga" else nn.Identity()
        self.conv: nn.Module = nn.Identity()
        if variant.conv:
            self.conv = nn.Conv2d(1, 1, variant.conv, padding=variant.conv // 2, bias=False)
            nn.init.dirac_(self.conv.weight)
        self.epga = EPGA(side, variant.prior, variant.theta) if variant.parts != "prm" else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        x = self.se(x)
        z = self.conv(self.prm(context(x, self.variant.context))).float()
        return x * GATES[self.variant.gate](self.epga(z)).to(x.dtype)
