"""Whether new images differ from older ones: those that a model was trained on, or those that it answered before."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats
from scipy.special import gammaln

ALPHA = 0.01  # for all signals together
MIN_PATIENTS = 10  # on each side
# Many patients would show smaller differences too, and two ordinary weeks may have those.
MIN_AUC = 0.7
MIN_DISTANCE = 0.25  # between two cumulative distributions
NEIGHBOURHOODS = (8, 16, 32)  # in patients
SHRINKAGE = 0.3  # of the embeddings' correlations, which few patients would overfit

CLASSIFIER = "AUC of telling new from old by embedding"
CLUSTER = "share of new images in a group of similar ones"
NOT_TESTED = (np.nan, np.nan, 1.0)

Columns: TypeAlias = pd.DataFrame | dict[str, np.ndarray]


@dataclass(frozen=True)
class Sample:
    """What is known of some images. There is one per patient, so that the rows are independent."""

    statistics: Columns
    embeddings: np.ndarray
    labels: Columns  # 1, 0, or NaN where unknown


@dataclass(frozen=True)
class Signal:
    """One quantity among the old images and the new, and whether the difference is beyond chance."""

    signal: str
    before: float
    now: float
    p: float
    drifted: bool


def detect_drift(old: Sample, new: Sample, alpha: float = ALPHA) -> list[Signal]:
    """Return a signal for each image statistic and each label, and two for the embeddings if there are enough.

    Where nothing has changed, the chance that any signal has drifted is at most `alpha`, by Bonferroni's correction.
    """
    tests = []
    for name in new.statistics:
        tests.append((f"median {name}", *_distribution_test(old.statistics[name], new.statistics[name])))
    for name in new.labels:
        tests.append((f"share with {name}", *_share_test(old.labels[name], new.labels[name])))
    if min(len(old.embeddings), len(new.embeddings)) >= MIN_PATIENTS:
        order = np.random.default_rng(0).permutation(len(old.embeddings) + len(new.embeddings))  # so ties favour none
        embeddings = np.vstack([old.embeddings, new.embeddings]).astype(float)[order]
        embeddings /= embeddings.std(axis=0) + 1e-9
        is_new = order >= len(old.embeddings)
        tests.append((CLASSIFIER, *_classifier_test(embeddings, is_new)))
        tests.append((CLUSTER, *cluster_test(embeddings, is_new)))

    signals = []
    for name, before, now, p_value in tests:
        drifted = p_value < alpha / len(tests) and (name != CLASSIFIER or now >= MIN_AUC)
        signals.append(Signal(name, round(before, 3), round(now, 3), float(f"{p_value:.2g}"), bool(drifted)))
    return signals


def summarise(signals: list[Signal]) -> str:
    """Return a phrase that names each signal that has drifted, with its values."""
    changes = [f"{signal.signal}, from {signal.before:.3g} to {signal.now:.3g}" for signal in signals if signal.drifted]
    return f"drift in {'; '.join(changes)}" if changes else "no drift found"


def _distribution_test(old: ArrayLike, new: ArrayLike) -> tuple[float, float, float]:
    """Return both medians, and the p-value of Kolmogorov and Smirnov's test, or 1 if they differ too little to test."""
    before = np.sort(_known(old))
    now = np.sort(_known(new))
    if not (len(before) and len(now)):
        return NOT_TESTED
    both = np.concatenate([before, now])
    gaps = before.searchsorted(both, "right") / len(before) - now.searchsorted(both, "right") / len(now)
    p_value = stats.ks_2samp(before, now).pvalue if np.abs(gaps).max() >= MIN_DISTANCE else 1
    return float(np.median(before)), float(np.median(now)), p_value


def _share_test(old: ArrayLike, new: ArrayLike) -> tuple[float, float, float]:
    """Return both shares, and the p-value of Fisher's exact test, as twice its smaller tail."""
    before = _known(old)
    now = _known(new)
    if not (len(before) and len(now)):
        return NOT_TESTED
    hits = int(now.sum())
    chances = _chances(len(before) + len(now), before.sum() + hits, len(now))
    smaller_tail = min(chances[: hits + 1].sum(), chances[hits:].sum())
    return float(before.mean()), float(now.mean()), min(2 * smaller_tail, 1)


def _classifier_test(embeddings: np.ndarray, is_new: np.ndarray) -> tuple[float, float, float]:
    """Return the AUC by chance and as found, and the p-value, of a linear discriminant that tells new from old.

    It is fitted on one half and tested on the other, which keeps the rank test exact.
    """
    old = embeddings[~is_new]
    new = embeddings[is_new]
    differences = np.vstack([old[::2] - old[::2].mean(axis=0), new[::2] - new[::2].mean(axis=0)])
    covariance = differences.T @ differences / len(differences)
    shrunk = (1 - SHRINKAGE) * covariance + np.diag(SHRINKAGE * covariance.diagonal() + 1e-9)
    direction = np.linalg.solve(shrunk, new[::2].mean(axis=0) - old[::2].mean(axis=0))
    test = stats.mannwhitneyu(new[1::2] @ direction, old[1::2] @ direction, alternative="greater")
    return 0.5, float(test.statistic / (len(new[1::2]) * len(old[1::2]))), test.pvalue


def cluster_test(embeddings: np.ndarray, is_new: np.ndarray) -> tuple[float, float, float]:
    """Return the share of new images among all and in the neighbourhood where they crowd most, and its p-value.

    This finds a camera that took only a few of the new images, which hardly moves their mean.
    """
    squared_lengths = (embeddings**2).sum(axis=1)
    distances = squared_lengths - 2 * embeddings[is_new] @ embeddings.T  # but for a constant in each row
    count = len(distances)
    distances[np.arange(count), np.flatnonzero(is_new)] = np.inf
    sizes = [min(size, len(embeddings) - 1) for size in NEIGHBOURHOODS]
    nearest = np.argpartition(distances, [size - 1 for size in sizes], axis=1)
    found = []
    for size in sizes:
        most = is_new[nearest[:, :size]].sum(axis=1).max()
        p_value = _chances(len(embeddings) - 1, count - 1, size)[most:].sum()
        found.append((p_value * count * len(sizes), most / size))
    p_value, share = min(found)
    return float(is_new.mean()), float(share), min(p_value, 1)


def _chances(total: float, marked: float, drawn: int) -> np.ndarray:
    """Return the chance of each number of marked items among those drawn, from 0 up."""
    hits = np.arange(drawn + 1)
    ways = _log_choices(marked, hits) + _log_choices(total - marked, drawn - hits)
    return np.exp(ways - _log_choices(total, drawn))  # SciPy's `hypergeom` is far slower


def _log_choices(items: float, chosen: np.ndarray | int) -> np.ndarray:
    return gammaln(items + 1) - gammaln(chosen + 1) - gammaln(items - chosen + 1)


def _known(values: ArrayLike) -> np.ndarray:
    numbers = np.asarray(values, float)
    return numbers[~np.isnan(numbers)]
