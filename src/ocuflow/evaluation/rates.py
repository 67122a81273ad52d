"""Two-class metrics under many weightings of the images at once.

A bootstrap needs each of them thousands of times, which scikit-learn would take minutes for; the tests
hold these to its values. `weights` has a row per weighting, and every result an entry per row.
"""

import numpy as np

CALIBRATION_BINS = 10


def ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """NaN where there is nothing to divide by."""
    return np.divide(top, bottom, out=np.full(np.shape(top), np.nan), where=bottom != 0)


def auc(truth: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    negatives = np.flatnonzero(~truth)
    negatives = negatives[np.argsort(scores[negatives])]
    below = np.zeros((len(weights), len(negatives) + 1))
    np.cumsum(weights[:, negatives], axis=1, out=below[:, 1:])
    lower, tied = (np.searchsorted(scores[negatives], scores[truth], side) for side in ("left", "right"))
    positives = weights[:, truth]
    return ratio((positives * (below[:, lower] + below[:, tied])).sum(axis=1), 2 * positives.sum(axis=1) * below[:, -1])


def confusion(truth: np.ndarray, calls: np.ndarray, classes: int, weights: np.ndarray) -> np.ndarray:
    """Counts by weighting, true class and called class."""
    cells = truth.astype(int) * classes + calls.astype(int)
    return np.stack([np.bincount(cells, row, classes**2) for row in weights]).reshape(-1, classes, classes)


def kappa(counts: np.ndarray, quadratic: bool = False) -> np.ndarray:
    classes = np.arange(counts.shape[1])
    cost = (classes[:, None] - classes) ** 2 if quadratic else classes[:, None] != classes
    by_chance = counts.sum(axis=2, keepdims=True) * counts.sum(axis=1, keepdims=True)
    return 1 - ratio((cost * counts).sum(axis=(1, 2)) * counts.sum(axis=(1, 2)), (cost * by_chance).sum(axis=(1, 2)))


def rates(counts: np.ndarray) -> dict[str, np.ndarray]:
    tn, fp, fn, tp = counts.reshape(-1, 4).T
    sensitivity, specificity = ratio(tp, tp + fn), ratio(tn, tn + fp)
    return {
        "accuracy": ratio(tp + tn, tp + tn + fp + fn),
        "balanced_accuracy": (sensitivity + specificity) / 2,
        "precision": np.nan_to_num(ratio(tp, tp + fp)),  # a model that never calls a finding scores 0
        "sensitivity": sensitivity,
        "specificity": specificity,
        "f1": ratio(2 * tp, 2 * tp + fp + fn),
        "jaccard": ratio(tp, tp + fp + fn),
        "kappa": kappa(counts),
    }


def calibration(truth: np.ndarray, probabilities: np.ndarray, weights: np.ndarray) -> dict[str, np.ndarray]:
    error, total = probabilities - truth, weights.sum(axis=1)
    bins = np.eye(CALIBRATION_BINS)[(probabilities * CALIBRATION_BINS).astype(int).clip(max=CALIBRATION_BINS - 1)]
    return {
        "brier": ratio(weights @ error**2, total),
        "calibration_error": ratio(np.abs(weights @ (bins * error[:, None])).sum(axis=1), total),
    }
