"""evaluation.json: how a model did when it was packaged."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from pydantic import TypeAdapter

from ocuflow.core.schema import MetricValue
from ocuflow.evaluation.bootstrap import Interval
from ocuflow.evaluation.predictions import Predictions
from ocuflow.evaluation.slices import slice_figures, slices

SLICE_PATIENTS = 10


@dataclass(frozen=True)
class SliceResult:
    name: str
    patients: int
    score: Interval | None  # none if it is too small to judge


@dataclass(frozen=True)
class Located:
    """How often a heatmap's peak lands on a marked lesion."""

    hits: MetricValue
    chance: MetricValue
    images: int


@dataclass(frozen=True)
class HeatScores:
    method: str
    faithfulness: MetricValue
    sanity: MetricValue
    shortcuts: dict[str, MetricValue]  # by finding
    localisation: dict[str, Located]

    @property
    def figures(self) -> dict[str, float]:
        """Named as metrics are. The whole task's shortcuts are its worst finding's."""
        whole = {"faithfulness": self.faithfulness, "sanity": self.sanity}
        whole["shortcuts"] = float(np.max([*self.shortcuts.values(), 0]))
        if self.localisation:
            whole["localisation"] = float(np.mean([found.hits for found in self.localisation.values()]))
        each = {f"localisation/{finding}": found.hits for finding, found in self.localisation.items()}
        return whole | each | {f"shortcuts/{finding}": share for finding, share in self.shortcuts.items()}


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
    heatmaps: HeatScores | None = None  # none in a package of format 1

    @classmethod
    def read(cls, package: Path) -> Self:
        return TypeAdapter(cls).validate_json((package / "evaluation.json").read_bytes())


def best_on_validation(packages: list[Path]) -> Path:
    """The first of equals."""
    return packages[np.nan_to_num([Evaluation.read(package).selection for package in packages], nan=-np.inf).argmax()]


def case_counts(predictions: Predictions) -> dict[str, int]:
    return {finding: predictions.patients_with(column) for column, finding in enumerate(predictions.spec.findings)}


def slice_results(predictions: Predictions, images: pd.DataFrame, metric: str) -> list[SliceResult]:
    results = []
    for part in slices(images):
        figures = slice_figures(predictions[part.rows], metric, SLICE_PATIENTS)
        score = None if figures is None else Interval.of(figures)
        results.append(SliceResult(part.name, len(set(predictions.patients[part.rows])), score))
    return results
