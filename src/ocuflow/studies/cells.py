"""A study's grid: a cell for each row, seed and fold."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ocuflow.core.behaviour import behaviour
from ocuflow.core.errors import OcuflowError, suggest
from ocuflow.core.schema import parse
from ocuflow.core.storage import atomic, fingerprint
from ocuflow.data.targets import targets_of
from ocuflow.data.task import TaskData
from ocuflow.evaluation.calibration import fit_calibration, uncalibrated
from ocuflow.evaluation.names import metric_names
from ocuflow.evaluation.predictions import Predictions
from ocuflow.evaluation.within_sources import confounds_in, within_sources
from ocuflow.inference.calibration import Calibration, Promises
from ocuflow.pipeline.config import Config
from ocuflow.pipeline.external import EXTERNAL, external_images
from ocuflow.pipeline.fitting import train_run
from ocuflow.pipeline.image_sets import ImageSet, split_images
from ocuflow.pipeline.jobs import Job, create_job
from ocuflow.pipeline.out_of_fold import task_folds
from ocuflow.pipeline.scoring import predict_images
from ocuflow.pipeline.stages.label import require_two_classes, task_data
from ocuflow.pipeline.workspace import Workspace
from ocuflow.studies.settings import Study
from ocuflow.studies.trained_model import TrainedModel

RUN = "study-cell"  # the name of the run in a cell's configuration


@dataclass(frozen=True)
class Cell:
    """One training run. Its logits are saved, and its calibration and predictions are made from them."""

    row: str
    seed: int
    fold: int | None
    job: Job
    promises: Promises
    val_images: ImageSet
    test_images: ImageSet  # the test split, a fold, or an external dataset

    @property
    def name(self) -> str:
        name = f"{self.row}, seed {self.seed}"
        return name if self.fold is None else f"{name}, fold {self.fold + 1}"

    @cached_property
    def key(self) -> str:
        """Return a digest of all that decides the logits, so that equal cells of two studies are trained once."""
        digests = [image_set.images.digest.tolist() for image_set in (self.val_images, self.test_images)]
        return fingerprint(self.job.fingerprint, digests, behaviour(TrainedModel, predict_images))

    @property
    def path(self) -> Path:
        return self.job.cache / "studies" / f"{self.key}.npz"

    def compute(self) -> None:
        """Train the network, and save its status, quality and logits for each validation and test image."""
        checkpoint_name = f"study-{self.key}"
        network = train_run(self.job, checkpoint_name).network
        model = TrainedModel(self.job, network, self.name)
        arrays: dict[str, Any] = {}
        for split, image_set in ("val", self.val_images), ("test", self.test_images):
            predictions = predict_images(model, image_set, cache=None)
            arrays[f"{split}_status"] = predictions.status.astype(str)
            arrays[f"{split}_logits"] = predictions.logits
            arrays[f"{split}_quality"] = predictions.quality
            arrays[f"{split}_photos"] = predictions.photos.astype(str)
            arrays[f"{split}_signatures"] = predictions.signatures
        with atomic(self.path) as partial, partial.open("wb") as file:
            np.savez(file, **arrays)
        checkpoints = self.job.checkpoint_path(checkpoint_name).parent
        for checkpoint in checkpoints.glob(f"{checkpoint_name}.*"):  # a run with folds has several
            checkpoint.unlink(missing_ok=True)

    @cached_property
    def calibration(self) -> Calibration:
        val = self._saved("val", self.val_images, uncalibrated(self.job.data.info.spec))
        val = within_sources(val, self.job.data.confounds, lenient=True)
        return fit_calibration(val, self.promises, self.job.readout)

    def val_predictions(self) -> Predictions:
        return within_sources(self._saved("val", self.val_images, self.calibration), self.job.data.confounds)

    def test_predictions(self) -> Predictions:
        test = self._saved("test", self.test_images, self.calibration)
        is_external = (test.images.split == EXTERNAL).any()
        return within_sources(test, confounds_in(test) if is_external else self.job.data.confounds)

    def _saved(self, split: str, image_set: ImageSet, calibration: Calibration) -> Predictions:
        spec = self.job.data.info.spec
        with np.load(self.path) as arrays:
            saved = {
                name: arrays[f"{split}_{name}"] for name in ("logits", "status", "quality", "photos", "signatures")
            }
        y_true = targets_of(image_set.images, spec)
        return Predictions.from_logits(spec, calibration, image_set.images, y_true, **saved)


def plan(workspace: Workspace, study: Study, task: str, overrides: dict[str, Any]) -> list[Cell]:
    """Return a study's cells, ordered by row, then seed, then fold."""
    cells = []
    for row in study.rows:
        cells += _plan_row(workspace, study, row, task, overrides)
    return cells


