"""A network that has just been trained, as a model. Exporting each of a study's cells to ONNX would take too long."""

import threading

import numpy as np
import torch
from torch import nn

from ocuflow.inference.model import Model
from ocuflow.inference.network import Network
from ocuflow.models.inputs import on_pixels
from ocuflow.packaging.assembly import uncalibrated_card
from ocuflow.pipeline.jobs import Job
from ocuflow.training.hardware import choose_hardware


class TorchNetwork(Network):
    """Runs a PyTorch module on one image at a time in fp32, as a package runs its ONNX graph."""

    def __init__(self, network: nn.Module, outputs: int) -> None:
        self._outputs = outputs  # the logits after these are those of auxiliary labels
        self._device = choose_hardware(precision="fp32").device
        self._module = on_pixels(network).to(self._device).eval()
        self._lock = threading.Lock()  # PyTorch uses every core by itself

    def __call__(self, pixels: np.ndarray) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
        batch = torch.tensor(pixels[None], device=self._device)
        with self._lock, torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            logits = self._module(batch)
        return logits[0, : self._outputs].float().cpu().numpy(), ()


class TrainedModel(Model):
    """Decodes, crops and refuses images as the job's package would. It has no folder, and is not calibrated."""

    def __init__(self, job: Job, network: nn.Module, name: str) -> None:
        self.name = name
        self.network = TorchNetwork(network, job.data.info.spec.outputs)
        self.card = uncalibrated_card(
            job.data.info,
            task=job.parameters["task"],
            run=name,
            architecture=job.parameters["model"],
            options=job.parameters["options"],
            image_size=job.size,
            lineage={},
        )
