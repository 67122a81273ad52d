"""Whether two rows of a study differ by more than seeds and the choice of patients explain."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

from ocuflow.evaluation.bootstrap import resample
from ocuflow.evaluation.intervals import Interval, estimates, gain
from ocuflow.evaluation.predictions import Predictions

ROUNDING = 1e-18  # a variance below this is none


def paired_difference(
    row: Sequence[Predictions], reference: Sequence[Predictions], metric: str
) -> tuple[Interval, float]:
    """Return the mean gain with its 95% interval, and a two-sided p, from each seed's predictions of the same images.

    This is a t-test whose variance has two parts: between seeds, and from a paired bootstrap over patients.
    """
    name = metric.partition("/")[0]
    by_seed = []
    for ours, theirs in zip(row, reference, strict=True):
        by_seed.append(resample(ours, [name])[metric] - resample(theirs, [name])[metric])
    observed = np.array(by_seed)[:, 0]
    resampled = np.array(by_seed)[:, 1:]

    mean_gain = observed.mean()
    seeds = len(observed)
    seed_variance = observed.var(ddof=1) / seeds if seeds > 1 else 0
    patient_variance = np.nanvar(resampled.mean(axis=0))
    if patient_variance < ROUNDING:
        # No resample tells the two apart, as when both are perfect, and yet other patients might.
        interval = gain(estimates(row[0], [name])[metric], estimates(reference[0], [name])[metric], 0.95)
        patient_variance = ((interval.high - interval.low) / 2 / stats.norm.ppf(0.975)) ** 2
    variance = patient_variance + seed_variance

    degrees_of_freedom = variance**2 / (seed_variance**2 / (seeds - 1)) if seed_variance else np.inf  # Satterthwaite's
    margin = stats.t.ppf(0.975, degrees_of_freedom) * np.sqrt(variance)
    p_value = 2 * stats.t.sf(abs(mean_gain) / np.sqrt(variance), degrees_of_freedom)
    return Interval(mean_gain, mean_gain - margin, mean_gain + margin), float(p_value)


def format_gain(interval: Interval) -> str:
    return f"{interval.value:+.3f} ({interval.low:+.3f} to {interval.high:+.3f})"


def holm(p_values: Sequence[float]) -> np.ndarray:
    """Return p-values with Holm's correction for the number of comparisons."""
    p = np.asarray(p_values, float)
    order = np.argsort(p)  # NaN goes last, and stays NaN
    corrected = np.empty_like(p)
    corrected[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1)).clip(max=1)
    return corrected
