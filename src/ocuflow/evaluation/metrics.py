"""Every metric of a task."""

from collections.abc import Collection

import numpy as np

from ocuflow.core.task_spec import UNKNOWN
from ocuflow.evaluation import rates
from ocuflow.evaluation.names import LOWER_IS_BETTER, RATES, metric_names
from ocuflow.evaluation.odir import challenge_score
from ocuflow.evaluation.predictions import Predictions

Figures = dict[str, np.ndarray]


def measure(predictions: Predictions, weights: np.ndarray, only: Collection[str] | None = None) -> Figures:
    """Each metric for each row of `weights`; NaN where it cannot be computed. Means are over diseases."""
    spec = predictions.spec
    names = [name for name in metric_names(spec) if only is None or name in only]
    columns = [_one_finding(predictions, column, weights, names) for column in range(len(spec.findings))]
    whole = {name: np.mean([columns[i][name] for i in spec.diseases], axis=0) for name in columns[spec.diseases[0]]}
    if spec.exclusive and not set(names).isdisjoint(("accuracy", "balanced_accuracy", "kappa", "quadratic_kappa")):
        counts = rates.confusion(
            predictions.targets.argmax(1), predictions.calls.argmax(1), len(spec.findings), weights
        )
        whole |= {
            "accuracy": rates.ratio(counts.trace(axis1=1, axis2=2), counts.sum(axis=(1, 2))),
            "balanced_accuracy": rates.ratio(counts.diagonal(axis1=1, axis2=2), counts.sum(axis=2)).mean(axis=1),
            "kappa": rates.kappa(counts),
            "quadratic_kappa": rates.kappa(counts, quadratic=True),
        }
    if "challenge_score" in names:
        whole["challenge_score"] = challenge_score(predictions, weights)
    return {name: whole[name] for name in names} | {
        f"{name}/{finding}": figures[name]
        for name in names
        for finding, figures in zip(spec.findings, columns, strict=True)
        if name in figures
    }


def estimate(predictions: Predictions, only: Collection[str] | None = None) -> dict[str, float]:
    return {name: figure.item() for name, figure in measure(predictions, np.ones((1, len(predictions))), only).items()}


def selection_score(predictions: Predictions, metric: str) -> float:
    """For choosing on validation data, where a finding too rare to be scored must not hide the others."""
    figures = estimate(predictions, [metric])
    parts = [figures.get(f"{metric}/{predictions.spec.findings[i]}", np.nan) for i in predictions.spec.diseases]
    return figures[metric] if np.isfinite(figures[metric]) or np.isnan(parts).all() else float(np.nanmean(parts))


def _one_finding(predictions: Predictions, column: int, weights: np.ndarray, names: list[str]) -> Figures:
    truth, known = predictions.targets[:, column] == 1, predictions.targets[:, column] != UNKNOWN
    probabilities, calls = predictions.probabilities[:, column], predictions.calls[:, column]
    groups = {"": known}
    if predictions.spec.kind == "multilabel" and (healthy := predictions.spec.healthy) not in (None, column):
        groups["_vs_normal"] = truth | (known & (predictions.targets[:, healthy] == 1))
    figures: Figures = {}
    for suffix, rows in groups.items():
        these = weights if rows.all() else weights[:, rows]
        if f"auc{suffix}" in names:
            figures[f"auc{suffix}"] = rates.auc(truth[rows], probabilities[rows], these)
        if any(name + suffix in names for name in RATES):
            found = rates.rates(rates.confusion(truth[rows], calls[rows], 2, these))
            figures |= {name + suffix: figure for name, figure in found.items()}
        if any(name + suffix in names for name in LOWER_IS_BETTER):
            figures |= rates.calibration(truth[rows], probabilities[rows], these)
    return figures
