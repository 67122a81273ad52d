"""Metrics and verdicts in plain words."""

import re
from typing import Any

METRICS = {
    "auc": "AUC",
    "auc_vs_normal": "AUC against healthy eyes",
    "balanced_accuracy_vs_normal": "Balanced accuracy against healthy eyes",
    "f1": "F1",
    "brier": "Brier score",
}
# By the start of a check's name; the first that fits.
REASONS = {
    "patients ": "there are too few test patients to judge it",
    "share of images refused": "it refuses too many images",
    "share of ": "it looks at the rim or outside the eye, so it may have learned a mark instead of the disease",
    "packaged against": "its package does not answer as it did when it was evaluated",
    "milliseconds": "it is too slow",
    "never rolled back": "someone has withdrawn it before",
    "answers the|the champion answers": "it and the champion do not both answer the task's present question",
    "gain in .*lower bound": "it is not clearly better than the champion",
    "gain in ": "it is clearly worse than the champion for some finding or group of patients",
    "": "it is not accurate enough",
}


def metric(name: str) -> str:
    return METRICS.get(name, name.replace("_", " ").capitalize())


def why(verdict: dict[str, Any]) -> str:
    """From a verdict's metrics file."""
    failed = [name for name, check in verdict["checks"].items() if check["outcome"] == "fail"]
    reasons = dict.fromkeys(next(text for start, text in REASONS.items() if re.match(start, name)) for name in failed)
    if verdict["outcome"] != "rejected":
        return verdict["summary"]
    left = f" Version {verdict['champion']} was kept." if verdict["champion"] else ""
    return f"version {verdict['version']} ({verdict['run']}) was rejected because {', and '.join(reasons)}.{left}"
