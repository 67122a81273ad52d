"""What a report points out in a model's results: its weakest parts, and how it stands against its limits."""

import math
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter

from ocuflow.core.task_spec import TaskSpec
from ocuflow.evaluation.intervals import Interval
from ocuflow.evaluation.names import DECISION_RATES, LOWER_IS_BETTER
from ocuflow.evaluation.slices import finding_metric
from ocuflow.evaluation.summary import Evaluation, SliceResult
from ocuflow.evaluation.verdict import Verdict
from ocuflow.inference.calibration import Promises
from ocuflow.inference.card import Card


@dataclass(frozen=True)
class Reading:
    text: str
    style: str  # pass, inconclusive, fail or quiet


@dataclass(frozen=True)
class DecisionRate:
    title: str
    interval: Interval
    promise: float | None
    reading: Reading | None


@dataclass(frozen=True)
class OutOfFold:
    run: str
    score: Interval  # on the task's metric
    patients: int
    folds: int


def out_of_fold(training: dict[str, Any], card: Card, metric: str) -> OutOfFold | None:
    """Return the cross-validated score in a training.json, if it has one and is the training of this package."""
    score = training.get("out_of_fold", {}).get("metrics", {}).get(metric)
    if not score or any(training["lineage"][key] != card.lineage[key] for key in ("parameters", "data_hash")):
        return None
    interval = TypeAdapter(Interval).validate_python(score)
    return OutOfFold(card.run, interval, training["out_of_fold"]["patients"], len(training["folds"]))


def decision_rates(evaluation: Evaluation, promises: Promises | None) -> list[DecisionRate]:
    """Return each rate of decisions that was measured, beside its promise if it has one."""
    limits = promises.limits if promises else {}
    rates = []
    for name, title in DECISION_RATES.items():
        if name in evaluation.test:
            interval = evaluation.test[name]
            reading = read_promise(interval, limits[name]) if name in limits else None
            rates.append(DecisionRate(title, interval, limits.get(name), reading))
    return rates


def read_promise(interval: Interval, limit: float) -> Reading:
    """Return how a rate stands against the most that was promised."""
    if math.isnan(interval.value):
        return Reading("not measured", "quiet")
    if interval.high <= limit:
        return Reading("kept", "pass")
    if interval.value <= limit:
        return Reading("kept, but not proven", "pass")
    if interval.low <= limit:
        return Reading("exceeded, perhaps by chance", "inconclusive")
    return Reading("broken", "fail")


def read_shortcut(share: float, limit: float | None) -> Reading:
    """Return what a finding's share of heat on the rim says, given the gate's limit."""
    if math.isnan(share):
        return Reading("not checked: no heatmap to judge by", "inconclusive")
    if limit is None:
        return Reading("not checked: this gate is off", "inconclusive")
    if share > limit:
        return Reading(f"checked: a shortcut is likely (over {limit:.0%})", "fail")
    return Reading(f"checked: no shortcut found (at most {limit:.0%})", "pass")


def worst_finding(evaluation: Evaluation, spec: TaskSpec) -> str | None:
    """Return the finding that does worst on the task's metric, or None unless several have a score."""
    metric = finding_metric(evaluation.metric)
    scores = {}
    for column in spec.diseases:
        interval = evaluation.test.get(f"{metric}/{spec.findings[column]}")
        if interval:
            scores[spec.findings[column]] = interval.value
    return _worst(scores, metric)


def worst_slice(evaluation: Evaluation) -> SliceResult | None:
    """Return the slice that does worst on the task's metric. One that was judged on another cannot be compared."""
    metric = finding_metric(evaluation.metric)
    parts = {part.name: part for part in evaluation.slices if part.metric in (metric, "")}
    name = _worst({name: part.score.value for name, part in parts.items() if part.score}, metric)
    return parts[name] if name else None


def _worst(scores: dict[str, float], metric: str) -> str | None:
    sign = -1 if metric in LOWER_IS_BETTER else 1
    merits = {name: sign * score for name, score in scores.items() if not math.isnan(score)}
    return min(merits, key=merits.__getitem__) if len(set(merits.values())) > 1 else None


def rechecked_score(evaluation: Evaluation, verdict: Verdict | None, version: int | None) -> float | None:
    """Return the main metric of `version` in the verdict's gates, if it is not the one that it was packaged with."""
    if verdict is None or verdict.version != version:
        return None
    packaged = evaluation.test[evaluation.metric].value
    for check in verdict.checks:
        if check.name == evaluation.metric and abs(check.value - packaged) >= 0.0005:
            return check.value
    return None