def _plan_row(workspace: Workspace, study: Study, row: str, task: str, overrides: dict[str, Any]) -> list[Cell]:
    configs = [_cell_config(workspace.config, study, row, task, overrides, seed) for seed in range(study.seeds)]
    settings = configs[0].tasks[task]
    data = task_data(workspace, task, settings)
    known_metrics = metric_names(data.info.spec)
    for metric in study.metrics:
        if metric not in known_metrics:
            raise OcuflowError(f"row {row!r}: unknown metric {metric!r}; {suggest(metric, known_metrics)}")

    external = None
    if study.outside:
        external = _external_test(workspace, study.outside, create_job(workspace, data, configs[0], RUN))
    folds: dict[int | None, TaskData] = {None: data}
    if study.folds:
        folds = {fold: _fold_data(data, fold, study.folds) for fold in range(study.folds)}

    promises = Promises(settings.max_false_alarms, settings.max_missed, settings.sensitivity)
    cells = []
    for seed, config in enumerate(configs):
        for fold, fold_data in folds.items():
            require_two_classes(fold_data, task)
            job = create_job(workspace, fold_data, config, RUN)
            val = split_images(workspace, fold_data, "val")
            test = external or split_images(workspace, fold_data, "test")
            cells.append(Cell(row, seed, fold, job, promises, val, test))
    return cells


def _cell_config(config: Config, study: Study, row: str, task: str, overrides: dict[str, Any], seed: int) -> Config:
    """Return a configuration with the row's run. A row's keys outrank `overrides`, which outrank the base."""
    settings = study.rows[row]
    own_keys = {key: value for key, value in settings.items() if key not in ("paper", "question")}
    run = study.base | overrides | own_keys | {"task": task, "seed": seed, "processes": 1}
    run["options"] = study.base.get("options", {}) | overrides.get("options", {}) | settings.get("options", {})

    params = config.model_dump(mode="json", include={"datasets", "tasks", "recipes"}, exclude_unset=True)
    task_params = params["tasks"][task]
    if "question" in settings:
        task_params = {"dataset": task_params["dataset"], **settings["question"]}
    runs = {name: config.runs[name].model_dump(mode="json", exclude_unset=True) for name in _teachers(config, task)}
    return parse(Config, params | {"tasks": {task: task_params}, "runs": runs | {RUN: run}}, f"row {row!r}: ")


def _teachers(config: Config, task: str) -> list[str]:
    """Return the runs that a row may name as its `teacher`."""
    return [name for name, run in config.runs.items() if run.task == task and not config.recipe_of(name).teacher]


def _external_test(workspace: Workspace, name: str, job: Job) -> ImageSet:
    spec = job.data.info.spec
    external = external_images(workspace, name, spec, job.seen_digests)
    if external.images.empty:
        raise OcuflowError(f"{name} has no unseen image labelled for {', '.join(spec.findings)}")
    return external


def _fold_data(data: TaskData, fold: int, folds: int) -> TaskData:
    """Return the data of one fold, which is scored while the next validates. The real test split is left out."""
    images = data.images[data.images.split != "test"].reset_index(drop=True)
    patient_folds = pd.Series(task_folds(images, data.info.spec, folds))
    splits = patient_folds.map({fold: "test", (fold + 1) % folds: "val"}).fillna("train")
    data_hash = fingerprint(data.info.data_hash, images.group.tolist(), fold, folds)
    return TaskData(replace(data.info, data_hash=data_hash), images.assign(split=splits))
