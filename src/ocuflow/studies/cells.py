"""A study's grid: a job for each row, seed and fold."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ocuflow.core.behaviour import behaviour
from ocuflow.core.errors import OcuflowError, suggest
from ocuflow.core.schema import parse
from ocuflow.core.storage import atomic, fingerprint
from ocuflow.data.archives import Files
from ocuflow.data.split import fold_of
from ocuflow.data.targets import targets_of
from ocuflow.data.task import TaskData
from ocuflow.evaluation.names import metric_names
from ocuflow.evaluation.predictions import Predictions
from ocuflow.pipeline.config import Config
from ocuflow.pipeline.external import external_images
from ocuflow.pipeline.jobs import Job
from ocuflow.pipeline.stages.label import require_two_classes, task_data
from ocuflow.pipeline.workspace import Workspace
from ocuflow.studies.settings import Study
from ocuflow.training.batches import ImageDataset


@dataclass(frozen=True)
class Cell:
    row: str
    seed: int
    fold: int | None
    job: Job
    sensitivity: float | None
    outside: tuple[Path, pd.DataFrame] | None

    @property
    def name(self) -> str:
        return f"{self.row}, seed {self.seed}" + ("" if self.fold is None else f", fold {self.fold + 1}")

    @property
    def key(self) -> str:
        """Equal cells of different studies are trained once."""
        scored_on = self.outside and self.outside[1][["digest", "labels", "unknown"]].to_numpy().tolist()
        return fingerprint(self.job.fingerprint, self.sensitivity, scored_on, behaviour(Job.tested))

    @property
    def path(self) -> Path:
        return self.job.workspace.cache / "studies" / f"{self.key}.npz"

    def compute(self) -> None:
        job, info, test = self.job, self.job.data.info, None
        if self.outside:
            root, images = self.outside
            files = Files(root, images.image.tolist(), info.preprocessing)
            test = ImageDataset(files, targets_of(images, info.spec), job.size), images
        predictions = job.tested(job.train(f"study-{self.key}")[0], self.sensitivity, test)
        with atomic(self.path) as partial, partial.open("wb") as file:
            np.savez(
                file,
                predictions.patients.astype(str),
                predictions.logits,
                predictions.y_true,
                predictions.probabilities,
                predictions.y_pred,
            )
        (job.workspace.cache / "checkpoints" / f"study-{self.key}.pt").unlink(missing_ok=True)

    def result(self) -> Predictions:
        with np.load(self.path) as arrays:
            patients, *columns = arrays.values()
        images = pd.DataFrame({"group": patients})
        return Predictions(self.job.data.info.spec, images, np.full(len(images), "ok"), *columns)


def plan(workspace: Workspace, study: Study, task: str, overrides: dict[str, Any]) -> list[Cell]:
    """A row's own keys outrank `overrides`, which outrank the study's base."""
    params = workspace.config.model_dump(mode="json", include={"datasets", "tasks", "recipes"}, exclude_unset=True)
    cells = []
    for row, settings in study.rows.items():
        own = {key: value for key, value in settings.items() if key not in ("paper", "question")}
        run = study.base | overrides | own
        run["options"] = study.base.get("options", {}) | overrides.get("options", {}) | settings.get("options", {})
        asked = params["tasks"][task]
        if "question" in settings:
            asked = {"dataset": asked["dataset"], **settings["question"]}
        for seed in range(study.seeds):
            runs = {"study": run | {"task": task, "seed": seed, "processes": 1}}
            config = parse(Config, params | {"tasks": {task: asked}, "runs": runs}, f"row {row!r}: ")
            if not seed:
                data = task_data(workspace, task, config.tasks[task])
                outside = _outside(workspace, study.outside, data) if study.outside else None
            for fold in range(study.folds) if study.folds else [None]:
                part = data if fold is None else _fold(data, fold, study.folds or 1)
                require_two_classes(part, task)
                job = Job.of(workspace, part, config, "study")
                cells.append(Cell(row, seed, fold, job, config.tasks[task].sensitivity, outside))
        known = metric_names(data.info.spec)
        if unknown := [metric for metric in study.metrics if metric not in known]:
            raise OcuflowError(f"row {row!r}: unknown metric {unknown[0]!r}; {suggest(unknown[0], known)}")
    return cells


def _outside(workspace: Workspace, name: str, data: TaskData) -> tuple[Path, pd.DataFrame]:
    seen = data.images.digest[data.images.split != "test"].tolist()
    external = external_images(workspace, name, data.info.spec, seen)
    root, images = external.root, external.images[external.images.status == "ok"]
    if images.empty:
        raise OcuflowError(f"{name} has no unseen image labelled for {', '.join(data.info.spec.findings)}")
    return root, images


def _fold(data: TaskData, fold: int, folds: int) -> TaskData:
    """One fold is scored and the next validates. Patients who share an image stay together."""
    images = data.images[data.images.split != "test"].reset_index(drop=True)
    place = (images.group.map(lambda group: fold_of(group, folds)) - fold) % folds
    info = replace(data.info, data_hash=fingerprint(data.info.data_hash, images.group.tolist(), fold, folds))
    return TaskData(info, images.assign(split=place.map({0: "test", 1: "val"}).fillna("train")))
