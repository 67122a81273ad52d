"""Confidence intervals that hold with few patients and near-perfect results.

The bootstrap alone does not: it cannot draw a mistake that the test set lacks, so ten of ten has no width.

- A proportion gets the exact interval of Clopper and Pearson, with patients as the unit.
- A mean or a difference is built from its parts' intervals, by the method of variance estimates recovery (MOVER).
- Any other metric gets the bootstrap's percentiles, widened to allow for patients unlike any in the test set.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv

from ocuflow.core.schema import MetricValue
from ocuflow.core.task_spec import UNKNOWN
from ocuflow.evaluation.bootstrap import RESAMPLES, percentiles, resample
from ocuflow.evaluation.decision_rates import decision_counts
from ocuflow.evaluation.health import effective_count
from ocuflow.evaluation.metrics import ACROSS_CLASSES
from ocuflow.evaluation.names import DECISION_RATES
from ocuflow.evaluation.predictions import Predictions

PROPORTIONS = ("accuracy", "precision", "sensitivity", "specificity", "jaccard")


@dataclass(frozen=True)
class Interval:
    value: MetricValue
    low: MetricValue
    high: MetricValue

    def __str__(self) -> str:
        return f"{self.value:.3f} ({self.low:.3f} to {self.high:.3f})".replace("nan", "n/a")


NOT_COMPUTABLE = Interval(np.nan, np.nan, np.nan)


@dataclass(frozen=True)
class Estimate:
    """A metric's interval, with what is needed to average it or to compare it with another model's."""

    interval: Interval
    values: np.ndarray  # as `resample` gives them
    unseen_share: float  # of the metric, which may rest on patients unlike any that were tested
    bootstrapped: bool = False  # and not built on exact intervals


def intervals(predictions: Predictions, confidence: float = 0.95) -> dict[str, Interval]:
    """Return every metric of the task with its interval."""
    return {name: found.interval for name, found in estimates(predictions, None, confidence).items()}


def estimates(
    predictions: Predictions, only: Collection[str] | None = None, confidence: float = 0.95, resamples: int = RESAMPLES
) -> dict[str, Estimate]:
    """Return the metrics by the names that `measure` gives them. An empty table has none."""
    if not len(predictions):
        return {}
    spec = predictions.spec
    resampled = resample(predictions, only, resamples)
    patients = np.unique(predictions.patients, return_inverse=True)[1]

    found = {}
    for name, values in resampled.items():
        metric, _, finding = name.partition("/")
        if finding:
            column = spec.findings.index(finding)
            found[name] = _of_finding(predictions, patients, metric, column, values, confidence)
    for metric, values in resampled.items():
        if metric in found:
            continue
        if metric in DECISION_RATES:
            found[metric] = _of_decisions(predictions, patients, metric, values, confidence)
        elif metric == "challenge_score" or (spec.exclusive and metric in ACROSS_CLASSES):
            found[metric] = _across_classes(predictions, patients, metric, values, confidence)
        else:
            found[metric] = mean([found[f"{metric}/{spec.findings[column]}"] for column in spec.diseases], confidence)
    return {name: found[name] for name in resampled}


def mean(parts: Sequence[Estimate], confidence: float) -> Estimate:
    """Return the mean of several estimates from the same table."""
    if len(parts) == 1:
        return parts[0]
    values = np.mean([part.values for part in parts], axis=0)
    unseen_share = max(part.unseen_share for part in parts) / len(parts)
    interval = _mean_interval([part.interval for part in parts], values, confidence)
    return Estimate(interval, values, unseen_share, parts[0].bootstrapped)


def gain(new: Estimate, old: Estimate, confidence: float) -> Interval:
    """Return `new` less `old`, which are two models' estimates on the same rows."""
    # The models may disagree on all patients of a kind that was not tested, however well they agree here.
    highest_correlation = 1 - 2 * max(new.unseen_share, old.unseen_share)
    correlation = min(_correlation(new.values, old.values), highest_correlation)

    def combined(one: float, other: float) -> float:
        return np.sqrt(one**2 + other**2 - 2 * correlation * one * other)

    ours = new.interval
    theirs = old.interval
    value = ours.value - theirs.value
    low = value - combined(ours.value - ours.low, theirs.high - theirs.value)
    high = value + combined(ours.high - ours.value, theirs.value - theirs.low)
    gains = new.values - old.values
    interval = _widened(Interval(value, low, high), gains, confidence)
    if not new.bootstrapped:
        return interval

    # The allowance for unseen patients must not hide a difference that the seen ones show clearly.
    # Otherwise not even a perfect challenger could beat a good champion.
    resampled_low, resampled_high = percentiles(gains, confidence)
    if resampled_low > 0:
        return Interval(value, min(resampled_low, value), interval.high)
    if resampled_high < 0:
        return Interval(value, interval.low, max(resampled_high, value))
    return interval


def exact_interval(proportion: float, patients: float, confidence: float) -> Interval:
    """Return the Clopper-Pearson interval of a proportion among so many patients."""
    if np.isnan(proportion):
        return NOT_COMPUTABLE
    tail = (1 - confidence) / 2
    hits = proportion * patients
    misses = patients - hits
    low = betaincinv(hits, misses + 1, tail) if hits > 0 else 0
    high = betaincinv(hits + 1, misses, 1 - tail) if misses > 0 else 1
    return Interval(float(proportion), float(low), float(high))


