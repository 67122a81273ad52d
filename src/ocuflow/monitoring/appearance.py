"""Whether new photographs look different from older ones, by all the measures of their appearance together.

Patients differ more than cameras do in any one measure. So the measures are whitened, which brings out the
combinations of them that one camera keeps steady, and each photograph counts only by its direction from the mean (its
spatial sign), so that a few odd ones cannot outweigh the rest.
"""

import numpy as np
from scipy.special import chdtrc

from ocuflow.evaluation.drift import MIN_PATIENTS, cluster_test

PATIENTS_PER_COMPONENT = 4
RIDGE = 0.05  # keeps a direction in which nothing varies from being blown up


def look_different(old: np.ndarray, new: np.ndarray, alpha: float) -> bool:
    """Return whether the new rows have another mean, or include a group that is like few old ones."""
    if min(len(old), len(new)) < MIN_PATIENTS:
        return False
    order = np.random.default_rng(0).permutation(len(old) + len(new))  # so that ties favour neither side
    is_new = order >= len(old)
    whitened = _whiten(np.vstack([old, new])[order], RIDGE)
    if not whitened.size:
        return False
    signs = whitened / (np.linalg.norm(whitened, axis=1, keepdims=True) + 1e-9)
    *_, p_of_cluster = cluster_test(signs, is_new)
    return min(_shift_test(signs, is_new), p_of_cluster) < alpha / 2


def _shift_test(rows: np.ndarray, is_new: np.ndarray) -> float:
    """Return the p-value of Hotelling's test of equal means."""
    whitened = _whiten(rows)
    count, components = whitened.shape
    pairs = is_new.sum() * (~is_new).sum() / count
    difference = whitened[is_new].mean(axis=0) - whitened[~is_new].mean(axis=0)
    return float(chdtrc(components, pairs * (difference**2).sum()))


def _whiten(rows: np.ndarray, ridge: float = 0) -> np.ndarray:
    """Return as many principal components as the rows can support, each scaled to a variance of about 1."""
    centred = rows.astype(float) - rows.mean(axis=0, dtype=float)
    standard = centred / (centred.std(axis=0) + 1e-6)
    variances, directions = np.linalg.eigh(standard.T @ standard / len(rows))
    kept = np.flatnonzero(variances > 1e-6)[-(len(rows) // PATIENTS_PER_COMPONENT) :]
    return standard @ directions[:, kept] / np.sqrt(variances[kept] + ridge)
