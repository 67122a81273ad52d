"""Heatmaps of a packaged model."""

import threading
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from ocuflow.explain.heatmaps import combine_maps
from ocuflow.explain.methods import Method

if TYPE_CHECKING:
    from torch import nn

    from ocuflow.inference.model import Model


class Explainer:
    """By default Grad-CAM where it is exact, and the package gives it with every answer; elsewhere HiResCAM."""

    def __init__(self, model: "Model", method: Method | None = None) -> None:
        card = model.card
        self.model = model
        self.card = card
        exact = bool(model.network(np.zeros((card.image_size, card.image_size, 3), np.uint8))[1])
        self.method: Method = method or ("grad-cam" if exact else "hirescam")
        self.packaged = exact and self.method == "grad-cam"
        self.contrasts = card.spec.scores(np.array(card.calibration.readout or np.eye(card.outputs)))
        if card.spec.exclusive:  # softmax ignores what all classes share, so their maps must too
            self.contrasts -= self.contrasts.mean(axis=1, keepdims=True)
        self._turn = threading.Lock()  # PyTorch uses every core by itself, and hooks are not per thread

    @cached_property
    def network(self) -> "nn.Module":
        """Gradients need PyTorch, so the network is built again from the package's weights."""
        from ocuflow.models import restore_model
        from ocuflow.training.hardware import choose_hardware

        card, weights = self.card, self.model.folder / "weights.safetensors"
        network = restore_model(card.architecture, card.outputs, card.image_size, card.options, weights)
        return network.to(choose_hardware().device)

    def __call__(self, pixels: np.ndarray, evidence: Sequence[np.ndarray] = ()) -> np.ndarray:
        """Findings x h x w, for a network's input and, if it has been run already, the evidence that it gave."""
        if self.packaged:
            parts = evidence or self.model.network(pixels)[1]
            return combine_maps([np.tensordot(self.contrasts.T, part, 1) for part in parts])
        from ocuflow.explain.cams import heatmaps

        with self._turn:
            return heatmaps(self.network, self.contrasts, np.stack([pixels]), self.method)[0]
