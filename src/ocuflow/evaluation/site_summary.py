"""calibration.json: how a model did on a site's patients before it was calibrated, and after."""

from dataclasses import dataclass

import numpy as np

from ocuflow.evaluation.health import effective_count
from ocuflow.evaluation.intervals import Interval, estimates, exact_interval
from ocuflow.evaluation.names import DECISION_RATES
from ocuflow.evaluation.predictions import Predictions
from ocuflow.inference.calibration import Promises
from ocuflow.inference.decisions import DECISIONS

CONFIDENCE = 0.95
BY_FINDING = ("sensitivity", "specificity", "auc", "brier")
BY_HEALTH = tuple(name for name in DECISION_RATES if name not in DECISIONS)
SHARE = "share"  # of all images, as in `share/refer`


@dataclass(frozen=True)
class SiteSummary:
    model: str  # that was calibrated
    images: int
    patients: int
    cases: dict[str, int]  # patients with each finding that was fitted
    promises: Promises
    before: dict[str, Interval]
    after: dict[str, Interval]  # cross-validated by patient
    assumptions: tuple[str, ...]  # on how the labels and patients were read
    advice: tuple[str, ...]


def site_metrics(predictions: Predictions, findings: tuple[str, ...]) -> dict[str, Interval]:
    """Return the metrics of the diseases among `findings`, the rates of decisions, and each decision's share."""
    spec = predictions.spec
    diseases = [spec.findings[column] for column in spec.abnormal if spec.findings[column] in findings]
    names = [f"{metric}/{finding}" for finding in diseases for metric in BY_FINDING]
    found = estimates(predictions, (*BY_FINDING, *BY_HEALTH), CONFIDENCE)
    metrics = {name: found[name].interval for name in (*names, *BY_HEALTH) if name in found}

    patients = effective_count(predictions.patients)
    for decision in DECISIONS:
        share = float(np.mean(predictions.decision == decision))
        metrics[f"{SHARE}/{decision}"] = exact_interval(share, patients, CONFIDENCE)
    return metrics
