"""Heatmaps of a packaged model."""

import threading
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from ocuflow.explain.heatmaps import packaged_heatmaps
from ocuflow.explain.methods import Method

if TYPE_CHECKING:
    from torch import nn

    from ocuflow.explain.rebuilding import UserNetworks
    from ocuflow.inference.model import Model


class Explainer:
    """The default method is that of the maps which come with the network's output, or else HiResCAM.

    A `module:function` network is built only if it is among `user_networks`.
    """

    def __init__(self, model: "Model", method: Method | None = None, user_networks: "UserNetworks" = ()) -> None:
        card = model.card
        self.model = model
        self.card = card
        has_grad_cams = model.network.has_activation_maps and not any(model.network.are_contributions)
        default: Method = "grad-cam" if has_grad_cams else "hirescam"
        self.method = method or default
        self.packaged = model.network.has_activation_maps and self.method == default
        # The weight of each logit in each finding's score.
        self.contrasts = card.spec.scores(np.array(card.calibration.readout or np.eye(card.outputs)))
        if card.spec.exclusive:  # softmax ignores what all classes share, so their maps must too
            self.contrasts -= self.contrasts.mean(axis=1, keepdims=True)
        self._user_networks = user_networks
        self._lock = threading.Lock()  # PyTorch uses every core by itself, and hooks are not per thread

    @cached_property
    def network(self) -> "nn.Module":
        """Return the network in PyTorch, which gradients need. It stays on the CPU if its run asked for that."""
        from ocuflow.explain.rebuilding import rebuild
        from ocuflow.training.hardware import choose_hardware

        network = rebuild(self.model.folder, self.card, self._user_networks)
        match self.card.lineage:
            case {"parameters": {"device": "cpu"}}:
                return network
        return network.to(choose_hardware().device)

    def __call__(self, pixels: np.ndarray, activation_maps: Sequence[np.ndarray] = ()) -> np.ndarray:
        """Return a heatmap for each finding. If the network has been run on `pixels` already, pass its maps too."""
        if self.packaged:
            if not activation_maps:
                _, activation_maps = self.model.network(pixels)
            return packaged_heatmaps(self.contrasts, activation_maps, self.model.network.are_contributions)
        from ocuflow.explain.cams import heatmaps

        with self._lock:
            return heatmaps(self.network, self.contrasts, np.stack([pixels]), self.method)[0]
