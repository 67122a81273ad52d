"""From a task's data and a run's settings to a trained network. Stages and studies both use it."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from ocuflow.core.behaviour import behaviour
from ocuflow.core.errors import OcuflowError
from ocuflow.core.storage import file_digest, fingerprint
from ocuflow.data.task import TaskData
from ocuflow.evaluation.calibration import calibrate
from ocuflow.evaluation.metrics import selection_score
from ocuflow.evaluation.predictions import Predictions
from ocuflow.models import CLASSICAL, create_model
from ocuflow.models.pretrained import create_pretrained, weights_file
from ocuflow.pipeline.config import Config, Run
from ocuflow.pipeline.workspace import Workspace
from ocuflow.pipeline.workspace.inputs import named_files, own_modules
from ocuflow.training.batches import ImageDataset
from ocuflow.training.checkpoint import Checkpoint
from ocuflow.training.distributed import SINGLE_PROCESS, DistributedContext
from ocuflow.training.loop import EpochMetrics, fit
from ocuflow.training.recipe import Recipe


@dataclass(frozen=True)
class Job:
    data: TaskData
    parameters: dict[str, Any]  # of the run and its recipe together
    stores: Path  # the folder with each dataset's preprocessed images
    cache: Path  # the folder for checkpoints and scratch files
    repository: Path  # whose DVC remote holds the checkpoints that workers share

    @property
    def recipe(self) -> Recipe:
        return Recipe(**{key: self.parameters[key] for key in Recipe.model_fields if key in self.parameters})

    @property
    def size(self) -> int:
        """Return the side of the network's input, in pixels."""
        return self.parameters["image_size"]

    @property
    def fingerprint(self) -> str:
        """Return a digest of all that decides the trained weights."""
        return fingerprint(self.data.info, self.parameters, behaviour(Job.train))

    def checkpoint_path(self, name: str) -> Path:
        return self.cache / "checkpoints" / f"{name}.pt"

    def examples(self, split: str) -> ImageDataset:
        """Return a split's preprocessed images, with their targets."""
        images = self.data.open_images(self.stores, self.data.split(split))
        auxiliary = self.data.auxiliary_targets(split) if self.data.info.auxiliary else None
        return ImageDataset(images, self.data.targets(split), self.size, auxiliary_targets=auxiliary)

    def network(self) -> nn.Module:
        """Return the network as it is when training starts."""
        torch.manual_seed(self.recipe.seed)
        name = self.parameters["model"]
        options = self.parameters["options"]
        weights = self.parameters["weights"]
        outputs = self.data.info.outputs
        if weights:
            network = create_pretrained(name, outputs, self.size, options, weights_file(weights))
        else:
            network = create_model(name, outputs, self.size, **options)
        if name not in CLASSICAL:
            smallest_size = min(self.recipe.start_size or self.size, self.size)
            for size in {self.size, smallest_size}:
                _check_shapes(network, name, outputs, size)
        return network

    def train(
        self, checkpoint_name: str, distributed: DistributedContext = SINGLE_PROCESS
    ) -> tuple[nn.Module, list[EpochMetrics]]:
        """Return the network of the best epoch, and every epoch's metrics. The test split is not opened."""
        checkpoint = Checkpoint(self.checkpoint_path(checkpoint_name), self.fingerprint)
        if os.environ.get("OCUFLOW_SHARE_CHECKPOINTS"):
            from ocuflow.pipeline.orchestration.checkpoints import SharedCheckpoint

            checkpoint = SharedCheckpoint(checkpoint.path, checkpoint.fingerprint, self.repository)
        self.cache.mkdir(parents=True, exist_ok=True)

        network = self.network()
        train = self.examples("train")
        val = self.examples("val")
        spec = self.data.info.spec
        history = fit(network, spec, train, val, self.recipe, self.epoch_score, checkpoint, distributed, self.cache)
        return network, history

    def epoch_score(self, val_logits: np.ndarray) -> float:
        """Return the task's metric on the validation split, under that split's own calibration."""
        spec = self.data.info.spec
        y_true = self.data.targets("val")
        calibration = calibrate(spec, val_logits, y_true)
        val = Predictions.from_logits(spec, calibration, self.data.split("val"), y_true, val_logits)
        return selection_score(val, self.data.info.metric)


def create_job(workspace: Workspace, data: TaskData, config: Config, name: str) -> Job:
    """Return the job that trains the run `name` of `config`."""
    run = config.runs[name]
    parameters = run.model_dump(mode="json") | config.recipe_of(name).model_dump(mode="json")
    stored_size = data.info.preprocessing.size
    parameters["image_size"] = min(parameters["image_size"] or stored_size, stored_size)
    parameters["auxiliary"] = list(data.info.auxiliary)
    if run.model in CLASSICAL:
        parameters |= {"weights": None, "processes": 1}
    return job_in(workspace, data, parameters | _input_digests(workspace.root, run))


def job_in(workspace: Workspace, data: TaskData, parameters: dict[str, Any]) -> Job:
    """Return a job that reads and writes in a workspace's folders."""
    return Job(data, parameters, workspace.image_stores, workspace.cache, workspace.root)


def _input_digests(root: Path, run: Run) -> dict[str, str]:
    """Return the digests of a run's own files, so that no checkpoint or study's result outlives them."""
    digests = {}
    for key, path in named_files(root, run).items():
        if key != "weights":
            digests[f"{key}_digest"] = file_digest(path)
    if run.weights and run.model not in CLASSICAL:
        digests["weights_digest"] = file_digest(weights_file(run.weights))
    if ":" in run.model:
        modules = own_modules(root, run)
        digests["module_digest"] = fingerprint({module.name: file_digest(module.path) for module in modules})
    return digests


@torch.no_grad()
def _check_shapes(network: nn.Module, name: str, outputs: int, size: int) -> None:
    try:
        logits = network.eval()(torch.zeros(2, 3, size, size))
    except (RuntimeError, AssertionError) as error:
        raise OcuflowError(f"{name} cannot take images of {size} px: {str(error).splitlines()[0]}") from None
    found = getattr(logits, "shape", "no tensor")
    if found != (2, outputs):
        raise OcuflowError(f"{name}: expected logits of shape (2, {outputs}) for two images, found {found}")
