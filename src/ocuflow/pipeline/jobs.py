"""A task's data with a run's settings, which is all that a training needs. Stages and studies both use it."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from ocuflow.core.behaviour import behaviour
from ocuflow.core.errors import OcuflowError
from ocuflow.core.storage import file_digest, fingerprint
from ocuflow.core.task_spec import UNKNOWN
from ocuflow.data.task import TaskData
from ocuflow.evaluation.calibration import Readout, apply_readout, calibrate
from ocuflow.evaluation.metrics import selection_score
from ocuflow.evaluation.predictions import Predictions
from ocuflow.inference.calibration import Calibration
from ocuflow.inference.package import WEIGHTS
from ocuflow.models import CLASSICAL, create_model
from ocuflow.models.backbone_config import with_input_statistics
from ocuflow.models.pretrained import create_pretrained, weights_file
from ocuflow.models.transfer import create_from_package, inherited_options
from ocuflow.packaging.assembly import own_readout
from ocuflow.pipeline.config import Config, Run
from ocuflow.pipeline.starting_package import find_starting_package, seen_by
from ocuflow.pipeline.workspace import Workspace
from ocuflow.pipeline.workspace.inputs import named_files, own_modules
from ocuflow.training.batches import ImageDataset
from ocuflow.training.checkpoint import Checkpoint
from ocuflow.training.hardware import Hardware, choose_hardware
from ocuflow.training.recipe import Recipe


@dataclass(frozen=True)
class Job:
    data: TaskData
    parameters: dict[str, Any]  # of the run and its recipe together
    stores: Path  # the folder with each dataset's preprocessed images
    cache: Path  # the folder for checkpoints and scratch files
    repository: Path | None  # whose DVC remote holds the checkpoints that workers share
    known_digests: frozenset[str] = frozenset()  # of the images whose patients a starting package has seen

    @property
    def recipe(self) -> Recipe:
        return Recipe(**{key: self.parameters[key] for key in Recipe.model_fields if key in self.parameters})

    @property
    def size(self) -> int:
        """Return the side of the network's input, in pixels."""
        return self.parameters["image_size"]

    @property
    def hardware(self) -> Hardware:
        if self.parameters["model"] in CLASSICAL:
            return choose_hardware("cpu", "fp32")
        return choose_hardware(self.recipe.device, self.recipe.precision)

    @property
    def teacher(self) -> "Job | None":
        """Return the teacher's job on the same data. Its checkpoints are not shared, as its own worker writes those."""
        if not self.recipe.teacher:
            return None
        return replace(self, parameters=self.parameters["teacher_parameters"], repository=None)

    @property
    def readout(self) -> Readout | None:
        """Return the readout that the package will have, for the task's own logits alone."""
        return own_readout(replace(self.data.info, auxiliary=()))

    @property
    def seen_digests(self) -> list[str]:
        """Return the digests of the images that this training and its starting packages have seen."""
        return sorted(self.known_digests.union(self.data.seen_digests))

    @property
    def setup_fingerprint(self) -> str:
        """Return a digest of all that decides the trained weights, but for the images and their labels."""
        info = self.data.info
        code = behaviour("ocuflow.pipeline.fitting:train_run")
        balanced = [confound.finding for confound in self.data.training_confounds]
        return fingerprint(info.spec, info.preprocessing, self.parameters, code, balanced)

    @property
    def fingerprint(self) -> str:
        """Return a digest of all that decides the trained weights."""
        is_confounded = self.data.confounds or self.data.training_confounds
        sources = self.data.images.source.tolist() if is_confounded else None
        return fingerprint(self.data.info, self.setup_fingerprint, sources)

    def with_parameters(self, changes: dict[str, Any]) -> "Job":
        return replace(self, parameters=self.parameters | changes)

    @property
    def _val_evidence(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the validation targets that count within sources, and a mask of the rows that they are from."""
        y_true = self.data.val_evidence
        rows = (y_true != UNKNOWN).any(axis=1)
        return y_true[rows], rows

    def checkpoint_path(self, name: str) -> Path:
        return self.cache / "checkpoints" / f"{name}.pt"

    def checkpoint(self, name: str) -> Checkpoint:
        if self.repository and os.environ.get("OCUFLOW_SHARE_CHECKPOINTS"):
            from ocuflow.pipeline.orchestration.checkpoints import SharedCheckpoint

            return SharedCheckpoint(self.checkpoint_path(name), self.fingerprint, self.repository)
        return Checkpoint(self.checkpoint_path(name), self.fingerprint)

    def examples(self, split: str) -> ImageDataset:
        """Return a split's preprocessed images, with their targets, from which the source can tell nothing."""
        images = self.data.open_images(self.stores, self.data.split(split))
        auxiliary = self.data.auxiliary_targets(split) if self.data.info.auxiliary else None
        targets = self.data.val_evidence if split == "val" else self.data.targets(split)
        weights = self.data.training_weights() if split == "train" else None
        return ImageDataset(images, targets, self.size, auxiliary_targets=auxiliary, weights=weights)

    def network(self) -> nn.Module:
        """Return the network as it is when training starts."""
        name = self.parameters["model"]
        network = self._starting_network()
        if name not in ("foundation", *CLASSICAL):
            smallest_size = min(self.recipe.start_size or self.size, self.size)
            for size in {self.size, smallest_size}:
                _check_shapes(network, name, self.data.info.outputs, size)
        return network

    def _starting_network(self) -> nn.Module:
        info = self.data.info
        name = self.parameters["model"]
        options = self.parameters["options"]
        weights = self.parameters["weights"]
        seed = self.recipe.seed
        torch.manual_seed(seed)
        if not weights:
            return create_model(name, info.outputs, self.size, **options)
        package = find_starting_package(weights)
        if package:
            return create_from_package(name, info.spec, info.auxiliary, self.size, options, package.folder, seed)
        return create_pretrained(name, info.outputs, self.size, options, weights_file(weights))

    def calibration(self, val_logits: np.ndarray) -> Calibration:
        """Return the calibration of the task's own logits on the validation split."""
        spec = self.data.info.spec
        y_true, rows = self._val_evidence
        patients = self.data.split("val").group.to_numpy()[rows]
        logits = apply_readout(val_logits[rows, : spec.outputs], self.readout)
        return replace(calibrate(spec, logits, y_true, patients=patients), readout=self.readout)

    def epoch_score(self, val_logits: np.ndarray) -> float:
        """Return the task's metric on the validation split, under that split's own calibration."""
        spec = self.data.info.spec
        y_true, rows = self._val_evidence
        images = self.data.split("val")[rows]
        val = Predictions.from_logits(spec, self.calibration(val_logits), images, y_true, val_logits[rows])
        return selection_score(val, self.data.info.metric)


def create_job(workspace: Workspace, data: TaskData, config: Config, name: str) -> Job:
    """Return the job that trains the run `name` of `config`."""
    run = config.runs[name]
    parameters: dict[str, Any] = run_settings(config, name) | _input_digests(workspace.root, run)
    stored_size = data.info.preprocessing.size
    parameters["image_size"] = min(parameters["image_size"] or stored_size, stored_size)
    parameters["auxiliary"] = list(data.info.auxiliary)

    known_digests: frozenset[str] = frozenset()
    weights = parameters["weights"]
    package = find_starting_package(weights) if weights else None
    if package:
        parameters |= {"weights": package.name, "weights_digest": file_digest(package.folder / WEIGHTS)}
        parameters["options"] = inherited_options(run.model, package.folder) | parameters["options"]
        known_digests = seen_by(package, workspace, data)
    elif weights:
        parameters["weights_digest"] = file_digest(weights_file(weights))
        parameters["options"] = with_input_statistics(run.model, parameters["options"], weights)

    if parameters["teacher"]:
        teacher = create_job(workspace, data, config, parameters["teacher"])
        parameters["teacher_parameters"] = teacher.parameters
        known_digests |= teacher.known_digests
    return replace(job_in(workspace, data, parameters), known_digests=known_digests)


def run_settings(config: Config, name: str) -> dict[str, Any]:
    """Return the keys of a run and of its recipe together, less those that its kind of learner ignores."""
    run = config.runs[name]
    settings = run.model_dump(mode="json") | config.recipe_of(name).model_dump(mode="json")
    if run.model in CLASSICAL:
        settings |= {"weights": None, "teacher": None, "processes": 1}
    return settings


def job_in(workspace: Workspace, data: TaskData, parameters: dict[str, Any]) -> Job:
    """Return a job that reads and writes in a workspace's folders."""
    return Job(data, parameters, workspace.image_stores, workspace.cache, workspace.root)


def _input_digests(root: Path, run: Run) -> dict[str, str]:
    """Return the digests of a run's own files, so that no checkpoint or study's result outlives them."""
    digests = {}
    for key, path in named_files(root, run).items():
        if key != "weights":
            digests[f"{key}_digest"] = file_digest(path)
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
