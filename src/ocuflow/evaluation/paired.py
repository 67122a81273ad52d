"""Classical tests of two models on the same images, adjusted for patients who have several."""

import numpy as np
from scipy import stats

from ocuflow.core.task_spec import UNKNOWN
from ocuflow.evaluation.predictions import Predictions


def mcnemar(one: Predictions, other: Predictions, column: int) -> float:
    """Two-sided p for equal accuracy on a finding: the exact test, each patient counting once for whichever
    model gets more of their images right."""
    truth, known = one.targets[:, column] == 1, one.targets[:, column] != UNKNOWN
    gain = ((one.calls[:, column] == truth).astype(int) - (other.calls[:, column] == truth)) * known
    lead = np.bincount(np.unique(one.patients, return_inverse=True)[1], gain)
    discordant = int(np.count_nonzero(lead))
    return float(stats.binomtest(int((lead > 0).sum()), discordant).pvalue) if discordant else 1.0


def delong(one: Predictions, other: Predictions, column: int) -> float:
    """Two-sided p for equal AUC on a finding: DeLong's test, with Obuchowski's variance for clustered data."""
    known = one.targets[:, column] != UNKNOWN
    one, other = one[known], other[known]
    truth = one.targets[:, column] == 1
    if min(one.patients_with(column, 1), one.patients_with(column, 0)) < 2:
        return np.nan
    gaps = _placements(one.probabilities[:, column], truth) - _placements(other.probabilities[:, column], truth)
    difference = gaps[truth].mean()
    patients, codes = np.unique(one.patients, return_inverse=True)
    sums, variance = [], 0.0
    for side in truth, ~truth:
        sums.append(np.bincount(codes[side], gaps[side] - difference, len(patients)) / side.sum())
        clusters = len(set(codes[side]))
        variance += clusters / (clusters - 1) * (sums[-1] ** 2).sum()
    variance += 2 * len(patients) / (len(patients) - 1) * (sums[0] * sums[1]).sum()
    if variance < 1e-18:
        return float(abs(difference) < 1e-12)
    return float(2 * stats.norm.sf(abs(difference) / np.sqrt(variance)))


def _placements(scores: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """For each image, the share of the other class that it is ranked correctly against."""
    placements = stats.rankdata(scores)
    placements[truth] = (placements[truth] - stats.rankdata(scores[truth])) / (~truth).sum()
    placements[~truth] = 1 - (placements[~truth] - stats.rankdata(scores[~truth])) / truth.sum()
    return placements
