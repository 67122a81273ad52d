"""Whether two rows of a study differ by more than seeds and the choice of patients explain."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

from ocuflow.evaluation.bootstrap import resample
from ocuflow.evaluation.intervals import Interval
from ocuflow.evaluation.predictions import Predictions


def paired_difference(
    row: Sequence[Predictions], reference: Sequence[Predictions], metric: str
) -> tuple[Interval, float]:
    """Return the mean gain with its 95% interval, and a two-sided p, from each seed's predictions of the same images.

    This is a t-test whose variance has two parts: between seeds, and from a paired bootstrap over patients.
    """
    by_seed = []
    for ours, theirs in zip(row, reference, strict=True):
        by_seed.append(resample(ours, [metric])[metric] - resample(theirs, [metric])[metric])
    observed = np.array(by_seed)[:, 0]
    resampled = np.array(by_seed)[:, 1:]

    gain = observed.mean()
    seeds = len(observed)
    seed_variance = observed.var(ddof=1) / seeds if seeds > 1 else 0
    variance = np.nanvar(resampled.mean(axis=0)) + seed_variance
    if variance == 0:
        return Interval(gain, gain, gain), float(gain == 0)

    degrees_of_freedom = variance**2 / (seed_variance**2 / (seeds - 1)) if seed_variance else np.inf  # Satterthwaite's
    margin = stats.t.ppf(0.975, degrees_of_freedom) * np.sqrt(variance)
    p_value = 2 * stats.t.sf(abs(gain) / np.sqrt(variance), degrees_of_freedom)
    return Interval(gain, gain - margin, gain + margin), float(p_value)


def holm(p_values: Sequence[float]) -> np.ndarray:
    """Return p-values with Holm's correction for the number of comparisons."""
    p = np.asarray(p_values, float)
    order = np.argsort(p)  # NaN goes last, and stays NaN
    corrected = np.empty_like(p)
    corrected[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1)).clip(max=1)
    return corrected
