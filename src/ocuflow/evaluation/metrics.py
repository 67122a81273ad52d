"""Every metric of a task, computed from a table of predictions."""

from collections.abc import Collection

import numpy as np

from ocuflow.core.task_spec import UNKNOWN
from ocuflow.evaluation import rates
from ocuflow.evaluation.decision_rates import decision_rate
from ocuflow.evaluation.names import CALIBRATION_ERRORS, DECISION_RATES, RATES, metric_names
from ocuflow.evaluation.odir import challenge_score
from ocuflow.evaluation.predictions import Predictions

Metrics = dict[str, np.ndarray]  # by name, a value for each weighting of the images

ACROSS_CLASSES = {"accuracy", "balanced_accuracy", "kappa", "quadratic_kappa"}


def measure(predictions: Predictions, weights: np.ndarray, only: Collection[str] | None = None) -> Metrics:
    """Return each metric for each row of `weights`, or NaN where it cannot be computed.

    `name/finding` is one finding's metric. `name` alone is the mean over diseases, unless the task has its own.
    """
    spec = predictions.spec
    names = [name for name in metric_names(spec) if only is None or name in only]
    by_finding = [_finding_metrics(predictions, column, weights, names) for column in range(len(spec.findings))]

    by_disease = [by_finding[column] for column in spec.diseases]
    overall = {}
    for name in by_disease[0]:
        overall[name] = np.mean([disease[name] for disease in by_disease], axis=0)
    if spec.exclusive and ACROSS_CLASSES.intersection(names):
        overall |= _multiclass_metrics(predictions, weights)
    if "challenge_score" in names:
        overall["challenge_score"] = challenge_score(predictions, weights)
    for name in DECISION_RATES.keys() & names:
        overall[name] = decision_rate(predictions, name, weights)

    metrics = {name: overall[name] for name in names}
    for name in names:
        for finding, finding_metrics in zip(spec.findings, by_finding, strict=True):
            if name in finding_metrics:
                metrics[f"{name}/{finding}"] = finding_metrics[name]
    return metrics


def estimate(predictions: Predictions, only: Collection[str] | None = None) -> dict[str, float]:
    """Return each metric on the images as they are, without resampling."""
    metrics = measure(predictions, np.ones((1, len(predictions))), only)
    return {name: values.item() for name, values in metrics.items()}


def selection_score(predictions: Predictions, metric: str) -> float:
    """Return the score by which epochs and runs are chosen on validation data.

    If a finding is too rare to be scored, this is the mean over the other diseases.
    """
    spec = predictions.spec
    metrics = estimate(predictions, [metric])
    by_disease = [metrics.get(f"{metric}/{spec.findings[column]}", np.nan) for column in spec.diseases]
    if np.isfinite(metrics[metric]) or np.isnan(by_disease).all():
        return metrics[metric]
    return float(np.nanmean(by_disease))


def class_confusion(predictions: Predictions, weights: np.ndarray) -> np.ndarray:
    """Return `rates.confusion` for a task whose classes exclude each other."""
    y_true = predictions.y_true.argmax(axis=1)
    y_pred = predictions.y_pred.argmax(axis=1)
    answered = predictions.y_pred.sum(axis=1) > 0
    return rates.confusion(y_true, y_pred, answered, len(predictions.spec.findings), weights)


def _multiclass_metrics(predictions: Predictions, weights: np.ndarray) -> Metrics:
    counts = class_confusion(predictions, weights)
    return {
        "accuracy": rates.accuracy(counts),
        "balanced_accuracy": rates.balanced_accuracy(counts),
        "kappa": rates.kappa(counts),
        "quadratic_kappa": rates.kappa(counts, quadratic=True),
    }


def _finding_metrics(predictions: Predictions, column: int, weights: np.ndarray, names: list[str]) -> Metrics:
    """Return one finding's metrics against all other images and, if the task has them, against healthy ones."""
    spec = predictions.spec
    known = predictions.y_true[:, column] != UNKNOWN
    metrics = _binary_metrics(predictions, column, known, weights, names)

    wanted_vs_normal = [name.removesuffix("_vs_normal") for name in names if name.endswith("_vs_normal")]
    if wanted_vs_normal and spec.healthy not in (None, column):
        diseased = predictions.y_true[:, column] == 1
        healthy = known & (predictions.y_true[:, spec.healthy] == 1)
        vs_normal = _binary_metrics(predictions, column, diseased | healthy, weights, wanted_vs_normal)
        metrics |= {f"{name}_vs_normal": values for name, values in vs_normal.items()}
    return metrics


def _binary_metrics(
    predictions: Predictions, column: int, rows: np.ndarray, weights: np.ndarray, names: list[str]
) -> Metrics:
    """Return at least the named metrics of one finding, on the images that the mask `rows` selects."""
    y_true = predictions.y_true[rows, column] == 1
    y_score = predictions.y_score[rows, column]
    y_pred = predictions.y_pred[rows, column]
    answered = predictions.answered[rows, column]
    if not rows.all():  # copying the weights is a bootstrap's largest cost
        weights = weights[:, rows]

    metrics: Metrics = {}
    if "auc" in names:
        metrics["auc"] = rates.auc(y_true, y_score, weights)
    if any(name in names for name in RATES):
        metrics |= rates.rates(rates.confusion(y_true, y_pred, predictions.decided[rows, column], 2, weights))
    if any(name in names for name in CALIBRATION_ERRORS):
        metrics |= rates.calibration(y_true, y_score, answered, weights)
    return metrics
