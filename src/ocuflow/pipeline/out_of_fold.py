"""What each fold's network says of the patients whom it never saw: a table beside the weights, and its metrics."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import TypeAdapter

from ocuflow.core.frames import write_parquet
from ocuflow.core.storage import read_json, write_json
from ocuflow.core.task_spec import TaskSpec
from ocuflow.data.targets import targets_of
from ocuflow.data.task import TaskData
from ocuflow.evaluation.intervals import NOT_COMPUTABLE, estimates
from ocuflow.evaluation.predictions import Predictions
from ocuflow.evaluation.within_sources import within_sources
from ocuflow.inference.calibration import Calibration
from ocuflow.training.folds import assign_folds
from ocuflow.training.loop import EpochMetrics, best_epoch

TABLE = "out_of_fold.parquet"
NO_FOLD = -1  # of the images that every fold's network trains on


@dataclass(frozen=True)
class Fold:
    rows: np.ndarray  # of the training split, which this fold's network did not learn from
    logits: np.ndarray  # for those rows
    calibration: Calibration  # of this fold's network, on the validation split
    history: list[EpochMetrics]


def task_folds(images: pd.DataFrame, spec: TaskSpec, count: int) -> np.ndarray:
    """Return the fold of each of a task's rows, counted from 0. Datasets that are only trained on have none."""
    is_scored = ~images.train_only.to_numpy()
    scored = images[is_scored]
    folds = np.full(len(images), NO_FOLD)
    folds[is_scored] = assign_folds(scored.group, targets_of(scored, spec), count)
    return folds


def write_out_of_fold(folds: Sequence[Fold], data: TaskData, known: Collection[str], folder: Path) -> dict[str, Any]:
    """Write the table, and return the entries for training.json.

    `known` has the digests of the images whose patients the starting weights had seen. Those are in no table.
    """
    spec = data.info.spec
    train = data.split("train")
    parts = []
    for number, fold in enumerate(folds, start=1):
        logits = fold.logits[:, : spec.outputs]
        probabilities = fold.calibration.probabilities(spec, logits)
        parts.append(train.iloc[fold.rows].assign(fold=number, logits=list(logits), probabilities=list(probabilities)))
    table = pd.concat(parts).sort_index()
    table = table[~table.digest.isin(known)]
    write_parquet(table, folder / TABLE)

    metrics = {}
    if len(table):
        predictions = within_sources(_predictions(table, spec, [fold.calibration for fold in folds]), data.confounds)
        metrics = {name: found.interval for name, found in estimates(predictions, {data.info.metric, "auc"}).items()}
        metrics.setdefault(data.info.metric, NOT_COMPUTABLE)
        table = predictions.images if len(predictions) else table
    return {
        "folds": [
            {"history": fold.history, "best_epoch": best_epoch(fold.history)["epoch"], "calibration": fold.calibration}
            for fold in folds
        ],
        "out_of_fold": {"images": len(table), "patients": table.group.nunique(), "metrics": metrics},
    }


def read_out_of_fold(folder: Path, training: dict[str, Any], spec: TaskSpec) -> Predictions:
    """Return the out-of-fold predictions in a run's folder, whose training.json is `training`."""
    calibrations = TypeAdapter(list[Calibration]).validate_python([fold["calibration"] for fold in training["folds"]])
    return _predictions(pd.read_parquet(folder / TABLE), spec, calibrations)


def add_out_of_fold_metrics(training: dict[str, Any], path: Path) -> None:
    """Add the whole task's out-of-fold metrics, if the run has any, to its metrics.json."""
    if "out_of_fold" not in training:
        return
    rounded = {}
    for name, interval in training["out_of_fold"]["metrics"].items():
        if "/" not in name:
            for suffix, key in ("", "value"), ("_low", "low"), ("_high", "high"):
                rounded[name + suffix] = None if interval[key] is None else round(interval[key], 4)
    write_json(path, read_json(path) | {"out_of_fold": rounded})


def _predictions(table: pd.DataFrame, spec: TaskSpec, calibrations: Sequence[Calibration]) -> Predictions:
    """Return a table's rows in their order, each under the calibration of its fold's network."""
    parts = []
    for number, rows in table.groupby("fold"):
        logits = np.stack(rows.logits.tolist())
        parts.append(Predictions.from_logits(spec, calibrations[number - 1], rows, targets_of(rows, spec), logits))
    by_fold = np.argsort(table.fold.to_numpy(), kind="stable")
    return Predictions.concatenate(parts)[np.argsort(by_fold)]
