"""Classical tests of two models on the same images, adjusted for patients who have several."""

import numpy as np
from scipy import stats

from ocuflow.core.task_spec import UNKNOWN
from ocuflow.evaluation.predictions import Predictions


def mcnemar(one: Predictions, other: Predictions, column: int) -> float:
    """Return the two-sided p of McNemar's exact test for equal accuracy on a finding.

    Each patient counts once, for whichever model gets more of their images right.
    """
    gain = one.correct[:, column].astype(int) - other.correct[:, column]
    _, codes = np.unique(one.patients, return_inverse=True)
    gain_by_patient = np.bincount(codes, gain)
    discordant = int(np.count_nonzero(gain_by_patient))
    if not discordant:
        return 1.0
    wins = int((gain_by_patient > 0).sum())
    return float(stats.binomtest(wins, discordant).pvalue)


def delong(one: Predictions, other: Predictions, column: int) -> float:
    """Return the two-sided p of DeLong's test for equal AUC, with Obuchowski's variance for clustered data."""
    if min(one.patients_with(column, 1), one.patients_with(column, 0)) < 2:
        return np.nan
    known = one.y_true[:, column] != UNKNOWN
    y_true = one.y_true[known, column] == 1
    gaps = _placements(one.y_score[known, column], y_true) - _placements(other.y_score[known, column], y_true)
    difference = gaps[y_true].mean()

    patients, codes = np.unique(one.patients[known], return_inverse=True)
    residuals = []  # by patient: of the positives, then of the negatives
    variance = 0.0
    for side in y_true, ~y_true:
        residual = np.bincount(codes[side], gaps[side] - difference, len(patients)) / side.sum()
        clusters = len(set(codes[side]))
        variance += clusters / (clusters - 1) * (residual**2).sum()
        residuals.append(residual)
    variance += 2 * len(patients) / (len(patients) - 1) * (residuals[0] * residuals[1]).sum()

    if variance < 1e-18:
        return float(abs(difference) < 1e-12)
    return float(2 * stats.norm.sf(abs(difference) / np.sqrt(variance)))


def _placements(y_score: np.ndarray, y_true: np.ndarray) -> np.ndarray:
    """Return, for each image, the share of the other class that it is ranked correctly against."""
    placements = stats.rankdata(y_score)
    placements[y_true] = (placements[y_true] - stats.rankdata(y_score[y_true])) / (~y_true).sum()
    placements[~y_true] = 1 - (placements[~y_true] - stats.rankdata(y_score[~y_true])) / y_true.sum()
    return placements
