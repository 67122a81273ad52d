"""Finding the labels that an image's source gives away, so that a model could get them right without seeing disease."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ocuflow.core.task_spec import UNKNOWN

CONFOUNDED_AUC = 0.7
STANDARD_ERRORS = 3  # by which an AUC must be above chance, since many findings and splits are tried
FOLDS = 5
# A source has one class if it has under a tenth of the other class that it would have at the other sources' rate.
ONE_CLASS_SHARE = 0.1
MIN_EXPECTED = 10  # patients of that other class; with fewer, their absence may be luck
MAX_GIVEN_AWAY = 0.1  # the share of a class that such sources may hold


@dataclass(frozen=True)
class Confound:
    finding: str
    auc: float  # with which the source alone predicts it in other patients


def find_confounds(images: pd.DataFrame, y_true: np.ndarray, findings: Sequence[str]) -> tuple[Confound, ...]:
    """Return the findings that the source predicts well, or much of whose evidence is from sources with one class.

    Small sources that have one class by chance are no confound.
    """
    sources = sources_of(images)
    if len(set(sources)) < 2:
        return ()
    patients = images.group.to_numpy()
    found = []
    for finding, targets in zip(findings, y_true.T, strict=True):
        auc = predictive_auc(sources, targets, patients)
        is_predicted = auc >= max(CONFOUNDED_AUC, chance_auc(targets, patients))
        if is_predicted or _share_given_away(sources, targets, patients) > MAX_GIVEN_AWAY:
            found.append(Confound(finding, auc))
    return tuple(found)


def held_out_confounds(images: pd.DataFrame, y_true: np.ndarray, findings: Sequence[str]) -> tuple[Confound, ...]:
    """Return the confounds that would flatter a task's figures: those of its data as a whole, or of a held-out split.

    Datasets that are only trained on do not count.
    """
    if len(set(sources_of(images))) < 2:
        return ()
    found: dict[str, Confound] = {}
    for rows in ~images.train_only, images.split == "test", images.split == "val":
        for confound in find_confounds(images[rows], y_true[rows], findings):
            found.setdefault(confound.finding, confound)
    return tuple(found[finding] for finding in findings if finding in found)


def describe_confounds(confounds: Sequence[Confound]) -> str:
    """Return the start of a sentence that names the confounds."""
    findings = ", ".join(f"{confound.finding} (AUC {confound.auc:.2f})" for confound in confounds)
    return f"Confound: the camera or site alone predicts {findings}"


def sources_of(images: pd.DataFrame) -> np.ndarray:
    """Return each image's source. A manifest of release 0.2.1 has none, so its images are of one."""
    return images.reindex(columns=["source"], fill_value="").source.to_numpy(object)


def predictive_auc(values: np.ndarray, targets: np.ndarray, patients: np.ndarray) -> float:
    """Return the AUC of predicting a target from its rate among other patients' images of the same value, or NaN."""
    is_known = targets != UNKNOWN
    y_true = targets[is_known] == 1
    if y_true.all() or not y_true.any():
        return np.nan
    codes = pd.factorize(values[is_known])[0]
    folds = pd.factorize(patients[is_known], sort=True)[0] % FOLDS
    y_score = np.zeros(len(y_true))
    for fold in range(FOLDS):
        is_training = folds != fold
        if is_training.any():
            excess = np.bincount(codes, is_training * (y_true - y_true[is_training].mean()))
            rates = excess / (np.bincount(codes, is_training) + 1)
            y_score[~is_training] = rates.round(9)[codes[~is_training]]
    # The Mann-Whitney statistic.
    positives = y_true.sum()
    rank_sum = pd.Series(y_score).rank()[y_true].sum()
    return float((rank_sum - positives * (positives + 1) / 2) / (positives * (len(y_true) - positives)))


def chance_auc(targets: np.ndarray, patients: np.ndarray) -> float:
    """Return the AUC that a predictor which knows nothing will seldom reach on so many patients."""
    counts = np.array([len(set(patients[targets == target])) for target in (0, 1)])
    return 0.5 + STANDARD_ERRORS * float(np.sqrt((1 / counts.clip(min=1)).sum() / 12))


def _share_given_away(sources: np.ndarray, targets: np.ndarray, patients: np.ndarray) -> float:
    """Return the larger of the two classes' shares that come from sources which all but lack the other class."""
    rows = pd.DataFrame({"source": sources, "target": targets, "patient": patients})[targets != UNKNOWN]
    counts = rows.drop_duplicates().groupby(["source", "target"]).size().unstack(fill_value=0).to_numpy()
    if counts.ndim < 2 or min(counts.shape) < 2:
        return 0
    elsewhere = counts.sum(axis=0) - counts
    expected = counts.sum(axis=1, keepdims=True) * elsewhere / elsewhere.sum(axis=1, keepdims=True)
    is_lacking = (expected >= MIN_EXPECTED) & (counts < ONE_CLASS_SHARE * expected)
    return float(((counts * is_lacking[:, ::-1]).sum(axis=0) / counts.sum(axis=0)).max())
