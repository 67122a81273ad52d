"""A network that has just been trained, as a model. Exporting each of a study's cells to ONNX would take too long."""

import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import nn

from ocuflow.features.cache import FeatureCache
from ocuflow.features.encoders import packaged_encoder
from ocuflow.inference.model import Model
from ocuflow.inference.network import Network
from ocuflow.models.batching import inference
from ocuflow.models.foundation import Foundation
from ocuflow.models.inputs import on_pixels
from ocuflow.packaging.assembly import uncalibrated_card
from ocuflow.pipeline.jobs import Job


class TorchNetwork(Network):
    """Runs a PyTorch module on one image at a time in fp32, as a package runs its ONNX graph."""

    def __init__(self, network: nn.Module, outputs: int, device: torch.device) -> None:
        self._outputs = outputs  # the logits after these are those of auxiliary labels
        self._device = device
        self._module = on_pixels(network).to(self._device).eval()
        self._lock = threading.Lock()  # PyTorch uses every core by itself

    def __call__(self, pixels: np.ndarray) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
        batch = torch.tensor(pixels[None], device=self._device)
        with self._lock, inference(self._device, torch.float32):
            logits = self._module(batch)
        return logits[0, : self._outputs].float().cpu().numpy(), ()


class HeadOnFeatures(Network):
    """Runs a foundation model's head on its encoder's cached features, which all cells of a study share."""

    def __init__(self, network: Foundation, outputs: int, cache: Path) -> None:
        self._outputs = outputs
        self._features = FeatureCache(cache, packaged_encoder(network.frozen, cache))
        self._head = network.tuned.cpu().eval()

    def __call__(self, pixels: np.ndarray) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
        with torch.no_grad():
            logits = self._head(torch.tensor(self._features.features(pixels)[None]))
        return logits[0, : self._outputs].numpy(), ()


class TrainedModel(Model):
    """Decodes, crops and refuses images as the job's package would. It has no folder, and is not calibrated."""

    def __init__(self, job: Job, network: nn.Module, name: str) -> None:
        self.name = name
        info = replace(job.data.info, auxiliary=())  # a study reads the task's own logits alone
        if isinstance(network, Foundation) and not job.recipe.augment:
            self.network = HeadOnFeatures(network, info.outputs, job.cache)
        else:
            self.network = TorchNetwork(network, info.outputs, job.hardware.device)
        self.card = uncalibrated_card(
            info,
            task=job.parameters["task"],
            run=name,
            architecture=job.parameters["model"],
            options=job.parameters["options"],
            image_size=job.size,
            lineage={},
        )
