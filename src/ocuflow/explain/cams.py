"""Grad-CAM on a network's last feature map."""

import numpy as np
import torch
from pytorch_grad_cam import GradCAM
from pytorch_grad_cam.utils.image import scale_cam_image
from torch import Tensor, nn

from ocuflow.explain.layers import as_grid, device_of, features_and_logits, gradient
from ocuflow.models.inputs import Normalise
from ocuflow.runtime.question import Question

# Only the library's formula is used. Its own driver would run the whole network again for every finding.
METHOD = GradCAM(nn.Linear(1, 1), [])


def heatmaps(network: nn.Module, question: Question, pixels: np.ndarray) -> np.ndarray:
    """For N x H x W x 3 bytes, N x findings x h x w maps from 0 to 1. A map with no evidence is all zero."""
    features, logits = _forward(network, pixels)
    if question.kind == "binary":
        logits = logits[:, 1:] - logits[:, :1]
    elif question.exclusive:  # softmax ignores what all classes share, so their maps must too
        logits = logits - logits.mean(dim=1, keepdim=True)
    maps = [
        METHOD.get_cam_image(None, None, None, _grid(features), _grid(gradient(score, features)))
        for score in logits.sum(dim=0)
    ]
    margin = getattr(network, "feature_margin", 0)
    scaled = np.stack([scale_cam_image(np.maximum(heat, 0)) for heat in maps], axis=1)
    return np.pad(scaled, [(0, 0), (0, 0), (margin, margin), (margin, margin)])


def embeddings(network: nn.Module, pixels: np.ndarray) -> np.ndarray:
    """The same features, averaged over positions."""
    return _grid(_forward(network, pixels)[0]).mean(axis=(2, 3))


def _forward(network: nn.Module, pixels: np.ndarray) -> tuple[Tensor, Tensor]:
    return features_and_logits(network, Normalise()(torch.from_numpy(pixels)).to(device_of(network)))


def _grid(features: Tensor) -> np.ndarray:
    grid = as_grid(features)
    assert grid is not None
    return grid.detach().cpu().numpy()
