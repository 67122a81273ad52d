"""Every metric of a task."""

from collections.abc import Collection

import numpy as np

from ocuflow.evaluation import rates
from ocuflow.evaluation.names import LOWER_IS_BETTER, RATES, metric_names
from ocuflow.evaluation.odir import challenge_score
from ocuflow.evaluation.scored import Scored
from ocuflow.runtime.question import UNKNOWN

Figures = dict[str, np.ndarray]


def measure(scored: Scored, weights: np.ndarray, only: Collection[str] | None = None) -> Figures:
    """Each metric for each row of `weights`; NaN where it cannot be computed. Means are over diseases."""
    question = scored.question
    names = [name for name in metric_names(question) if only is None or name in only]
    columns = [_one_finding(scored, column, weights, names) for column in range(len(question.findings))]
    whole = {
        name: np.mean([columns[i][name] for i in question.diseases], axis=0) for name in columns[question.diseases[0]]
    }
    if question.exclusive and not set(names).isdisjoint(("accuracy", "balanced_accuracy", "kappa", "quadratic_kappa")):
        counts = rates.confusion(scored.targets.argmax(1), scored.calls.argmax(1), len(question.findings), weights)
        whole |= {
            "accuracy": rates.ratio(counts.trace(axis1=1, axis2=2), counts.sum(axis=(1, 2))),
            "balanced_accuracy": rates.ratio(counts.diagonal(axis1=1, axis2=2), counts.sum(axis=2)).mean(axis=1),
            "kappa": rates.kappa(counts),
            "quadratic_kappa": rates.kappa(counts, quadratic=True),
        }
    if "challenge_score" in names:
        whole["challenge_score"] = challenge_score(scored, weights)
    return {name: whole[name] for name in names} | {
        f"{name}/{finding}": figures[name]
        for name in names
        for finding, figures in zip(question.findings, columns, strict=True)
        if name in figures
    }


def estimate(scored: Scored, only: Collection[str] | None = None) -> dict[str, float]:
    return {name: figure.item() for name, figure in measure(scored, np.ones((1, len(scored))), only).items()}


def selection_score(scored: Scored, metric: str) -> float:
    """For choosing on validation data, where a finding too rare to be scored must not hide the others."""
    figures = estimate(scored, [metric])
    parts = [figures.get(f"{metric}/{scored.question.findings[i]}", np.nan) for i in scored.question.diseases]
    return figures[metric] if np.isfinite(figures[metric]) or np.isnan(parts).all() else float(np.nanmean(parts))


def _one_finding(scored: Scored, column: int, weights: np.ndarray, names: list[str]) -> Figures:
    truth, known = scored.targets[:, column] == 1, scored.targets[:, column] != UNKNOWN
    probabilities, calls = scored.probabilities[:, column], scored.calls[:, column]
    groups = {"": known}
    if scored.question.kind == "multilabel" and (healthy := scored.question.healthy) not in (None, column):
        groups["_vs_normal"] = truth | (known & (scored.targets[:, healthy] == 1))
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
