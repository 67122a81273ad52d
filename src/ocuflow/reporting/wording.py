"""Metrics and verdicts in plain words."""

import math
from collections.abc import Collection

from ocuflow.evaluation.checks import Check, CheckKind
from ocuflow.evaluation.names import DECISION_RATES
from ocuflow.evaluation.verdict import Verdict

METRIC_TITLES = {
    "auc": "AUC",
    "auc_vs_normal": "AUC against healthy eyes",
    "balanced_accuracy_vs_normal": "Balanced accuracy against healthy eyes",
    "f1": "F1",
    "brier": "Brier score",
    **DECISION_RATES,
}
REASONS: dict[CheckKind | None, str] = {
    "task": "it and the champion do not both have the task's present findings",
    "confound": "no source has test patients both with and without a finding",
    "patients": "there are too few test patients to judge it",
    "floor": "it is not accurate enough",
    "camera": "the camera or site alone could match it",
    "external floor": "it is not accurate enough on an external dataset",
    "package": "its package does not answer as its weights did when they were evaluated",
    "shortcuts": "it looks at the rim or outside the eye, so it may have learned a mark instead of the disease",
    "refusals": "it refuses too many images",
    "promise": "it refers too many healthy eyes or clears too many diseased ones",
    "review": "it leaves too many images for review",
    "retakes": "it sends too many images for a retake",
    "latency": "it is too slow",
    "gain": "it is not clearly better than the champion",
    "regression": "it is clearly worse than the champion for some finding or group of patients",
    "operating point": "its thresholds fall clearly short of the wanted sensitivity",
    "rollback": "someone has rolled it back before",
}


def metric_title(name: str, beside: Collection[str] = ()) -> str:
    """Return a metric's title, which tells it apart from those that it is shown `beside`."""
    if f"{name}_vs_normal" in beside:
        return f"{metric_title(name)} against all other eyes"
    return METRIC_TITLES.get(name, name.replace("_", " ").capitalize())


def explain_verdict(verdict: Verdict) -> str:
    """Return a verdict's summary, with the reasons for a rejection in words that need no knowledge of the checks."""
    if verdict.outcome != "rejected" or any(check.kind not in REASONS for check in verdict.failures):
        return verdict.summary
    reasons = ", and ".join(dict.fromkeys(map(_reason, verdict.failures)))
    kept = f" Version {verdict.champion} was kept." if verdict.champion else ""
    return f"{verdict.name} was rejected because {reasons}.{kept} {verdict.on_confounds}".strip()


def _reason(failure: Check) -> str:
    """A check that has no value fails, but says nothing against the model."""
    return "some checks cannot be computed" if math.isnan(failure.value) else REASONS[failure.kind]
