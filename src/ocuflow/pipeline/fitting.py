"""Training a job: once, over folds, or from its last weights, and with its teacher's answers if it has one."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from torch import nn

from ocuflow.core.storage import fingerprint
from ocuflow.data.task import TaskData
from ocuflow.models.ensembles import join_networks
from ocuflow.pipeline.jobs import Job
from ocuflow.pipeline.out_of_fold import Fold, task_folds
from ocuflow.pipeline.warm_start import WarmStart, warm_recipe
from ocuflow.training.batches import ImageDataset
from ocuflow.training.distributed import SINGLE_PROCESS, DistributedContext
from ocuflow.training.loop import EpochMetrics, fit
from ocuflow.training.setup import create_augmentation, with_cached_inputs
from ocuflow.training.trainer import predict_logits


@dataclass(frozen=True)
class TrainedRun:
    network: nn.Module
    architecture: str  # this and the options are what `restore_model` needs
    options: dict[str, Any]
    history: list[EpochMetrics]  # with folds, their mean
    folds: tuple[Fold, ...] = ()


def train_run(
    job: Job, name: str, distributed: DistributedContext = SINGLE_PROCESS, warm_start: WarmStart | None = None
) -> TrainedRun:
    """Return a job's network, as it was in its best epoch. `name` is its checkpoints'. Test images are not opened."""
    job.cache.mkdir(parents=True, exist_ok=True)
    if job.recipe.folds:
        return _cross_validate(job, job.recipe.folds, name, distributed)
    network = job.network()
    if warm_start:
        history = _go_on(network, job, warm_start, name, distributed)
    else:
        history = _fit_rows(network, job, np.arange(len(job.data.split("train"))), name, distributed)
    return TrainedRun(network, job.parameters["model"], job.parameters["options"], history)


def _go_on(
    network: nn.Module, job: Job, warm_start: WarmStart, name: str, distributed: DistributedContext
) -> list[EpochMetrics]:
    network.load_state_dict(warm_start.state_dict())
    if not len(warm_start.rows):
        return pd.DataFrame(warm_start.last.training["history"]).to_dict("records")  # a null score becomes NaN
    changes = warm_recipe(job.recipe).model_dump(mode="json") | {"last_training": warm_start.lineage}
    return _fit_rows(network, job.with_parameters(changes), warm_start.rows, name, distributed)


def _fit_rows(
    network: nn.Module, job: Job, rows: np.ndarray, name: str, distributed: DistributedContext
) -> list[EpochMetrics]:
    train = job.examples("train").subset(rows)
    if job.teacher:
        # Under the teacher's own name, its stage and this one share a checkpoint, and the second trains nothing.
        logits = _teacher_logits(job.teacher, job.parameters["teacher"], rows, distributed)
        train = replace(train, teacher_logits=logits)
    return _fit(network, job, train, job.examples("val"), name, distributed)


def _fit(
    network: nn.Module, job: Job, train: ImageDataset, val: ImageDataset, name: str, distributed: DistributedContext
) -> list[EpochMetrics]:
    spec = job.data.info.spec
    return fit(network, spec, train, val, job.recipe, job.epoch_score, job.checkpoint(name), distributed, job.cache)


def _teacher_logits(teacher: Job, name: str, rows: np.ndarray, distributed: DistributedContext) -> np.ndarray:
    """Train a teacher, and return its logits for these rows of its training split, without augmentation."""
    distributed.log(f"The teacher, {teacher.parameters['model']}:")
    network = train_run(teacher, name, distributed).network
    images = with_cached_inputs(network, teacher.examples("train").subset(rows), None, teacher.hardware, teacher.cache)
    return predict_logits(network, images, teacher.hardware, teacher.recipe.batch_size)


def _cross_validate(job: Job, count: int, name: str, distributed: DistributedContext) -> TrainedRun:
    """Train a network without each fold. The validation split picks its epoch, so the fold has no say in it."""
    fold_of_row = task_folds(job.data.split("train"), job.data.info.spec, count)
    train = job.examples("train")
    val = job.examples("val")
    networks = []
    folds = []
    for index in range(count):
        distributed.log(f"Fold {index + 1} of {count}")
        held_out = np.flatnonzero(fold_of_row == index)
        fold_name = f"{name}.fold{index + 1}"
        fold_job = _without(job, held_out).with_parameters({"seed": job.recipe.seed * count + index})
        network = fold_job.network()
        train = with_cached_inputs(network, train, create_augmentation(job.recipe), job.hardware, job.cache)
        val = with_cached_inputs(network, val, None, job.hardware, job.cache)

        kept = train.subset(np.flatnonzero(fold_of_row != index))
        if fold_job.teacher:
            # A teacher that knew the held-out fold would pass its labels on.
            teacher = fold_job.teacher.with_parameters({"folds": None})
            logits = _teacher_logits(teacher, f"{fold_name}.teacher", np.arange(len(kept)), distributed)
            kept = replace(kept, teacher_logits=logits)
        history = _fit(network, fold_job, kept, val, fold_name, distributed)

        logits = predict_logits(network, train.subset(held_out), job.hardware, job.recipe.batch_size)
        calibration = job.calibration(predict_logits(network, val, job.hardware, job.recipe.batch_size))
        folds.append(Fold(held_out, logits, calibration, history))
        networks.append(network)

    ensemble = join_networks(networks, job.parameters["model"], job.size, job.parameters["options"])
    return TrainedRun(ensemble.network, ensemble.architecture, ensemble.options, _mean_history(folds), tuple(folds))


def _without(job: Job, rows: np.ndarray) -> Job:
    """Return the job whose training split lacks these rows."""
    data = job.data
    dropped = data.images.index[data.images.split == "train"][rows]
    data_hash = fingerprint(data.info.data_hash, data.images.digest[dropped].tolist())
    return replace(job, data=TaskData(replace(data.info, data_hash=data_hash), data.images.drop(dropped)))


def _mean_history(folds: list[Fold]) -> list[EpochMetrics]:
    """Return each epoch's mean metrics, over the folds that had not stopped by then."""
    epochs = pd.concat(pd.DataFrame(fold.history) for fold in folds)
    return epochs.groupby("epoch", as_index=False).mean().to_dict("records")
