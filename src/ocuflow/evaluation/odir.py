"""The ODIR-2019 challenge's view: a row per patient, eight findings."""

import numpy as np

from ocuflow.evaluation.predictions import Predictions
from ocuflow.evaluation.rates import auc, confusion, kappa, rates


def by_patient(values: np.ndarray, codes: np.ndarray, healthy: int | None) -> np.ndarray:
    """A patient has a disease if either eye has it, and is healthy only if both are."""
    order = np.argsort(codes, kind="stable")
    starts = np.flatnonzero(np.diff(codes[order], prepend=-1))
    patients = np.maximum.reduceat(values[order], starts)
    if healthy is not None:
        patients[:, healthy] = np.minimum.reduceat(values[order, healthy], starts)
    return patients


def challenge_score(predictions: Predictions, weights: np.ndarray) -> np.ndarray:
    """The mean of kappa, micro-F1 and AUC over the flattened matrix, calling above 0.5."""
    _, first, codes = np.unique(predictions.patients, return_index=True, return_inverse=True)
    truth = by_patient(predictions.targets == 1, codes, predictions.spec.healthy).ravel()
    probabilities = by_patient(predictions.probabilities, codes, predictions.spec.healthy).ravel()
    weights = weights[:, first].repeat(predictions.targets.shape[1], axis=1)
    counts = confusion(truth, probabilities > 0.5, 2, weights)
    micro_f1 = rates(counts)["accuracy"]  # averaged over both values of a flat vector, they are one figure
    return (kappa(counts) + micro_f1 + auc(truth, probabilities, weights)) / 3
