"""The bootstrap over patients. A patient's images are drawn together, since they are not independent."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

import numpy as np

from ocuflow.core.schema import MetricValue
from ocuflow.evaluation.metrics import Metrics, measure
from ocuflow.evaluation.predictions import Predictions

RESAMPLES = 2000
CHUNK = 1_000_000  # weights held at once
COMPUTABLE = 0.9  # an interval needs this share of resamples to have a figure


@dataclass(frozen=True)
class Interval:
    value: MetricValue
    low: MetricValue
    high: MetricValue

    @classmethod
    def of(cls, figures: np.ndarray, confidence: float = 0.95) -> Self:
        """From one entry of `resample`."""
        draws = figures[1:][np.isfinite(figures[1:])]
        if len(draws) < COMPUTABLE * (len(figures) - 1):
            return cls(float(figures[0]), np.nan, np.nan)
        low, high = np.quantile(draws, [(1 - confidence) / 2, (1 + confidence) / 2])
        # Resampling inflates some metrics, such as calibration error; an interval still holds its estimate.
        return cls(float(figures[0]), float(min(low, figures[0])), float(max(high, figures[0])))

    def __str__(self) -> str:
        return f"{self.value:.3f} ({self.low:.3f} to {self.high:.3f})".replace("nan", "n/a")


def resample(predictions: Predictions, only: Collection[str] | None = None, resamples: int = RESAMPLES) -> Metrics:
    """Each metric on the data as it is, then on each resample.

    The draws depend on the patients alone, so two models' figures for the same rows are paired.
    """
    patients, codes = np.unique(predictions.patients, return_inverse=True)
    rng, count = np.random.default_rng(0), len(patients)
    parts = [measure(predictions, np.ones((1, len(predictions))), only)]
    step = max(1, CHUNK // len(predictions))
    for start in range(0, resamples, step):
        draws = rng.integers(count, size=(min(step, resamples - start), count))
        times = np.stack([np.bincount(draw, minlength=count) for draw in draws]).astype(float)
        parts.append(measure(predictions, times[:, codes], only))
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def intervals(predictions: Predictions, confidence: float = 0.95) -> dict[str, Interval]:
    return {name: Interval.of(figures, confidence) for name, figures in resample(predictions).items()}
