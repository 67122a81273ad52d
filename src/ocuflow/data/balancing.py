"""Making a confounded finding equally common in every source, so that the source tells nothing about it.

Training weights its labels, and so loses few. Held-out data is matched instead: surplus images are left out, so that
every count, interval, threshold and curve means what it always does.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from ocuflow.core.task_spec import UNKNOWN, TaskSpec
from ocuflow.data.confounds import Confound, sources_of
from ocuflow.inference.sources import UNCLEAR

ODDS_TRIED = 60


def balancing_weights(
    images: pd.DataFrame, y_true: np.ndarray, spec: TaskSpec, confounds: Sequence[Confound]
) -> np.ndarray:
    """Return a weight for each image and finding, under which each class keeps its total.

    A label is weighted by the other class's share of its source, which is known as overlap weighting. A source with
    one class thus gets none. A finding that no source has on both sides is left as it is, for the gates to reject.
    """
    weights = np.ones(y_true.shape)
    sources, is_clear = _source_codes(images)
    for column, affected in _confounded_columns(spec, confounds):
        targets = y_true[:, column]
        sides = [weights[:, column] * (targets == target) for target in (0, 1)]
        negatives, positives = (np.bincount(sources, side * is_clear)[sources] for side in sides)
        if not (negatives * positives).any():
            continue
        overlap = is_clear * np.where(targets == 1, negatives, positives) / (negatives + positives).clip(min=1e-9)
        for target, side in enumerate(sides):
            rows = targets == target
            factors = overlap[rows] * side.sum() / (overlap @ side)
            weights[np.ix_(rows, affected)] *= factors[:, None]
    return weights.astype(np.float32)


def evidence(
    images: pd.DataFrame, y_true: np.ndarray, spec: TaskSpec, confounds: Sequence[Confound], lenient: bool = False
) -> np.ndarray:
    """Return, for each image and finding, whether its label is known and counts within sources.

    Which of a source's surplus images are left out depends on their files' digests, and on no model. With `lenient`,
    a finding that no source has on both sides keeps its labels, since even a model that will be rejected is fitted.
    """
    is_evidence = y_true != UNKNOWN
    sources, is_clear = _source_codes(images)
    order = np.argsort(images.digest.to_numpy(str), kind="stable") if confounds else np.arange(0)
    for column, affected in _confounded_columns(spec, confounds):
        rows = order[(is_evidence[:, column] & is_clear)[order]]
        kept = rows[_matched(sources[rows], y_true[rows, column])]
        if lenient and not len(kept):
            continue
        is_surplus = y_true[:, column] != UNKNOWN
        is_surplus[kept] = False
        is_evidence[np.ix_(is_surplus, affected)] = False
    return is_evidence


def _confounded_columns(spec: TaskSpec, confounds: Sequence[Confound]) -> Iterator[tuple[int, list[int]]]:
    """Yield each confounded column, with the columns that must follow it.

    Exclusive classes share an image's one label, and every disease is judged against the healthy eyes.
    """
    columns = [spec.findings.index(confound.finding) for confound in confounds]
    for column in sorted(columns, key=lambda column: column != spec.healthy):
        is_shared = spec.exclusive or column == spec.healthy
        yield column, list(range(len(spec.findings))) if is_shared else [column]


def _source_codes(images: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return a number for each image's source, and whether that is one camera.

    A few unclear outlines are the dark frames of several cameras. If most are unclear, they are the dataset's kind.
    """
    sources = pd.Series(sources_of(images), dtype=str)
    is_unclear = sources.str.endswith(UNCLEAR).to_numpy(bool)
    return pd.factorize(sources)[0], ~is_unclear | (2 * is_unclear.sum() > len(images))


def _matched(sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return which rows to keep, the first of each source and class, for all sources to have the same odds."""
    counts = np.zeros((sources.max(initial=0) + 1, 2), int)
    np.add.at(counts, (sources, targets), 1)
    mixed = counts[counts.all(axis=1)]
    if not len(mixed):
        return np.zeros(len(sources), bool)
    own_odds = mixed[:, 1] / mixed[:, 0]
    largest = own_odds[np.argsort(-mixed.min(axis=1), kind="stable")[:ODDS_TRIED]]
    candidates = [*largest, *np.geomspace(own_odds.min(), own_odds.max(), ODDS_TRIED)]
    kept = max((_counts_at(counts, odds) for odds in candidates), key=_worth)
    places = pd.Series(sources).groupby([sources, targets]).cumcount().to_numpy()
    return places < kept[sources, targets]


def _counts_at(counts: np.ndarray, odds: float) -> np.ndarray:
    """Return the most negatives and positives that each source can keep at these odds."""
    kept = np.minimum(counts, np.rint(counts[:, ::-1] * [1 / odds, odds])).astype(int)
    return kept * kept.all(axis=1, keepdims=True)


def _worth(counts: np.ndarray) -> float:
    """Return how much some counts can show: the precision of a difference between the classes, times the rarer."""
    totals = counts.sum(axis=0)
    return totals.min() * totals.prod() / max(totals.sum(), 1)
