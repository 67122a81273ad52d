"""A patient's probabilities from both eyes. Most diseases affect both, so each eye is evidence about the other."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ocuflow.core.task_spec import TaskSpec
from ocuflow.inference.decisions import any_disease, is_disease

# The weights of the log odds in the worse eye, in the better eye and of any disease in the patient, and an offset.
WORSE_EYE_ALONE = (1.0, 0.0, 0.0, 0.0)
LIMIT = 1e-6  # probabilities nearer to 0 or 1 than this say no more


def combine_eyes(
    spec: TaskSpec,
    weights: Sequence[Sequence[float]],
    probabilities: np.ndarray,
    patients: np.ndarray,
    eyes: np.ndarray,
) -> np.ndarray:
    """Return `probabilities`, with the patient's in the place of each image's where both eyes were graded.

    `weights` is `Calibration.both_eyes`. `patients` and `eyes` have an entry for each row of `probabilities`.
    """
    if not weights:
        return probabilities
    paired, features = eye_features(spec, probabilities, patients, eyes)
    log_odds = (np.nan_to_num(features) * np.array(weights)).sum(axis=2)  # an unjudged finding has none
    combined = spec.probabilities(_signs(spec) * log_odds)
    found = pd.DataFrame(combined, paired).reindex(patients).to_numpy()
    return np.where(np.isnan(found) | np.isnan(probabilities), probabilities, found)


def eye_features(
    spec: TaskSpec, probabilities: np.ndarray, patients: np.ndarray, eyes: np.ndarray
) -> tuple[pd.Index, np.ndarray]:
    """Return the patients who have both eyes, and what the weights multiply, by patient, finding and weight.

    Log odds are those against health, so for the healthy label they are turned around. An eye has its worst image's.
    """
    log_odds = pd.DataFrame(_signs(spec) * _log_odds(probabilities), patients)
    graded = ~np.isnan(probabilities).all(axis=1)
    left = log_odds[graded & (eyes == "left")].groupby(level=0).max()
    right = log_odds[graded & (eyes == "right")].groupby(level=0).max()
    left, right = left.align(right, join="inner", axis=0)

    # An image of unknown side may be the worst of all, and must not be passed over.
    worse = log_odds.groupby(level=0).max().loc[left.index].to_numpy()
    better = np.minimum(left.to_numpy(), right.to_numpy())
    ones = np.ones_like(worse)
    risk = any_disease(spec, spec.probabilities(np.nan_to_num(worse, nan=-np.inf)), is_disease(spec))
    return left.index, np.stack([worse, better, _log_odds(risk)[:, None] * ones, ones], axis=2)


def _log_odds(probabilities: np.ndarray) -> np.ndarray:
    clipped = probabilities.clip(LIMIT, 1 - LIMIT)
    return np.log(clipped / (1 - clipped))


def _signs(spec: TaskSpec) -> np.ndarray:
    return np.where(is_disease(spec), 1, -1)
