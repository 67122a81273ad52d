"""The PCR unit of PCRNet (arXiv 2512.24066, equations 1 to 4).

The paper leaves three things open. The percentile is taken per image, so that a prediction does not
depend on its batch; batch norm has one channel; and P starts at zero, so that every gate starts at 0.5.
"""

import math

import torch
from torch import Tensor, nn

from ocuflow.errors import OcuflowError, suggest


def expert_prior(region: str, side: int) -> Tensor:
    """E at the start: ones where a clinician would look."""
    y, x = torch.meshgrid(*[(torch.arange(side) + 0.5) / side] * 2, indexing="ij")
    regions = {
        "bottom": y >= 0.5,
        "top": y <= 0.5,
        "left": x <= 0.5,
        "right": x >= 0.5,
        "centre": ((x - 0.5).abs() <= 0.25) & ((y - 0.5).abs() <= 0.25),
    }
    if region not in regions:
        raise OcuflowError(f"unknown expert prior {region!r}; {suggest(region, regions)}")
    return regions[region].float()


def percentile(rows: Tensor, theta: float) -> Tensor:
    """Each row's linearly interpolated percentile. Unlike `torch.quantile`, top-k exports to ONNX."""
    length = rows.shape[1]
    rank = (1 - theta / 100) * (length - 1)  # counted from the largest
    above, below = math.floor(rank), math.ceil(rank)
    top = rows.topk(below + 1, dim=1).values
    return top[:, above] + (top[:, below] - top[:, above]) * (rank - above)


class PRM(nn.Module):
    """Pathology Recalibration Module: Z = P * BN(mean over channels)."""

    def __init__(self, side: int) -> None:
        super().__init__()
        self.pathology = nn.Parameter(torch.zeros(side, side))
        self.norm = nn.BatchNorm2d(1)

    def forward(self, x: Tensor) -> Tensor:
        # A sum's gradient is a view, where a mean's is a pass over the whole feature map.
        context = x.sum(dim=1, keepdim=True).float() / x.shape[1]
        return self.pathology * self.norm(context)


class EPGA(nn.Module):
    """Expert Prior Guidance Adapter: G = sigmoid(percentile(Z) * E + Z)."""

    def __init__(self, side: int, prior: str = "bottom", theta: float = 75) -> None:
        super().__init__()
        self.expert = nn.Parameter(expert_prior(prior, side))
        self.theta = theta

    def forward(self, z: Tensor) -> Tensor:
        mu = percentile(z.flatten(1), self.theta)
        return torch.sigmoid(mu[:, None, None, None] * self.expert + z)


class PCRUnit(nn.Module):
    def __init__(self, side: int, prior: str = "bottom", theta: float = 75) -> None:
        super().__init__()
        self.prm = PRM(side)
        self.epga = EPGA(side, prior, theta)

    def forward(self, x: Tensor) -> Tensor:
        return x * self.epga(self.prm(x)).to(x.dtype)
