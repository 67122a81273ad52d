"""Metrics under many weightings of the images at once.

A bootstrap needs each of them thousands of times, which scikit-learn would take minutes for; the tests
hold these to its values. `weights` has a row per weighting, and every result has an entry per row.
"""

import numpy as np

CALIBRATION_BINS = 10


def ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Return the quotient, or NaN where there is nothing to divide by."""
    return np.divide(numerator, denominator, out=np.full(np.shape(numerator), np.nan), where=denominator != 0)


def auc(y_true: np.ndarray, y_score: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the chance that a positive scores higher than a negative, a tie counting half."""
    negatives = np.flatnonzero(~y_true)
    negatives = negatives[np.argsort(y_score[negatives])]
    cumulative = np.zeros((len(weights), len(negatives) + 1))
    np.cumsum(weights[:, negatives], axis=1, out=cumulative[:, 1:])

    below = np.searchsorted(y_score[negatives], y_score[y_true], "left")
    below_or_tied = np.searchsorted(y_score[negatives], y_score[y_true], "right")
    positives = weights[:, y_true]
    twice_won = (positives * (cumulative[:, below] + cumulative[:, below_or_tied])).sum(axis=1)
    pairs = positives.sum(axis=1) * cumulative[:, -1]
    return ratio(twice_won, 2 * pairs)


def confusion(
    y_true: np.ndarray, y_pred: np.ndarray, answered: np.ndarray, classes: int, weights: np.ndarray
) -> np.ndarray:
    """Return counts by weighting, true class and predicted class. A last column counts the images with no answer."""
    columns = classes + 1
    cells = y_true.astype(int) * columns + np.where(answered, y_pred, classes)
    counts = np.stack([np.bincount(cells, row, classes * columns) for row in weights])
    return counts.reshape(-1, classes, columns)


def accuracy(counts: np.ndarray) -> np.ndarray:
    """Return the share of all images that were given their true class."""
    return ratio(counts.trace(axis1=1, axis2=2), counts.sum(axis=(1, 2)))


def balanced_accuracy(counts: np.ndarray) -> np.ndarray:
    """Return the mean over classes of the share of a class's images that were given that class."""
    return ratio(counts.diagonal(axis1=1, axis2=2), counts.sum(axis=2)).mean(axis=1)


def kappa(counts: np.ndarray, quadratic: bool = False) -> np.ndarray:
    """Return Cohen's kappa: one less the observed disagreement over that which chance would give.

    An image with no answer adds the most that any answer could to the first, and the least to the second.
    """
    classes = np.arange(counts.shape[1])
    distance = classes[:, None] - classes
    cost = distance**2 if quadratic else distance != 0
    observed = (counts * np.column_stack([cost, cost.max(axis=1)])).sum(axis=(1, 2))

    cost_by_chance = counts.sum(axis=2) @ cost  # of each predicted class
    cost_by_chance = np.column_stack([cost_by_chance, cost_by_chance.min(axis=1)])
    expected = (counts.sum(axis=1) * cost_by_chance).sum(axis=1)
    return 1 - ratio(observed * counts.sum(axis=(1, 2)), expected)


def rates(counts: np.ndarray) -> dict[str, np.ndarray]:
    """Return the metrics of a two-class confusion matrix. An image with no answer is a miss or a false alarm."""
    tn = counts[:, 0, 0]
    tp = counts[:, 1, 1]
    fp = counts[:, 0, 1] + counts[:, 0, 2]
    fn = counts[:, 1, 0] + counts[:, 1, 2]
    return {
        "accuracy": accuracy(counts),
        "balanced_accuracy": balanced_accuracy(counts),
        "precision": np.nan_to_num(ratio(tp, tp + fp)),  # a model that never predicts a finding scores 0
        "sensitivity": ratio(tp, tp + fn),
        "specificity": ratio(tn, tn + fp),
        "f1": ratio(2 * tp, 2 * tp + fp + fn),
        "jaccard": ratio(tp, tp + fp + fn),
        "kappa": kappa(counts),
    }


def calibration(
    y_true: np.ndarray, y_score: np.ndarray, answered: np.ndarray, weights: np.ndarray
) -> dict[str, np.ndarray]:
    """Return the Brier score and the expected calibration error."""
    error = y_score - y_true
    total = weights.sum(axis=1)
    bin_numbers = (y_score * CALIBRATION_BINS).astype(int).clip(max=CALIBRATION_BINS - 1)
    in_bin = np.eye(CALIBRATION_BINS)[bin_numbers]
    # Errors in a bin may cancel, so images with no answer stay out of the bins and add a whole error each.
    error_by_bin = weights @ (in_bin * np.where(answered, error, 0)[:, None])
    unanswered = weights[:, ~answered].sum(axis=1)
    return {
        "brier": ratio(weights @ error**2, total),
        "calibration_error": ratio(np.abs(error_by_bin).sum(axis=1) + unanswered, total),
    }
