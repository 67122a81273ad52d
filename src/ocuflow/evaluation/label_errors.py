"""How likely each training label is to be wrong, given what networks that never saw it say of the image.

A label is suspect if a mistake explains it better than the image does. Confident learning (arXiv 1911.00068) ranks by
the label's probability alone, which also flags every rare label. We rank by the likelihood ratio, and let the
patient's other images speak too.
"""

import numpy as np
import pandas as pd
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

from ocuflow.core.task_spec import UNKNOWN, TaskSpec
from ocuflow.data.manifest import join_indicators

INVERSE_PENALTY = 0.1
LABEL_SCALE = 2  # which gives labels about the spread of standardised logits, and so the same penalty
OWN_SCALE = 3  # an image's own logits are penalised least, so that they decide where images are few
WRONG_SHARE = 0.05  # it puts scores between 0 and 1, and changes no rank
LIMIT = 1e-9


def suspicion(
    spec: TaskSpec, images: pd.DataFrame, y_true: np.ndarray, logits: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each image's score, and the labels that seem right. An image without logits or labels scores NaN.

    `logits` are out of fold, and may have auxiliary ones after the task's own. `images` has `group` and `dataset`.
    """
    scores = np.full(len(images), np.nan)
    suggested = np.full(len(images), "", object)
    rows = ~np.isnan(logits).any(axis=1) & (y_true != UNKNOWN).any(axis=1)
    if not rows.any():
        return scores, suggested
    y_true = y_true[rows]
    evidence = _evidence(spec, images[rows], y_true, logits[rows])
    probabilities = _probabilities(spec, evidence, y_true).clip(LIMIT, 1 - LIMIT)
    scores[rows] = expit(logit(WRONG_SHARE) + _log_ratios(spec, probabilities, y_true))
    suggested[rows] = _suggestions(spec, probabilities)
    return scores, suggested


def standardised(logits: np.ndarray) -> np.ndarray:
    """Return the logits with a mean of 0 and a standard deviation of 1 in each column."""
    return (logits - logits.mean(axis=0)) / (logits.std(axis=0) + LIMIT)


def _evidence(spec: TaskSpec, images: pd.DataFrame, y_true: np.ndarray, logits: np.ndarray) -> np.ndarray:
    """Return an image's logits and dataset, with the mean logits and labels of its patient's other images."""
    groups = images.group.to_numpy()
    logits = standardised(logits)
    labels = np.where(y_true == UNKNOWN, 0, LABEL_SCALE * (y_true - _prevalence(y_true)))
    own = pd.DataFrame(np.hstack([logits[:, : spec.outputs], labels]))
    fellows = own.groupby(groups).transform("sum") - own
    counts = own.groupby(groups).transform("size") - 1
    logits[:, : spec.outputs] *= OWN_SCALE
    return np.hstack([logits, fellows.div(counts.clip(lower=1), axis=0), pd.get_dummies(images.dataset)])


def _probabilities(spec: TaskSpec, evidence: np.ndarray, y_true: np.ndarray) -> np.ndarray:
    """Return each finding's probability. The regression is too small to learn any one label by heart."""
    probabilities = np.tile(_prevalence(y_true), (len(y_true), 1))
    regression = LogisticRegression(C=INVERSE_PENALTY, tol=1e-3, max_iter=500)
    if spec.exclusive:
        classes = y_true.argmax(axis=1)
        if len(set(classes)) > 1:
            probabilities[:, np.unique(classes)] = regression.fit(evidence, classes).predict_proba(evidence)
        return probabilities
    for column, labels in enumerate(y_true.T):
        known = labels != UNKNOWN
        if len(set(labels[known])) > 1:
            probabilities[:, column] = regression.fit(evidence[known], labels[known]).predict_proba(evidence)[:, 1]
    return probabilities


def _log_ratios(spec: TaskSpec, probabilities: np.ndarray, y_true: np.ndarray) -> np.ndarray:
    """Return how much likelier each image's labels are as a mistake than as the truth.

    Half of all mistakes are taken to be another image's labels, and half a slip in a single finding.
    """
    prevalence = _prevalence(y_true).clip(LIMIT, 1 - LIMIT)
    is_given = (y_true == 1) if spec.exclusive else (y_true != UNKNOWN)
    as_truth = np.where(y_true == 1, probabilities, 1 - probabilities)
    as_anybodys = np.where(y_true == 1, prevalence, 1 - prevalence)
    swapped = np.log(as_anybodys / as_truth).sum(axis=1, where=is_given)

    slips = len(spec.findings) - 1 if spec.exclusive else len(spec.diseases)
    odds = ((1 - as_truth) / as_truth)[:, spec.diseases].sum(axis=1, where=is_given[:, spec.diseases])
    return np.logaddexp(swapped, np.log(odds / slips + LIMIT)) - np.log(2)


def _prevalence(y_true: np.ndarray) -> np.ndarray:
    return (y_true == 1).sum(axis=0) / (y_true != UNKNOWN).sum(axis=0).clip(min=1)


def _suggestions(spec: TaskSpec, probabilities: np.ndarray) -> np.ndarray:
    present = probabilities == probabilities.max(axis=1, keepdims=True) if spec.exclusive else probabilities > 0.5
    diseases = pd.DataFrame(present, columns=list(spec.findings)).iloc[:, spec.diseases]
    return join_indicators(diseases).replace("", spec.against or "").to_numpy()
