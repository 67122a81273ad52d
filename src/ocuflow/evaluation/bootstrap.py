"""The bootstrap over patients. A patient's images are drawn together, since they are not independent."""

from collections.abc import Collection

import numpy as np

from ocuflow.evaluation.metrics import Metrics, measure
from ocuflow.evaluation.predictions import Predictions

RESAMPLES = 2000
CHUNK = 1_000_000  # weights held at once
MIN_COMPUTABLE = 0.9  # an interval needs this share of resamples to have a value


def resample(predictions: Predictions, only: Collection[str] | None = None, resamples: int = RESAMPLES) -> Metrics:
    """Return each metric's values: first on the data as it is, then on each resample.

    The draws depend on the patients alone, so two models' values for the same rows are paired.
    """
    patients, patient_of_image = np.unique(predictions.patients, return_inverse=True)
    count = len(patients)
    rng = np.random.default_rng(0)
    step = max(1, CHUNK // len(predictions))

    parts = [measure(predictions, np.ones((1, len(predictions))), only)]
    for start in range(0, resamples, step):
        draws = rng.integers(count, size=(min(step, resamples - start), count))
        times_drawn = np.stack([np.bincount(draw, minlength=count) for draw in draws]).astype(float)
        parts.append(measure(predictions, times_drawn[:, patient_of_image], only))

    metrics = {}
    for name in parts[0]:
        metrics[name] = np.concatenate([part[name] for part in parts])
    return metrics


def percentiles(values: np.ndarray, confidence: float) -> tuple[float, float]:
    """Return the percentile interval of one entry of `resample`, or NaN if too few resamples have a value."""
    resampled = values[1:]
    computable = resampled[np.isfinite(resampled)]
    if len(computable) < MIN_COMPUTABLE * len(resampled):
        return np.nan, np.nan
    tail = (1 - confidence) / 2
    low, high = np.quantile(computable, [tail, 1 - tail])
    return float(low), float(high)
