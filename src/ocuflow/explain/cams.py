"""Class activation maps, by the `grad-cam` library's formulas.

Its own driver is not used, since that would run the whole network again for every finding.
"""

import contextlib
import io
import math

import numpy as np
import torch
from pytorch_grad_cam import GradCAM, GradCAMPlusPlus, HiResCAM, ScoreCAM
from scipy.ndimage import gaussian_filter
from scipy.special import softmax
from torch import Tensor, nn
from torch.nn import functional as F

from ocuflow.explain.heatmaps import combine_maps
from ocuflow.explain.layers import TargetLayer, as_input, forward_tapped, gradient
from ocuflow.explain.methods import Method

FORMULAS = {"grad-cam": GradCAM, "grad-cam++": GradCAMPlusPlus, "hirescam": HiResCAM}


def heatmaps(network: nn.Module, contrasts: np.ndarray, pixels: np.ndarray, method: Method) -> np.ndarray:
    """For N x H x W x 3 bytes, N x findings x h x w maps from 0 to 1. `contrasts` takes logits to findings."""
    x = as_input(network, pixels)
    tapped, logits = forward_tapped(network, x)
    mix = torch.from_numpy(contrasts).to(logits)
    scores, evidence = (logits @ mix).sum(dim=0), []
    for tap, features in tapped:
        grid = _array(tap, features)
        if method == "score-cam":
            maps = np.einsum("ncf,nchw->nfhw", _score_weights(network, x.detach(), grid, mix), grid)
        else:
            formula = FORMULAS[method](nn.Linear(1, 1), []).get_cam_image
            slopes = (_array(tap, gradient(score, features)) for score in scores)
            maps = np.stack([formula(None, None, None, grid, slope, eigen_smooth=False) for slope in slopes], axis=1)
        if tap.strided and method == "hirescam":
            maps = gaussian_filter(maps.clip(min=0), 1, axes=(2, 3))
        maps = maps * grid[0, 0].size  # per area, so that layers of any fineness can be added
        evidence.append(_padded(maps, x.shape[-1]) if getattr(network, "unpadded", False) else maps)
    return np.stack([combine_maps(parts) for parts in zip(*evidence, strict=True)])


def embeddings(network: nn.Module, pixels: np.ndarray) -> np.ndarray:
    """The same features, averaged over positions."""
    tapped, _ = forward_tapped(network, as_input(network, pixels))
    return np.hstack([_array(tap, features).mean(axis=(2, 3)) for tap, features in tapped])


def _score_weights(network: nn.Module, x: Tensor, grid: np.ndarray, mix: Tensor) -> np.ndarray:
    """The library runs the network once for each channel. Those runs are noted, and serve every finding."""
    noted: list[Tensor] = []

    def note(logits: Tensor) -> Tensor:
        noted.append(logits @ mix)
        return logits[0]

    method = ScoreCAM(nn.Linear(1, 1).to(x.device), [])
    method.model = network
    with contextlib.redirect_stderr(io.StringIO()):  # its progress bars
        for image, channels in zip(x, grid, strict=True):
            method.get_cam_weights(image[None], None, [note], channels[None], None)
    return softmax(torch.stack(noted).view(*grid.shape[:2], -1).cpu().numpy(), axis=1)


def _padded(maps: np.ndarray, image_size: int) -> np.ndarray:
    """Unpadded convolutions lose a margin on every side. It is put back, in half cells."""
    side = maps.shape[-1]
    lost = round(image_size / 2 ** math.floor(math.log2(image_size / side))) - side
    return F.pad(F.interpolate(torch.from_numpy(maps), scale_factor=2, mode="bilinear"), (lost,) * 4).numpy()


def _array(tap: TargetLayer, features: Tensor) -> np.ndarray:
    return tap.grid(features).detach().float().cpu().numpy()
