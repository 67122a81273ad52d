"""The ODIR-2019 challenge's view of the predictions: a row per patient, with eight findings."""

import numpy as np

from ocuflow.core.task_spec import UNKNOWN
from ocuflow.evaluation import rates
from ocuflow.evaluation.predictions import Predictions


def by_patient(values: np.ndarray, codes: np.ndarray, healthy: int | None) -> np.ndarray:
    """Return a row per patient, who has a disease if either eye has it, and is healthy only if both are."""
    order = np.argsort(codes, kind="stable")
    starts = np.flatnonzero(np.diff(codes[order], prepend=-1))
    patients = np.maximum.reduceat(values[order], starts)
    if healthy is not None:
        patients[:, healthy] = np.minimum.reduceat(values[order, healthy], starts)
    return patients


def challenge_score(predictions: Predictions, weights: np.ndarray) -> np.ndarray:
    """Return the mean of kappa, micro-F1 and AUC over the flattened matrix, with a threshold of 0.5.

    The probabilities are those of `--odir-submission`. A patient has an answer only if each of their images has one,
    and is left out if any label is unknown.
    """
    healthy = predictions.spec.healthy
    _, first_rows, codes = np.unique(predictions.patients, return_index=True, return_inverse=True)
    y_true = by_patient(predictions.y_true == 1, codes, healthy).ravel()
    answered = ~by_patient(~predictions.answered, codes, None).ravel()
    probabilities = by_patient(np.nan_to_num(predictions.patient_probabilities), codes, healthy).ravel()
    y_score = np.where(answered, probabilities, ~y_true)

    is_labelled = ~by_patient(predictions.y_true == UNKNOWN, codes, None).any(axis=1)
    weights = (weights[:, first_rows] * is_labelled).repeat(len(predictions.spec.findings), axis=1)
    counts = rates.confusion(y_true, y_score > 0.5, answered, 2, weights)
    micro_f1 = rates.accuracy(counts)  # averaged over both values of a flat vector, the two are equal
    return (rates.kappa(counts) + micro_f1 + rates.auc(y_true, y_score, weights)) / 3
