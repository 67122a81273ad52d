"""Whether two rows of a study differ by more than seeds and the choice of patients explain."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

from ocuflow.evaluation.bootstrap import Interval, resample
from ocuflow.evaluation.predictions import Predictions


def paired_difference(
    row: Sequence[Predictions], reference: Sequence[Predictions], metric: str
) -> tuple[Interval, float]:
    """The mean gain with its 95% interval, and a two-sided p, from each seed's answers for the same images.

    A t-test whose variance has two parts: between seeds, and from a paired bootstrap over patients.
    """
    gains = np.array(
        [resample(a, [metric])[metric] - resample(b, [metric])[metric] for a, b in zip(row, reference, strict=True)]
    )
    gain, seeds = gains[:, 0].mean(), len(gains)
    by_patients = np.nanvar(gains[:, 1:].mean(axis=0))
    by_seeds = gains[:, 0].var(ddof=1) / seeds if seeds > 1 else 0
    if (variance := by_patients + by_seeds) == 0:
        return Interval(gain, gain, gain), float(gain == 0)
    freedom = variance**2 / (by_seeds**2 / (seeds - 1)) if by_seeds else np.inf  # Satterthwaite's
    reach = stats.t.ppf(0.975, freedom) * np.sqrt(variance)
    return Interval(gain, gain - reach, gain + reach), float(2 * stats.t.sf(abs(gain) / np.sqrt(variance), freedom))


def holm(p_values: Sequence[float]) -> np.ndarray:
    """Corrected so that, of all the comparisons together, a false one is as rare as a single p says."""
    p = np.asarray(p_values, float)
    order = np.argsort(p)  # NaN goes last, and stays NaN
    corrected = np.empty_like(p)
    corrected[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1)).clip(max=1)
    return corrected
