"""Yes-or-no conditions of an eye, each as a table of predictions with one finding.

So a binary task's metrics and intervals serve for a decision, a finding or a cut on a grade, by eye or by patient.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd

from ocuflow.core.task_spec import UNKNOWN, TaskSpec
from ocuflow.evaluation.health import diseased_eyes, healthy_eyes
from ocuflow.evaluation.predictions import Predictions
from ocuflow.inference.decisions import CLEAR, DECISIONS, REFER, any_disease, is_disease

DISEASED = "diseased"


def referred(predictions: Predictions) -> Predictions:
    """Return the screening test that is positive if the eye is referred.

    Its errors are those of `decision_counts`: a retake that would have been a referral is wrong either way.
    """
    is_referred = predictions.decision == REFER
    return _screening(predictions, is_referred, withheld=(predictions.decision_if_good == REFER) & ~is_referred)


def not_cleared(predictions: Predictions) -> Predictions:
    """Return the screening test that is positive unless the eye is cleared. A refusal is wrong either way."""
    is_kept = (predictions.decision != CLEAR) & ~predictions.refused
    return _screening(predictions, is_kept, withheld=np.zeros_like(is_kept))


def finding_conditions(predictions: Predictions, labelled: Collection[str]) -> dict[str, Predictions]:
    """Return the test for each labelled disease. A grade stands for itself and all worse ones."""
    spec = predictions.spec
    conditions = {}
    for column in spec.abnormal:
        finding = spec.findings[column]
        if finding not in labelled:
            continue
        columns = slice(column, None if spec.kind == "ordinal" else column + 1)
        name = f"{finding} or worse" if len(spec.findings[columns]) > 1 else finding
        conditions[name] = _condition(
            predictions,
            name,
            y_true=predictions.y_true[:, columns].max(axis=1),
            probabilities=_total(predictions.probabilities[:, columns]),
            patient_probabilities=_total(predictions.patient_probabilities[:, columns]),
            y_pred=predictions.y_pred[:, columns].max(axis=1),
            withheld=predictions.withheld[:, columns].max(axis=1),
        )
    return conditions


def by_patient(condition: Predictions) -> Predictions:
    """Return a condition's table with a row for each patient, combined as `predict --per-patient` does.

    A patient has the condition if any image has, and is positive if any image is. One who has none of it gets no
    answer if any image got none, so that a refusal cannot hide a false alarm.
    """
    _, first_rows, owners = np.unique(condition.patients, return_index=True, return_inverse=True)

    def highest(values: np.ndarray) -> np.ndarray:
        return pd.Series(values.ravel()).groupby(owners).max().to_numpy()

    has_it = highest(condition.y_true == 1)
    y_true = np.select([has_it, highest(condition.y_true == UNKNOWN)], [1, UNKNOWN], 0)
    probabilities = np.where(~has_it & highest(~condition.answered), np.nan, highest(condition.patient_probabilities))
    y_pred = highest(condition.y_pred)
    urgency = highest(-pd.Index(DECISIONS).get_indexer(condition.decision))
    patients = replace(condition[first_rows], decision=np.array(DECISIONS)[-urgency])
    withheld = highest(condition.withheld) & ~y_pred
    return _condition(patients, condition.spec.findings[0], y_true, probabilities, probabilities, y_pred, withheld)


def risks(predictions: Predictions) -> np.ndarray:
    """Return each image's probability of any disease that the model judges, or NaN if the image was refused."""
    spec = predictions.spec
    found = any_disease(spec, np.nan_to_num(predictions.probabilities), is_disease(spec))
    return np.where(predictions.refused, np.nan, found)


def _screening(predictions: Predictions, y_pred: np.ndarray, withheld: np.ndarray) -> Predictions:
    spec = predictions.spec
    y_true = np.select(
        [diseased_eyes(spec, predictions.y_true), healthy_eyes(spec, predictions.y_true)], [1, 0], UNKNOWN
    )
    risk = risks(predictions)
    return _condition(predictions, DISEASED, y_true, risk, risk, y_pred, withheld)


def _total(probabilities: np.ndarray) -> np.ndarray:
    """Return the sum of each row's probabilities, or NaN if it has none."""
    return pd.DataFrame(probabilities).sum(axis=1, min_count=1).clip(upper=1).to_numpy()


def _condition(
    predictions: Predictions,
    name: str,
    y_true: np.ndarray,
    probabilities: np.ndarray,
    patient_probabilities: np.ndarray,
    y_pred: np.ndarray,
    withheld: np.ndarray,
) -> Predictions:
    return replace(
        predictions,
        spec=TaskSpec("binary", (name,)),
        y_true=y_true[:, None].astype(np.int8),
        probabilities=probabilities[:, None],
        patient_probabilities=patient_probabilities[:, None],
        positive=y_pred[:, None],
        y_pred=y_pred[:, None],
        withheld=withheld[:, None],
    )
