"""Grad-CAM on a network's last convolutional features."""

from typing import Any

import numpy as np
import torch
from pytorch_grad_cam import GradCAM
from pytorch_grad_cam.utils.model_targets import ClassifierOutputTarget
from torch import Tensor, nn

from ocuflow.models.inputs import Normalise
from ocuflow.runtime.question import Question


class _Head(nn.Module):
    """The network from its features on. The library then runs and differentiates only this, once a finding."""

    def __init__(self, network: Any, question: Question) -> None:
        super().__init__()
        self.network, self.question, self.features = network, question, nn.Identity()

    def forward(self, features: Tensor) -> Tensor:
        logits = self.network.forward_head(self.features(features))
        if self.question.kind == "binary":
            return logits[:, 1:] - logits[:, :1]
        # Softmax ignores what all classes share, so their maps must too.
        return logits - logits.mean(dim=1, keepdim=True) if self.question.exclusive else logits


def heatmaps(network: Any, question: Question, pixels: np.ndarray) -> np.ndarray:
    """For N x H x W x 3 bytes, N x findings x h x w maps from 0 to 1. A map with no evidence is all zero."""
    network.eval().requires_grad_(False)
    device = next(network.parameters()).device
    features = network.forward_features(Normalise().to(device)(torch.from_numpy(pixels).to(device)))
    head = _Head(network, question)
    with GradCAM(head, [head.features]) as cam:
        maps = [
            cam(features.detach().requires_grad_(), [ClassifierOutputTarget(column)] * len(pixels))
            for column in range(len(question.findings))
        ]
    margin = getattr(network, "feature_margin", 0)
    return np.pad(np.stack(maps, axis=1), [(0, 0), (0, 0), (margin, margin), (margin, margin)])
