"""The diagnostic accuracy of a yes-or-no test, as a validation study reports it. The tables come from `conditions`."""

from dataclasses import dataclass

import numpy as np

from ocuflow.core.task_spec import UNKNOWN
from ocuflow.evaluation.health import effective_count
from ocuflow.evaluation.intervals import NOT_COMPUTABLE, Interval, estimates, exact_interval
from ocuflow.evaluation.predictions import Predictions

CONFIDENCE = 0.95
RESAMPLED = ("auc", "brier", "calibration_error")


@dataclass(frozen=True)
class Accuracy:
    """The fields are keys of metrics.json. A missing answer is a false negative or a false positive."""

    positives: int
    negatives: int
    true_positives: int
    false_negatives: int
    false_positives: int
    true_negatives: int
    sensitivity: Interval
    specificity: Interval
    ppv: Interval
    npv: Interval
    ppv_at_prevalence: Interval | None
    npv_at_prevalence: Interval | None
    auc: Interval
    brier: Interval
    calibration_error: Interval


def accuracy_of(condition: Predictions, prevalence: float | None = None) -> Accuracy:
    """Return a test's accuracy on the rows whose truth is known, with intervals whose unit is the patient."""
    condition = condition[condition.y_true[:, 0] != UNKNOWN]
    present = condition.y_true[:, 0] == 1
    correct = condition.correct[:, 0]
    tests_positive = present == correct
    has_both = present.any() and not present.all()  # with one class, the predictive values would only say which

    sensitivity = share(correct, present, condition.patients)
    specificity = share(correct, ~present, condition.patients)
    resampled = {name: found.interval for name, found in estimates(condition, RESAMPLED, CONFIDENCE).items()}
    return Accuracy(
        positives=int(present.sum()),
        negatives=int((~present).sum()),
        true_positives=int((present & correct).sum()),
        false_negatives=int((present & ~correct).sum()),
        false_positives=int((~present & ~correct).sum()),
        true_negatives=int((~present & correct).sum()),
        sensitivity=sensitivity,
        specificity=specificity,
        ppv=share(correct, tests_positive & has_both, condition.patients),
        npv=share(correct, ~tests_positive & has_both, condition.patients),
        ppv_at_prevalence=predictive_value(sensitivity, specificity, prevalence) if prevalence else None,
        npv_at_prevalence=predictive_value(specificity, sensitivity, 1 - prevalence) if prevalence else None,
        **{name: resampled.get(name, NOT_COMPUTABLE) for name in RESAMPLED},
    )


def share(counted: np.ndarray, among: np.ndarray, patients: np.ndarray) -> Interval:
    """Return the share of the rows `among` that are `counted`, with its exact interval."""
    if not among.any():
        return NOT_COMPUTABLE
    return exact_interval(counted[among].mean(), effective_count(patients[among]), CONFIDENCE)


def predictive_value(sensitivity: Interval, specificity: Interval, prevalence: float) -> Interval:
    """Return the positive predictive value at a prevalence. With the two sides swapped, that is the negative one.

    It rises with the likelihood ratio, whose interval is built from those of its two parts.
    """
    false_alarms = Interval(1 - specificity.value, 1 - specificity.high, 1 - specificity.low)
    true_share = prevalence * sensitivity.value
    positive_share = true_share + (1 - prevalence) * false_alarms.value
    if not positive_share > 0:
        return NOT_COMPUTABLE
    odds = prevalence / (1 - prevalence)
    lowest_odds = odds * _lowest_ratio(sensitivity, false_alarms)
    lowest_odds_against = _lowest_ratio(false_alarms, sensitivity) / odds
    return Interval(true_share / positive_share, lowest_odds / (1 + lowest_odds), 1 / (1 + lowest_odds_against))


def net_benefit(sensitivity: np.ndarray, specificity: np.ndarray, prevalence: float, at: np.ndarray) -> np.ndarray:
    """Return the true positives less the false ones, by case, with each false one weighed by a threshold's odds."""
    return prevalence * sensitivity - (1 - prevalence) * (1 - specificity) * at / (1 - at)


def rates_at(condition: Predictions, thresholds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sensitivity and specificity of calling positive from each threshold. Both classes must be there."""
    scores = condition.y_score[:, 0]
    positives = np.sort(scores[condition.y_true[:, 0] == 1])
    negatives = np.sort(scores[condition.y_true[:, 0] == 0])
    sensitivity = 1 - np.searchsorted(positives, thresholds) / len(positives)
    return sensitivity, np.searchsorted(negatives, thresholds) / len(negatives)


def _lowest_ratio(top: Interval, bottom: Interval) -> float:
    """Return the lower limit of a ratio of independent shares, by the method of variance estimates recovery."""
    if top.low == 0:
        return 0
    product = top.value * bottom.value
    top_term = top.low * (2 * top.value - top.low)
    bottom_term = bottom.high * (2 * bottom.value - bottom.high)
    return float(top_term / (product + np.sqrt(max(product**2 - top_term * bottom_term, 0))))
