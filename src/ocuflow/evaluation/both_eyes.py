"""Fitting how much a patient's better eye adds to the worse one, for each finding."""

import numpy as np
import pandas as pd
from scipy.special import expit

from ocuflow.core.task_spec import UNKNOWN
from ocuflow.evaluation.predictions import Predictions
from ocuflow.inference.both_eyes import WORSE_EYE_ALONE, eye_features
from ocuflow.inference.decisions import is_disease

MIN_PATIENTS = 10  # with a finding and without it; with fewer, the worse eye stands alone
PRIOR_SPREAD = np.array([0.25, 0.25, 0.25, 1.0])  # the standard deviation of each weight about WORSE_EYE_ALONE


def fit_both_eyes(val: Predictions) -> tuple[list[float], ...]:
    """Return `Calibration.both_eyes`: a logistic regression for each finding, shrunk towards the worse eye alone.

    There is none for exclusive classes, whose patient has the worse eye's row, nor for data without pairs of eyes.
    """
    spec = val.spec
    if spec.exclusive or "eye" not in val.images:
        return ()
    patients = val.images.patient.to_numpy()
    paired, features = eye_features(spec, val.probabilities, patients, val.images.eye.to_numpy())
    if len(paired) < 2 * MIN_PATIENTS:
        return ()

    against_health = np.where(is_disease(spec), 1, 0)
    has_it = pd.DataFrame(val.y_true == against_health, patients).groupby(level=0).any().loc[paired].to_numpy()
    unknown = pd.DataFrame(val.y_true == UNKNOWN, patients).groupby(level=0).any().loc[paired].to_numpy()
    weights = []
    for column in range(len(spec.findings)):
        known = ~unknown[:, column] & np.isfinite(features[:, column]).all(axis=1)
        weights.append(_fit_weights(features[known, column], has_it[known, column]))
    return tuple(weights)


def _fit_weights(features: np.ndarray, y_true: np.ndarray) -> list[float]:
    from scipy.optimize import minimize  # slow to import, and most stages fit nothing

    if min(y_true.sum(), (~y_true).sum()) < MIN_PATIENTS:
        return list(WORSE_EYE_ALONE)

    def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        log_odds = features @ weights
        departure = (weights - WORSE_EYE_ALONE) / PRIOR_SPREAD
        loss = (np.logaddexp(0, log_odds) - y_true * log_odds).sum() + departure @ departure / 2
        return loss, features.T @ (expit(log_odds) - y_true) + departure / PRIOR_SPREAD

    bounds = [(0, None)] * 3 + [(None, None)]  # more evidence never lowers a probability
    return minimize(loss_and_gradient, WORSE_EYE_ALONE, jac=True, bounds=bounds).x.tolist()
