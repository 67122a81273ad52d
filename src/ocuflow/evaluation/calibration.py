"""Fitting probabilities and thresholds on validation data.

Validation data is never balanced, so the offsets restore the real class frequencies whatever sampling
or loss training used.
"""

import numpy as np

from ocuflow.core.task_spec import UNKNOWN, TaskSpec
from ocuflow.inference.calibration import Calibration

MIN_SLOPE = 0.01  # a negative slope would let validation labels turn a model around


def calibrate(spec: TaskSpec, logits: np.ndarray, targets: np.ndarray, sensitivity: float | None = None) -> Calibration:
    """Thresholds reach `sensitivity` if one is wanted. Otherwise they are the findings' frequencies: for
    calibrated probabilities that is where balanced accuracy is best, and it is steadier than a curve's best point.

    A finding without both positives and negatives has no threshold to find, and is marked as unjudged.
    """
    scores, known = spec.scores(logits), targets != UNKNOWN
    positives, negatives = (targets == 1).sum(axis=0), (targets == 0).sum(axis=0)
    # Platt's softened targets keep the slope finite when validation data is separated perfectly.
    if spec.exclusive:
        soft = (targets * positives + 1 / len(positives)) / (targets @ positives + 1)[:, None]
    else:
        soft = np.where(targets == 1, (positives + 1) / (positives + 2), 1 / (negatives + 2))
    slopes, offsets = _fit(spec, scores, soft, known)
    thresholds = (positives + 0.5) / (positives + negatives + 1)
    if sensitivity is not None:
        probabilities = spec.probabilities(scores * slopes + offsets)
        for column in spec.diseases:
            if (diseased := probabilities[targets[:, column] == 1, column]).size:
                # A hair lower, or rounding in another runtime could lose the image that sets it.
                thresholds[column] = np.quantile(diseased, 1 - sensitivity, method="lower") * (1 - 1e-4)
    one_sided = (positives == 0) | (negatives == 0)
    thresholds[one_sided] = 1  # out of reach, for those who apply the thresholds themselves
    unjudged = tuple(spec.findings[column] for column in np.flatnonzero(one_sided))
    return Calibration(tuple(slopes.tolist()), tuple(offsets.tolist()), tuple(thresholds.tolist()), unjudged=unjudged)


def _fit(spec: TaskSpec, scores: np.ndarray, soft: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Minimise cross-entropy. Exclusive classes share one slope, a temperature."""
    from scipy.optimize import minimize  # slow to import, and most stages fit nothing

    columns = scores.shape[1]
    count = 1 if spec.exclusive else columns

    def objective(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        z = scores * parameters[:count] + parameters[count:]
        normaliser = np.logaddexp.reduce(z, axis=1) if spec.exclusive else np.logaddexp(0, z) * known
        error = (spec.probabilities(z) - soft) * known
        by_slope = (error * scores).sum(axis=0).reshape(count, -1).sum(axis=1)
        return normaliser.sum() - (soft * z * known).sum(), np.concatenate([by_slope, error.sum(axis=0)])

    bounds = [(MIN_SLOPE, None)] * count + [(None, None)] * columns
    fitted = minimize(objective, np.repeat([1.0, 0.0], [count, columns]), jac=True, bounds=bounds, tol=1e-12).x
    return np.broadcast_to(fitted[:count], columns), fitted[count:]
