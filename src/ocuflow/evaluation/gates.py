"""The checks between a model and the `champion` alias. A check that cannot be computed fails."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ocuflow.core.schema import MetricValue
from ocuflow.evaluation.bootstrap import RESAMPLES, Interval, resample
from ocuflow.evaluation.gate_settings import EACH, Floor, Gates
from ocuflow.evaluation.predictions import Predictions
from ocuflow.evaluation.slices import Slice, finding_metric, slice_figures


@dataclass(frozen=True)
class Check:
    name: str
    value: MetricValue
    limit: str
    outcome: Literal["pass", "fail", "too small"]

    @property
    def shown(self) -> str:
        if self.limit == "yes":
            return "yes" if self.value else "no"
        return "not computable" if np.isnan(self.value) else f"{self.value:.{3 if abs(self.value) < 100 else 6}g}"


def at_least(name: str, value: float, limit: float) -> Check:
    return Check(name, float(value), f"at least {limit:g}", "pass" if value >= limit else "fail")


def at_most(name: str, value: float, limit: float) -> Check:
    return Check(name, float(value), f"at most {limit:g}", "pass" if value <= limit else "fail")


def holds(name: str, truth: bool) -> Check:
    return Check(name, float(truth), "yes", "pass" if truth else "fail")


def enough_patients(predictions: Predictions, least: int) -> Iterator[Check]:
    for column in predictions.spec.diseases:
        finding = predictions.spec.findings[column]
        yield at_least(f"patients with {finding}", predictions.patients_with(column, 1), least)
        if predictions.spec.kind == "binary" or predictions.patients_with(column, 0) < least:
            yield at_least(f"patients without {finding}", predictions.patients_with(column, 0), least)


def floors(predictions: Predictions, wanted: Sequence[Floor], confidence: float) -> Iterator[Check]:
    figures = resample(predictions, {floor.metric for floor in wanted}) if len(predictions) else {}
    diseases = [predictions.spec.findings[column] for column in predictions.spec.diseases]
    for floor in wanted:
        for finding in diseases if floor.finding == EACH else [floor.finding]:
            key = f"{floor.metric}/{finding}" if finding else floor.metric
            found = Interval.of(figures.get(key, np.full(2, np.nan)), confidence)
            on_bound = floor.on == "bound"
            if floor.min is not None:
                yield at_least(key + ", lower bound" * on_bound, found.low if on_bound else found.value, floor.min)
            if floor.max is not None:
                yield at_most(key + ", upper bound" * on_bound, found.high if on_bound else found.value, floor.max)


def compare_to_champion(
    challenger: Predictions, champion: Predictions, parts: Sequence[Slice], gates: Gates, resamples: int = RESAMPLES
) -> Iterator[Check]:
    """Surely better on the main metric, and nowhere surely worse. Both are scored on the same rows."""
    spec = challenger.spec
    metric = gates.metric_for(spec)
    if not len(challenger):
        yield holds("patients unseen by both models", False)
        return
    new, old = (
        resample(predictions, {metric, finding_metric(metric)}, resamples) for predictions in (challenger, champion)
    )
    gain = Interval.of(new[metric] - old[metric], gates.confidence)
    yield Check(f"gain in {metric}, lower bound", gain.low, "above 0", "pass" if gain.low > 0 else "fail")

    def not_worse(name: str, gains: np.ndarray) -> Check:
        return at_least(f"gain in {name}, upper bound", Interval.of(gains, gates.confidence).high, -gates.margin)

    for column in spec.diseases if len(spec.diseases) > 1 else ():
        key = f"{finding_metric(metric)}/{spec.findings[column]}"
        yield not_worse(key, new[key] - old[key])
    for part in parts:
        ours, theirs = (
            slice_figures(s[part.rows], metric, gates.min_patients, resamples) for s in (challenger, champion)
        )
        if ours is None or theirs is None:
            yield Check(f"gain in {part.name}", np.nan, f"{gates.min_patients} patients a side", "too small")
        else:
            yield not_worse(part.name, ours - theirs)
