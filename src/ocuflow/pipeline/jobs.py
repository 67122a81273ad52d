"""From a task's data and a run's settings to a trained network and its answers. Stages and studies both use it."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from ocuflow.core.behaviour import behaviour
from ocuflow.core.errors import OcuflowError
from ocuflow.core.storage import file_digest, fingerprint
from ocuflow.data.store import open_store
from ocuflow.data.task import TaskData
from ocuflow.evaluation.metrics import selection_score
from ocuflow.evaluation.predictions import Predictions
from ocuflow.models import CLASSICAL, create_model
from ocuflow.models.pretrained import create_pretrained, weights_file
from ocuflow.pipeline.config import Config
from ocuflow.pipeline.workspace import Workspace
from ocuflow.pipeline.workspace.inputs import named_files, own_modules
from ocuflow.training.batches import ImageDataset
from ocuflow.training.checkpoint import Checkpoint
from ocuflow.training.distributed import SINGLE_PROCESS, DistributedContext
from ocuflow.training.hardware import choose_hardware
from ocuflow.training.loop import EpochMetrics, fit
from ocuflow.training.recipe import Recipe
from ocuflow.training.trainer import predict_logits


@dataclass(frozen=True)
class Job:
    workspace: Workspace
    data: TaskData
    parameters: dict[str, Any]  # of the run and its recipe together

    @classmethod
    def of(cls, workspace: Workspace, data: TaskData, config: Config, run: str) -> "Job":
        settings = config.runs[run]
        parameters = settings.model_dump(mode="json") | config.recipe_of(run).model_dump(mode="json")
        stored = data.info.preprocessing.size
        parameters["image_size"] = min(parameters["image_size"] or stored, stored)
        if settings.model in CLASSICAL:
            parameters |= {"weights": None, "processes": 1}
        # Digests keep a checkpoint or a study's result from outliving the files that it came from.
        for key, path in named_files(workspace.root, settings).items():
            if key != "weights":
                parameters[f"{key}_digest"] = file_digest(path)
        if parameters["weights"]:
            parameters["weights_digest"] = file_digest(weights_file(parameters["weights"]))
        if ":" in settings.model:
            modules = own_modules(workspace.root, settings)
            parameters["module_digest"] = fingerprint({module.name: file_digest(module.path) for module in modules})
        return cls(workspace, data, parameters)

    @property
    def recipe(self) -> Recipe:
        return Recipe(**{key: self.parameters[key] for key in Recipe.model_fields if key in self.parameters})

    @property
    def size(self) -> int:
        return self.parameters["image_size"]

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.data.info, self.parameters, behaviour(Job.train))

    def examples(self, split: str) -> ImageDataset:
        info = self.data.info
        images = open_store(self.workspace.images(info.dataset), info.store, self.data.split(split).digest)
        return ImageDataset(images, self.data.targets(split), self.size)

    def network(self) -> nn.Module:
        """As training starts."""
        torch.manual_seed(self.recipe.seed)
        name, outputs, options = self.parameters["model"], self.data.info.spec.outputs, self.parameters["options"]
        if weights := self.parameters["weights"]:
            network = create_pretrained(name, outputs, self.size, options, weights_file(weights))
        else:
            network = create_model(name, outputs, self.size, **options)
        if name not in CLASSICAL:
            for size in {self.size, min(self.recipe.start_size or self.size, self.size)}:
                _check_shapes(network, name, outputs, size)
        return network

    def train(
        self, checkpoint_name: str, distributed: DistributedContext = SINGLE_PROCESS
    ) -> tuple[nn.Module, list[EpochMetrics]]:
        """The test split is not opened."""
        checkpoint = Checkpoint(self.workspace.cache / "checkpoints" / f"{checkpoint_name}.pt", self.fingerprint)
        if os.environ.get("OCUFLOW_SHARE_CHECKPOINTS"):
            from ocuflow.pipeline.orchestration.checkpoints import SharedCheckpoint

            checkpoint = SharedCheckpoint(checkpoint.path, checkpoint.fingerprint, self.workspace.root)
        network, train, val = self.network(), self.examples("train"), self.examples("val")
        (scratch := self.workspace.cache).mkdir(parents=True, exist_ok=True)
        spec = self.data.info.spec
        return network, fit(network, spec, train, val, self.recipe, self.score, checkpoint, distributed, scratch)

    def score(self, val_logits: np.ndarray) -> float:
        return selection_score(self.data.validated(val_logits), self.data.info.metric)

    def tested(
        self,
        network: nn.Module,
        sensitivity: float | None = None,
        test: tuple[ImageDataset, pd.DataFrame] | None = None,
    ) -> Predictions:
        """Calibrate on the validation split. Score the test split, or other examples with their patients."""
        hardware = choose_hardware(precision="fp32")  # as the packaged model computes
        calibration = self.data.calibrate(predict_logits(network, self.examples("val"), hardware), sensitivity)
        examples, images = test or (self.examples("test"), self.data.split("test"))
        logits = predict_logits(network, examples, hardware)
        return Predictions.from_logits(self.data.info.spec, calibration, images, examples.targets, logits)


@torch.no_grad()
def _check_shapes(network: nn.Module, name: str, outputs: int, size: int) -> None:
    try:
        found = getattr(network.eval()(torch.zeros(2, 3, size, size)), "shape", "no tensor")
    except (RuntimeError, AssertionError) as error:
        raise OcuflowError(f"{name} cannot take images of {size} px: {str(error).splitlines()[0]}") from None
    if found != (2, outputs):
        raise OcuflowError(f"{name}: expected logits of shape (2, {outputs}) for two images, found {found}")
