"""The results of `ocuflow evaluate`. The fields of these records are keys of its metrics.json."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from ocuflow.core.task_spec import UNKNOWN
from ocuflow.data.confounds import Confound
from ocuflow.data.manifest import indicators
from ocuflow.evaluation.accuracy import CONFIDENCE, Accuracy, accuracy_of, share
from ocuflow.evaluation.conditions import by_patient, finding_conditions, not_cleared, referred
from ocuflow.evaluation.intervals import Estimate, Interval, estimates, mean
from ocuflow.evaluation.metrics import ACROSS_CLASSES, class_confusion
from ocuflow.evaluation.predictions import Predictions
from ocuflow.evaluation.slices import slices
from ocuflow.evaluation.within_sources import confounds_in, within_sources
from ocuflow.inference.decisions import DECISIONS, RETAKE

TRUTHS = {"diseased": 1, "healthy": 0, "other": UNKNOWN}
NO_ANSWER = "no answer"

Counts = dict[str, dict[str, int]]  # by row, then by column


@dataclass(frozen=True)
class Levels:
    per_eye: Accuracy  # each image counts as an eye
    per_patient: Accuracy


@dataclass(frozen=True)
class Subgroup:
    name: str
    images: int
    patients: int
    unfamiliar: int
    referred: Accuracy  # by eye, as are the rest
    not_cleared: Accuracy
    retakes: Interval


@dataclass(frozen=True)
class WithinSources:
    """The main figures again, on images that are matched so that their source says nothing of their labels."""

    confounds: tuple[Confound, ...]
    metrics: dict[str, Interval]
    referred: Levels
    not_cleared: Levels


@dataclass(frozen=True)
class Results:
    images: int
    patients: int
    refused: int
    unfamiliar: int  # images from a camera for which the model is not calibrated
    prevalence: float | None  # as stated
    within_sources: WithinSources | None  # only if there is a confound; all the rest is of all images
    metrics: dict[str, Interval]  # under the names that gates and `compare` use
    referred: Levels
    not_cleared: Levels
    findings: dict[str, Levels]
    decisions: dict[str, Counts]  # `per_eye` and `per_patient` by the truth, and `by_label` by the export's labels
    confusion: Counts | None  # of exclusive classes, by the true one
    without_retakes: Subgroup
    sources: list[Subgroup]
    slices: list[Subgroup]


def external_results(predictions: Predictions, labelled: Collection[str], prevalence: float | None = None) -> Results:
    """Return all the figures for a cohort. `labelled` are the findings that its export has labels for."""
    screening = referred(predictions)
    kept = not_cleared(predictions)
    conditions = finding_conditions(predictions, labelled)
    # A stated prevalence is that of any disease, and so of no one disease among several.
    own_prevalence = prevalence if len(conditions) == 1 else None

    def subgroup(name: str, rows: np.ndarray) -> Subgroup:
        part = screening[rows]
        retakes = share(part.decision == RETAKE, np.ones(len(part), bool), part.patients)
        counts = len(part), len(set(part.patients)), int((~part.familiar).sum())
        return Subgroup(name, *counts, accuracy_of(part), accuracy_of(kept[rows]), retakes)

    images = predictions.images
    by_source = images.source[images.source != ""].value_counts().index
    return Results(
        images=len(predictions),
        patients=len(set(predictions.patients)),
        refused=int(predictions.refused.sum()),
        unfamiliar=int((~predictions.familiar).sum()),
        prevalence=prevalence,
        within_sources=_within_sources(predictions, labelled, prevalence),
        metrics=_metrics(predictions, labelled),
        referred=_levels(screening, prevalence),
        not_cleared=_levels(kept, prevalence),
        findings={name: _levels(condition, own_prevalence) for name, condition in conditions.items()},
        decisions={
            "per_eye": _decisions_by_truth(screening),
            "per_patient": _decisions_by_truth(by_patient(screening)),
            "by_label": _decisions_by_label(predictions),
        },
        confusion=_confusion(predictions) if predictions.spec.exclusive else None,
        without_retakes=subgroup("without retakes", predictions.decision != RETAKE),
        sources=[subgroup(source, (images.source == source).to_numpy()) for source in by_source],
        slices=[subgroup(part.name, part.rows) for part in slices(images.assign(source=""))],
    )


def labelled_estimates(predictions: Predictions, labelled: Collection[str]) -> dict[str, Estimate]:
    """Return the task's metrics that can be computed, with each mean taken over the labelled diseases that occur."""
    spec = predictions.spec
    found = estimates(predictions, None, CONFIDENCE)
    columns = [column for column in spec.diseases if spec.findings[column] in labelled]
    occurring = [column for column in columns if predictions.patients_with(column)]
    averaged = [spec.findings[column] for column in occurring or columns]

    kept = {}
    for name, estimate in found.items():
        metric, _, finding = name.partition("/")
        is_mean = not finding and not (spec.exclusive and metric in ACROSS_CLASSES)
        parts = [found[f"{metric}/{disease}"] for disease in averaged if f"{metric}/{disease}" in found]
        kept_estimate = mean(parts, CONFIDENCE) if is_mean and parts else estimate
        if (not finding or finding in labelled) and np.isfinite(kept_estimate.interval.value):
            kept[name] = kept_estimate
    return kept


def _metrics(predictions: Predictions, labelled: Collection[str]) -> dict[str, Interval]:
    return {name: found.interval for name, found in labelled_estimates(predictions, labelled).items()}


def _within_sources(pooled: Predictions, labelled: Collection[str], prevalence: float | None) -> WithinSources | None:
    confounds = confounds_in(pooled)
    if not confounds:
        return None
    matched = within_sources(pooled, confounds)
    readings = _levels(referred(matched), prevalence), _levels(not_cleared(matched), prevalence)
    return WithinSources(confounds, _metrics(matched, labelled), *readings)


def _levels(condition: Predictions, prevalence: float | None) -> Levels:
    return Levels(accuracy_of(condition, prevalence), accuracy_of(by_patient(condition), prevalence))


def _decisions_by_truth(screening: Predictions) -> Counts:
    return {name: _count(screening.decision[screening.y_true[:, 0] == truth]) for name, truth in TRUTHS.items()}


def _decisions_by_label(predictions: Predictions) -> Counts:
    has_label = indicators(predictions.images.export_labels)
    return {label: _count(predictions.decision[has_label[label].to_numpy()]) for label in has_label.columns}


def _count(decisions: np.ndarray) -> dict[str, int]:
    return {decision: int((decisions == decision).sum()) for decision in DECISIONS}


def _confusion(predictions: Predictions) -> Counts:
    findings = predictions.spec.findings
    counts = class_confusion(predictions, np.ones((1, len(predictions))))[0].astype(int).tolist()
    rows = [dict(zip((*findings, NO_ANSWER), row, strict=True)) for row in counts]
    return dict(zip(findings, rows, strict=True))