def _of_finding(
    predictions: Predictions, patients: np.ndarray, metric: str, column: int, values: np.ndarray, confidence: float
) -> Estimate:
    positive = predictions.y_true[:, column] == 1
    negative = predictions.y_true[:, column] == 0
    if metric.endswith("_vs_normal"):
        negative &= predictions.y_true[:, predictions.spec.healthy] == 1
        metric = metric.removesuffix("_vs_normal")
    correct = predictions.correct[:, column]
    false_alarm = negative & ~correct

    if metric == "balanced_accuracy":
        return _mean_recall([positive, negative], correct, patients, values, confidence)
    if metric in ("auc", "kappa"):
        count = min(effective_count(patients[positive]), effective_count(patients[negative]))
        # A patient on whom a model is blind is still ranked correctly half of the time.
        at_stake = 0.5 if metric == "auc" else 1
        return _bootstrapped(values, at_stake * _unseen_share(count, confidence), confidence)

    denominators = {
        "sensitivity": positive,
        "specificity": negative,
        "precision": (positive & correct) | false_alarm,
        "jaccard": positive | false_alarm,
        "f1": positive | false_alarm,
    }
    count = effective_count(patients[denominators.get(metric, positive | negative)])
    unseen_share = _unseen_share(count, confidence)
    if metric in PROPORTIONS:
        return Estimate(exact_interval(values[0], count, confidence), values, unseen_share)
    if metric == "f1":  # it rises with the Jaccard index, which is a proportion
        jaccard = exact_interval(values[0] / (2 - values[0]), count, confidence)
        low = 2 * jaccard.low / (1 + jaccard.low)
        high = 2 * jaccard.high / (1 + jaccard.high)
        return Estimate(Interval(float(values[0]), low, high), values, unseen_share)
    return _bootstrapped(values, unseen_share, confidence)


def _of_decisions(
    predictions: Predictions, patients: np.ndarray, metric: str, values: np.ndarray, confidence: float
) -> Estimate:
    _, among = decision_counts(predictions, metric)
    count = effective_count(patients[among])
    return Estimate(exact_interval(values[0], count, confidence), values, _unseen_share(count, confidence))


def _across_classes(
    predictions: Predictions, patients: np.ndarray, metric: str, values: np.ndarray, confidence: float
) -> Estimate:
    """Return the estimate of a whole-task metric that is no mean over findings."""
    in_class = predictions.y_true == 1
    if metric == "balanced_accuracy":
        correct = (in_class & predictions.y_pred).any(axis=1)
        return _mean_recall(list(in_class.T), correct, patients, values, confidence)

    counted = (predictions.y_true != UNKNOWN).any(axis=1)
    if metric in ("kappa", "quadratic_kappa"):  # agreement beyond chance is earned outside the commonest class
        counted = ~in_class[:, in_class.sum(axis=0).argmax()]
    count = effective_count(patients[counted])
    unseen_share = _unseen_share(count, confidence)
    if metric == "accuracy":
        return Estimate(exact_interval(values[0], count, confidence), values, unseen_share)
    return _bootstrapped(values, unseen_share, confidence)


def _mean_recall(
    classes: list[np.ndarray], correct: np.ndarray, patients: np.ndarray, values: np.ndarray, confidence: float
) -> Estimate:
    """Return the estimate of a balanced accuracy. `classes` has a mask of the images for each class."""
    counts = [effective_count(patients[rows]) for rows in classes]
    recalls = []
    for rows, count in zip(classes, counts, strict=True):
        recall = correct[rows].mean() if count else np.nan
        recalls.append(exact_interval(recall, count, confidence))
    unseen_share = _unseen_share(min(counts), confidence) / len(classes)
    return Estimate(_mean_interval(recalls, values, confidence), values, unseen_share)


def _bootstrapped(values: np.ndarray, unseen_share: float, confidence: float) -> Estimate:
    """Return the percentile interval, reaching at least to where the unseen share scores 0 and to where it scores 1."""
    value = float(values[0])
    low, high = percentiles(values, confidence)
    low = np.min([low, value, value * (1 - unseen_share)])
    high = np.max([high, value + (1 - value) * unseen_share])
    return Estimate(Interval(value, float(low), float(high)), values, unseen_share, bootstrapped=True)


def _mean_interval(parts: Sequence[Interval], values: np.ndarray, confidence: float) -> Interval:
    """Return the interval of a mean of independent parts, or the bootstrap's where they move together."""
    value = float(values[0])
    below = np.linalg.norm([part.value - part.low for part in parts]) / len(parts)
    above = np.linalg.norm([part.high - part.value for part in parts]) / len(parts)
    return _widened(Interval(value, float(value - below), float(value + above)), values, confidence)


def _widened(interval: Interval, values: np.ndarray, confidence: float) -> Interval:
    """Return the interval, stretched to hold the bootstrap's percentiles if there are any."""
    low, high = percentiles(values, confidence)
    if np.isnan(low):
        return interval
    return Interval(interval.value, float(np.minimum(interval.low, low)), float(np.maximum(interval.high, high)))


def _unseen_share(patients: float, confidence: float) -> float:
    """Return the largest share of all patients of whom a sample of this size may well hold none."""
    return exact_interval(0, patients, confidence).high


def _correlation(one: np.ndarray, other: np.ndarray) -> float:
    """Return the correlation over the resamples in which both have a value, or 0 if either never varies."""
    both = np.isfinite(one) & np.isfinite(other)
    if not both.any() or np.ptp(one[both]) == 0 or np.ptp(other[both]) == 0:
        return 0
    return float(np.corrcoef(one[both], other[both])[0, 1])
