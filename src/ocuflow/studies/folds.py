"""Comparing runs by their out-of-fold predictions, which leaves the test split shut."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ocuflow.core.console import out
from ocuflow.core.errors import OcuflowError, suggest
from ocuflow.core.storage import read_json
from ocuflow.data.task import TaskData
from ocuflow.evaluation.intervals import estimates
from ocuflow.evaluation.names import metric_names
from ocuflow.evaluation.predictions import Predictions
from ocuflow.pipeline.jobs import run_settings
from ocuflow.pipeline.out_of_fold import read_out_of_fold
from ocuflow.pipeline.warm_start import TRAINING
from ocuflow.pipeline.workspace import Workspace
from ocuflow.reporting.tables import print_table
from ocuflow.studies.significance import format_gain, holm, paired_difference


def compare_folds(workspace: Workspace, runs: Sequence[str], metric: str | None) -> None:
    """Print each run's out-of-fold score with its interval, and its gain over the first run on the same images."""
    data = _task_data(workspace, runs)
    spec = data.info.spec
    metric = metric or data.info.metric
    name, _, finding = metric.partition("/")
    if name not in metric_names(spec):
        raise OcuflowError(f"unknown metric {name!r}; {suggest(name, metric_names(spec))}")

    tables = _on_shared_images([_read(workspace, run, data) for run in runs])
    scores = [estimates(table, [name]) for table in tables]
    if metric not in scores[0]:
        raise OcuflowError(f"{name} is not given for {finding!r}; {suggest(metric, scores[0])}")
    differences = [paired_difference([table], [tables[0]], metric) for table in tables[1:]]
    p_values = holm([p_value for _, p_value in differences])

    rows = [[runs[0], scores[0][metric].interval, "", ""]]
    for run, score, (gain, _), p_value in zip(runs[1:], scores[1:], differences, p_values, strict=True):
        rows.append([run, score[metric].interval, format_gain(gain), f"{p_value:.2g}"])
    print_table(("Run", metric, "gain", "p (Holm)"), rows)
    patients = len(set(tables[0].patients))
    out.print(f"Out of fold, on {len(tables[0]):,} training images of {patients:,} patients, with 95% intervals.")
    out.print("They allow for the choice of patients, and not for luck in training.")


def _task_data(workspace: Workspace, runs: Sequence[str]) -> TaskData:
    config = workspace.config
    for run in runs:
        if run not in config.runs:
            raise OcuflowError(f"no run {run!r} in params.yaml; {suggest(run, config.runs)}")
        if not config.recipe_of(run).folds:
            raise OcuflowError(f"{run} is not cross-validated; give it `folds: 5`, and run `dvc repro train@{run}`")
    tasks = sorted({config.runs[run].task for run in runs})
    if len(tasks) > 1:
        raise OcuflowError(f"expected runs of one task, found {', '.join(tasks)}")
    if not workspace.task(tasks[0]).exists():
        raise OcuflowError(f"{tasks[0]} has not been labelled here; run `dvc repro train@{runs[0]}` or `dvc pull`")
    return TaskData.read(workspace.task(tasks[0]))


def _read(workspace: Workspace, run: str, data: TaskData) -> Predictions:
    path = workspace.weights(run) / TRAINING
    training = read_json(path) if path.exists() else {}
    if "out_of_fold" not in training or not _is_current(training, workspace, run, data):
        raise OcuflowError(f"{run} has no folds for today's data and settings; run `dvc repro train@{run}`")
    if not training["out_of_fold"]["images"]:
        raise OcuflowError(f"{run} has no out-of-fold predictions, since its starting weights had seen every patient")
    return read_out_of_fold(path.parent, training, data.info.spec)


def _is_current(training: dict[str, Any], workspace: Workspace, run: str, data: TaskData) -> bool:
    settings = run_settings(workspace.config, run)
    return training["settings"] == settings and training["lineage"]["data_hash"] == data.info.data_hash


def _on_shared_images(tables: Sequence[Predictions]) -> list[Predictions]:
    """Return the rows that every table has. A run that starts from a package lacks the patients whom that had seen."""
    shared = set.intersection(*(set(table.images.digest) for table in tables))
    if not shared:
        raise OcuflowError("these runs have no out-of-fold image in common")
    parts = [table[table.images.digest.isin(shared).to_numpy()] for table in tables]
    return [part[np.argsort(part.images.digest.to_numpy(), kind="stable")] for part in parts]
