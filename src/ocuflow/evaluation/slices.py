"""Groups of patients in which a model might do worse than overall."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ocuflow.evaluation.bootstrap import RESAMPLES, resample
from ocuflow.evaluation.names import WHOLE_TASK_ONLY
from ocuflow.evaluation.predictions import Predictions

AGE_BANDS = {"under 50": 0, "50 to 69": 50, "70 and over": 70}


@dataclass(frozen=True)
class Slice:
    name: str
    rows: np.ndarray


def slices(images: pd.DataFrame) -> list[Slice]:
    """By sex, age band, site and eye, where the manifest has them."""
    ages = pd.to_numeric(images.age, errors="coerce")
    bands = pd.cut(ages, [*AGE_BANDS.values(), np.inf], right=False, labels=list(AGE_BANDS))
    attributes = {"sex": images.sex, "age": bands, "site": images.site, "eye": images.eye}
    return [
        Slice(f"{attribute} {value}", rows)
        for attribute, values in attributes.items()
        for value, rows in values.groupby(values, observed=True).indices.items()
        if value != "" and len(rows) < len(images)
    ]


def finding_metric(metric: str) -> str:
    """The metric that stands for `metric` where findings are judged one by one."""
    return "auc" if metric in WHOLE_TASK_ONLY else metric


def judgeable(predictions: Predictions, min_patients: int) -> list[str]:
    """The diseases with enough patients on either side."""
    return [
        predictions.spec.findings[column]
        for column in predictions.spec.diseases
        if min(predictions.patients_with(column, 1), predictions.patients_with(column, 0)) >= min_patients
    ]


def slice_figures(
    predictions: Predictions, metric: str, min_patients: int, resamples: int = RESAMPLES
) -> np.ndarray | None:
    """The resampled mean over the judgeable diseases, or None if there are none."""
    if not (findings := judgeable(predictions, min_patients)):
        return None
    figures = resample(predictions, [finding_metric(metric)], resamples)
    return np.mean([figures[f"{finding_metric(metric)}/{finding}"] for finding in findings], axis=0)
