"""`ocuflow data suspects`: training labels that networks which never saw them disagree with."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ocuflow.core.console import out
from ocuflow.core.errors import OcuflowError, suggest
from ocuflow.core.frames import write_csv
from ocuflow.core.spellings import counted
from ocuflow.data.fetching import delivered
from ocuflow.data.task import TaskData
from ocuflow.evaluation.label_errors import standardised, suspicion
from ocuflow.pipeline.config import Config
from ocuflow.pipeline.fitting import train_run
from ocuflow.pipeline.image_sets import image_root, read_task
from ocuflow.pipeline.jobs import Job, create_job
from ocuflow.pipeline.outputs import SUSPECTS, check_outputs
from ocuflow.pipeline.suspects_queue import queue_for_graders
from ocuflow.pipeline.workspace import Workspace
from ocuflow.training.gpus import claim_gpus

FOLDS = 3
EPOCH_SHARE = 0.6  # of a head's recipe; a ranking does not need the last epochs


def report_suspects(
    workspace: Workspace, task: str, run: str | None, table: str | None, queue: int, endpoint_url: str | None
) -> None:
    """Rank a task's training labels, write the ranking to `table`, and put the first `queue` before graders."""
    if task not in workspace.config.tasks:
        raise OcuflowError(f"no task {task!r}; {suggest(task, workspace.config.tasks)}")
    run = choose_judge(workspace.config, task, run)
    check_outputs({"--out": table}, endpoint_url=endpoint_url)
    data = read_task(workspace, task)
    out.print(f"Judging the labels of {task} by folds of {run}.")
    ranking = rank_labels(data, out_of_fold_logits(workspace, data, task, run))
    if table:
        with delivered(table, endpoint_url) as path:
            write_csv(ranking[SUSPECTS].round(6), path)
    out.print(f"Ranked {counted(len(ranking), 'training label')}.")
    if queue:
        queued = queue_for_graders(workspace, task, data.info, ranking, image_root(workspace, data), queue)
        out.print(f"The first {queued:,} that nobody has graded are the review app's queue of suspects.")


def choose_judge(config: Config, task: str, named: str | None = None) -> str:
    """Return the run whose settings the folds get. A foundation model's head is both the best and the quickest."""
    dataset = config.tasks[task].dataset
    runs = [name for name, run in config.runs.items() if config.tasks[run.task].dataset == dataset]
    if named:
        if named not in runs:
            raise OcuflowError(f"--run: no run {named!r} on the dataset {dataset}; {suggest(named, runs)}")
        return named
    if not runs:
        raise OcuflowError(f"params.yaml has no run on the dataset {dataset}; add one")
    return min(runs, key=lambda name: (config.runs[name].model != "foundation", config.runs[name].task != task))


def out_of_fold_logits(workspace: Workspace, data: TaskData, task: str, run: str) -> np.ndarray:
    """Return each training image's logits from a network that never saw its patient, or NaN if there is none.

    The folds' checkpoints are kept, so nothing is trained again until the data or the run changes.
    """
    job = create_job(workspace, data, workspace.config, run)
    has_own_folds = job.recipe.folds and workspace.config.runs[run].task == task and not data.images.train_only.any()
    if not has_own_folds:
        job = _with_folds(job)
    with claim_gpus(1, job.recipe.device):
        folds = train_run(job, run if has_own_folds else f"suspects-{task}").folds

    train = data.split("train")
    logits = np.full((len(train), data.info.outputs), np.nan)
    for fold in folds:
        logits[fold.rows] = standardised(fold.logits)  # each fold's network has its own scale
    logits[train.digest.isin(job.known_digests)] = np.nan  # a starting package has learned these labels
    return logits


def _with_folds(job: Job) -> Job:
    """Return a quick job in which every training image is in a fold, also those of datasets that are never scored."""
    data = TaskData(job.data.info, job.data.images.assign(train_only=False))
    folds = job.recipe.folds or min(FOLDS, data.split("train").group.nunique())
    changes: dict[str, Any] = {"folds": folds, "teacher": None, "processes": 1}
    if job.parameters["model"] == "foundation":
        changes["epochs"] = round(EPOCH_SHARE * job.recipe.epochs)
    return replace(job, data=data).with_parameters(changes)


def rank_labels(data: TaskData, logits: np.ndarray) -> pd.DataFrame:
    """Return the training images that have logits and a label, with their `score`, the highest first."""
    train = data.split("train")
    scores, suggested = suspicion(data.info.spec, train, data.targets("train"), logits)
    own_labels = {*data.info.spec.findings, data.info.spec.against}
    labels = train.labels.map(lambda cell: ";".join(label for label in cell.split(";") if label in own_labels))
    ranking = train.assign(labels=labels, score=scores, suggested=suggested)[~np.isnan(scores)]
    return ranking.sort_values("score", ascending=False, kind="stable", ignore_index=True)
