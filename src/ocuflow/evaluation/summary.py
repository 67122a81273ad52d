"""evaluation.json: how a model did when it was packaged."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import TypeAdapter

from ocuflow.core.schema import MetricValue
from ocuflow.evaluation.intervals import Interval
from ocuflow.evaluation.predictions import Predictions
from ocuflow.evaluation.slices import Slice, slice_estimates, slices
from ocuflow.inference.card import BLEND, Card

SLICE_PATIENTS = 10
BLEND_MARGIN = 0.005  # a blend takes as long as all its networks, and a smaller gain on validation data is mostly luck


@dataclass(frozen=True)
class SliceResult:
    name: str
    patients: int
    score: Interval | None  # none if it is too small to judge
    metric: str = ""  # of the score; packages of release 0.2.1 do not say
    cases: dict[str, int] | None = None  # patients with each finding; nor do they have these


@dataclass(frozen=True)
class WithinSources:
    """The part of a confounded test split that its figures are from."""

    images: int
    patients: int


@dataclass(frozen=True)
class Localisation:
    """How often a heatmap's peak lands on an annotated lesion."""

    hits: MetricValue
    chance: MetricValue
    images: int


@dataclass(frozen=True)
class HeatmapScores:
    method: str
    faithfulness: MetricValue
    sanity: MetricValue
    shortcuts: dict[str, MetricValue]  # by finding
    localisation: dict[str, Localisation]

    @property
    def metrics(self) -> dict[str, float]:
        """Return the scores, named as other metrics are. The whole task's `shortcuts` is its worst finding's."""
        metrics = {
            "faithfulness": self.faithfulness,
            "sanity": self.sanity,
            "shortcuts": float(np.max([*self.shortcuts.values(), 0])),
        }
        if self.localisation:
            metrics["localisation"] = float(np.mean([found.hits for found in self.localisation.values()]))
        for finding, found in self.localisation.items():
            metrics[f"localisation/{finding}"] = found.hits
        for finding, share in self.shortcuts.items():
            metrics[f"shortcuts/{finding}"] = share
        return metrics


@dataclass(frozen=True)
class Evaluation:
    metric: str
    selection: MetricValue  # the validation score by which runs are picked
    validation: dict[str, MetricValue]
    test: dict[str, Interval]
    images: dict[str, int]
    patients: dict[str, int]
    cases: dict[str, int]  # test patients with each finding
    slices: list[SliceResult]
    history: list[dict[str, MetricValue]]
    heatmaps: HeatmapScores
    within_sources: WithinSources | None = None  # if the source gives a finding away

    @property
    def scored_patients(self) -> int:
        """The number of test patients behind the figures."""
        return self.within_sources.patients if self.within_sources else self.patients["test"]

    @classmethod
    def read(cls, package: Path) -> Self:
        return TypeAdapter(cls).validate_json((package / "evaluation.json").read_bytes())


def rank_on_validation(packages: list[Path]) -> list[Path]:
    """Return the packages, best first. Equals keep their order, and one without a score comes last."""

    def score(package: Path) -> float:
        handicap = BLEND_MARGIN if Card.read(package).architecture == BLEND else 0
        return np.nan_to_num(Evaluation.read(package).selection - handicap, nan=-np.inf)

    return sorted(packages, key=score, reverse=True)


def best_on_validation(packages: list[Path]) -> Path:
    return rank_on_validation(packages)[0]


def case_counts(predictions: Predictions) -> dict[str, int]:
    """Return the number of patients with each finding."""
    return {finding: predictions.patients_with(column) for column, finding in enumerate(predictions.spec.findings)}


def slice_results(predictions: Predictions, metric: str, parts: list[Slice] | None = None) -> list[SliceResult]:
    """Return a result for each slice, or each of `parts`, and each metric that it can be judged on."""
    results = []
    for part in slices(predictions.images) if parts is None else parts:
        rows = predictions[part.rows]
        patients = len(set(rows.patients))
        found = slice_estimates(rows, metric, SLICE_PATIENTS)
        if not found:
            results.append(SliceResult(part.name, patients, None, cases=case_counts(rows)))
        for name, estimate in found.items():
            results.append(SliceResult(part.name, patients, estimate.interval, name, case_counts(rows)))
    return results
