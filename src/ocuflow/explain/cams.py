"""Class activation maps, by the formulas of the `grad-cam` library.

Its own driver is not used, since that would run the whole network again for every finding.
"""

import contextlib
import io
import math

import numpy as np
import torch
from pytorch_grad_cam import GradCAM, GradCAMPlusPlus, HiResCAM, ScoreCAM
from scipy.special import softmax
from torch import Tensor, nn
from torch.nn import functional as F

from ocuflow.explain.heatmaps import combine_maps, smooth, spread
from ocuflow.explain.layers import TargetLayer, as_input, forward_with_activations, gradient
from ocuflow.explain.methods import Method
from ocuflow.models.standard_cnn import StandardCNN

GRADIENT_METHODS = {"grad-cam": GradCAM, "grad-cam++": GradCAMPlusPlus, "hirescam": HiResCAM}


def heatmaps(network: nn.Module, contrasts: np.ndarray, pixels: np.ndarray, method: Method) -> np.ndarray:
    """Return N x findings x h x w maps from 0 to 1, for N x H x W x 3 bytes.

    `contrasts` is the weight of each logit in each finding's score, as outputs x findings.
    """
    x = as_input(network, pixels)
    activations, logits = forward_with_activations(network, x)
    contrast_matrix = torch.from_numpy(contrasts).to(logits)
    scores = (logits @ contrast_matrix).sum(dim=0)
    maps_by_layer = []
    for target, features in activations.items():
        if method == "score-cam":
            maps = _score_cam(network, x.detach(), _as_array(target, features), contrast_matrix)
        else:
            maps = _gradient_cam(method, target, features, scores)
        if method == "hirescam" and target.precedes_strides:
            maps = np.stack([smooth(image_maps) for image_maps in maps])
        if method == "hirescam" and target.is_sparse:
            maps = np.stack([spread(image_maps) for image_maps in maps])
        # As a density, so that layers of any resolution can be added.
        num_cells = maps.shape[2] * maps.shape[3]
        maps = maps * num_cells
        if isinstance(network, StandardCNN):
            maps = _restore_margin(maps, x.shape[-1])
        maps_by_layer.append(maps)
    return np.stack([combine_maps(image_maps) for image_maps in zip(*maps_by_layer, strict=True)])


def embeddings(network: nn.Module, pixels: np.ndarray) -> np.ndarray:
    """Return the target layers' features averaged over positions, a row for each image."""
    activations, _ = forward_with_activations(network, as_input(network, pixels))
    return np.hstack([_as_array(target, features).mean(axis=(2, 3)) for target, features in activations.items()])


def _gradient_cam(method: Method, target: TargetLayer, features: Tensor, scores: Tensor) -> np.ndarray:
    # The library's classes ask for a model, which their formulas do not use.
    formula = GRADIENT_METHODS[method](nn.Linear(1, 1), []).get_cam_image
    grid = _as_array(target, features)
    maps = []
    for score in scores:
        gradients = _as_array(target, gradient(score, features))
        maps.append(formula(None, None, None, grid, gradients, eigen_smooth=False))
    return np.stack(maps, axis=1)


def _score_cam(network: nn.Module, x: Tensor, grid: np.ndarray, contrast_matrix: Tensor) -> np.ndarray:
    """Return Score-CAM's maps. The library runs the network once a channel, and those runs serve every finding."""
    recorded: list[Tensor] = []

    def record_scores(logits: Tensor) -> Tensor:
        recorded.append(logits @ contrast_matrix)
        return logits[0]

    cam = ScoreCAM(nn.Linear(1, 1).to(x.device), [])
    cam.model = network
    with contextlib.redirect_stderr(io.StringIO()):  # its progress bars
        for image, channels in zip(x, grid, strict=True):
            cam.get_cam_weights(image[None], None, [record_scores], channels[None], None)
    num_images, num_channels = grid.shape[:2]
    scores = torch.stack(recorded).view(num_images, num_channels, -1).cpu().numpy()
    return np.einsum("ncf,nchw->nfhw", softmax(scores, axis=1), grid)


def _restore_margin(maps: np.ndarray, image_size: int) -> np.ndarray:
    """Return `maps` at twice their resolution, padded by the margin that unpadded convolutions lose."""
    side = maps.shape[-1]
    stride = 2 ** math.floor(math.log2(image_size / side))
    lost_cells = round(image_size / stride) - side
    # Half of the lost cells are on each side, and doubling makes that a whole number.
    doubled = F.interpolate(torch.from_numpy(maps), scale_factor=2, mode="bilinear")
    return F.pad(doubled, [lost_cells] * 4).numpy()


def _as_array(target: TargetLayer, features: Tensor) -> np.ndarray:
    return target.to_grid(features).detach().float().cpu().numpy()
