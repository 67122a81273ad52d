"""Heatmaps of a packaged model."""

import threading
from collections.abc import Sequence
from functools import cached_property
from importlib.util import find_spec
from typing import TYPE_CHECKING

import numpy as np

from ocuflow.core.devices import trained_model_device
from ocuflow.core.installation import left_out
from ocuflow.explain.heatmaps import packaged_heatmaps
from ocuflow.explain.methods import Method
from ocuflow.inference.network import Network
from ocuflow.inference.package import CONTRIBUTIONS, HEATMAPS, STAGE_MAPS, InvalidPackage

if TYPE_CHECKING:
    from torch import nn

    from ocuflow.explain.rebuilding import UserNetworks
    from ocuflow.inference.model import Model


class Explainer:
    """The default method is that of the maps which the package's graphs give, or else HiResCAM.

    A `module:function` network is built only if it is among `user_networks`.
    """

    def __init__(self, model: "Model", method: Method | None = None, user_networks: "UserNetworks" = ()) -> None:
        card = model.card
        self.model = model
        self.card = card
        has_own_graph = method in (None, "hirescam") and (model.folder / HEATMAPS).exists()
        self._graph = Network(model.folder / HEATMAPS) if has_own_graph else model.network
        has_hirescams = any(name.endswith((CONTRIBUTIONS, STAGE_MAPS)) for name in self._graph.map_names)
        default: Method = "grad-cam" if self._graph.has_activation_maps and not has_hirescams else "hirescam"
        self.method = method or default
        self.packaged = self._graph.has_activation_maps and self.method == default
        if not self.packaged and not find_spec("torch"):
            raise left_out("PyTorch", f"drawing this model's {self.method} heatmaps")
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

        hardware = choose_hardware(trained_model_device(self.card.lineage))
        return rebuild(self.model.folder, self.card, self._user_networks).to(hardware.device)

    def __call__(self, pixels: np.ndarray, activation_maps: Sequence[np.ndarray] = ()) -> np.ndarray:
        """Return a heatmap for each finding. If the network has been run on `pixels` already, pass its maps too."""
        if self.packaged:
            if self._graph is not self.model.network or not activation_maps:
                activation_maps = self._run_graph(pixels)
            return packaged_heatmaps(self.contrasts, activation_maps, self._graph.map_names)
        from ocuflow.explain.cams import heatmaps

        with self._lock:
            return heatmaps(self.network, self.contrasts, np.stack([pixels]), self.method)[0]

    def _run_graph(self, pixels: np.ndarray) -> Sequence[np.ndarray]:
        logits, activation_maps = self._graph(pixels)
        if logits.shape != (self.card.outputs,):
            raise InvalidPackage(self._graph.path, f"expected maps of {self.card.outputs} logits, found {logits.size}")
        return activation_maps
