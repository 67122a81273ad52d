"""Groups of patients in which a model might do worse than overall."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ocuflow.evaluation.bootstrap import RESAMPLES
from ocuflow.evaluation.intervals import Estimate, estimates, mean
from ocuflow.evaluation.names import WHOLE_TASK_ONLY
from ocuflow.evaluation.predictions import Predictions

AGE_BANDS = {"under 50": 0, "50 to 69": 50, "70 and over": 70}
SOURCE = "source "  # how the name of such a slice starts
MIN_SOURCE_IMAGES = 10  # of a slice


@dataclass(frozen=True)
class Slice:
    name: str
    rows: np.ndarray


def slices(images: pd.DataFrame) -> list[Slice]:
    """Return the groups by sex, age band, site, eye, dataset and source.

    A group that holds every image is left out, and so is a source that is just one site or dataset.
    """
    ages = pd.to_numeric(images.age, errors="coerce")
    bands = pd.cut(ages, [*AGE_BANDS.values(), np.inf], right=False, labels=list(AGE_BANDS))
    attributes = {"sex": images.sex, "age": bands, "site": images.site, "eye": images.eye}
    if "dataset" in images:
        attributes["dataset"] = images.dataset
    found = []
    for attribute, values in attributes.items():
        for value, rows in values.groupby(values, observed=True).indices.items():
            if value != "" and len(rows) < len(images):
                found.append(Slice(f"{attribute} {value}", rows))
    if "source" in images:
        places = [part.rows for part in found if part.name.startswith(("site ", "dataset "))]
        for part in source_slices(images):
            if not any(np.array_equal(part.rows, rows) for rows in places):
                found.append(part)
    return found


def source_slices(images: pd.DataFrame) -> list[Slice]:
    """Return a group for each source that is not tiny, unless it holds every image."""
    sources = images.source
    is_large = sources.map(sources.value_counts()) >= MIN_SOURCE_IMAGES
    groups = sources.groupby(sources.where(is_large & (sources != ""))).indices
    return [Slice(f"{SOURCE}{name}", rows) for name, rows in groups.items() if len(rows) < len(images)]


def finding_metric(metric: str) -> str:
    """Return the metric that stands for `metric` where findings are judged one by one."""
    return "auc" if metric in WHOLE_TASK_ONLY else metric


def slice_estimates(
    predictions: Predictions, metric: str, min_patients: int, confidence: float = 0.95, resamples: int = RESAMPLES
) -> dict[str, Estimate]:
    """Return each metric that a slice can be judged on, as a mean over its diseases. A small slice has none."""
    diseases_by_metric = _judgeable(predictions, finding_metric(metric), min_patients)
    if not diseases_by_metric:
        return {}
    found = estimates(predictions, diseases_by_metric.keys(), confidence, resamples)
    means = {}
    for name, diseases in diseases_by_metric.items():
        means[name] = mean([found[f"{name}/{disease}"] for disease in diseases], confidence)
    return means


def _judgeable(predictions: Predictions, metric: str, min_patients: int) -> dict[str, list[str]]:
    """Return the diseases that each metric can judge in a slice.

    `metric` needs enough patients with a disease and without it. Where one side is missing, the other has its rate.
    """
    spec = predictions.spec
    counts = {}
    for column in spec.diseases:
        negatives = predictions.y_true[:, column] == 0
        if metric.endswith("_vs_normal"):
            negatives &= predictions.y_true[:, spec.healthy] == 1
        counts[column] = (predictions.patients_with(column), len(set(predictions.patients[negatives])))
    two_sided = [column for column, sides in counts.items() if min(sides) >= min_patients]

    diseases_by_metric: dict[str, list[str]] = {}
    for column, (positives, _) in counts.items():
        if column in two_sided:
            name = metric
        elif positives >= min_patients:
            name = "sensitivity"
        elif predictions.patients_with(column, 0) >= min_patients and not (two_sided and positives):
            name = "specificity"  # but not for a disease that is merely rare in a slice with commoner ones
        else:
            continue
        diseases_by_metric.setdefault(name, []).append(spec.findings[column])
    return diseases_by_metric
