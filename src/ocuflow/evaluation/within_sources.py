"""Judging a model on what its images' sources could not have told it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ocuflow.core.task_spec import UNKNOWN
from ocuflow.data.balancing import evidence
from ocuflow.data.confounds import (
    Confound,
    chance_auc,
    describe_confounds,
    find_confounds,
    predictive_auc,
    sources_of,
)
from ocuflow.evaluation.checks import Check, above, at_least
from ocuflow.evaluation.intervals import estimates
from ocuflow.evaluation.predictions import Predictions


def confounds_in(predictions: Predictions) -> tuple[Confound, ...]:
    """Return the confounds of a table that stands alone. A task's splits have `TaskData.confounds`."""
    return find_confounds(predictions.images, predictions.y_true, predictions.spec.findings)


def is_evidence(predictions: Predictions, confounds: Sequence[Confound]) -> np.ndarray:
    """Return, for each image and finding, whether its label is known and counts within sources."""
    return evidence(predictions.images, predictions.y_true, predictions.spec, confounds)


def within_sources(predictions: Predictions, confounds: Sequence[Confound], lenient: bool = False) -> Predictions:
    """Return the table in which each confounded finding is equally common in every source. It may have no rows.

    Two models' tables of the same images keep the same rows. `lenient` is for fitting, and never for a figure: a
    finding that no source has on both sides then keeps its labels.
    """
    if not confounds:
        return predictions
    counts = evidence(predictions.images, predictions.y_true, predictions.spec, confounds, lenient)
    y_true = np.where(counts, predictions.y_true, UNKNOWN).astype(np.int8)
    return replace(predictions, y_true=y_true)[np.flatnonzero(counts.any(axis=1))]


def confound_caveats(confounds: Sequence[Confound], waiver: str | None = None) -> tuple[str, ...]:
    """Return what every result from confounded data must say."""
    if not confounds:
        return ()
    named = f"{describe_confounds(confounds)} in the data of this model, so its figures are those within sources."
    return (named, waiver_caveat(waiver)) if waiver else (named,)


def waiver_caveat(reason: str) -> str:
    return f"The confound is waived, so the gates accept what the camera alone could show. Reason: {reason}"


def confound_check(
    within: Predictions, confounds: Sequence[Confound], is_waiver_late: bool = False, data: str = ""
) -> Check:
    """Return the check that some source has both sides of each confounded finding. Its detail names the confounds.

    `is_waiver_late` says that the task has a waiver which the model's card does not show.
    `data` names an external dataset.
    """
    sources = sources_of(within.images)
    columns = [within.spec.findings.index(confound.finding) for confound in confounds]
    fewest = min(len(set(sources[within.y_true[:, column] == 1])) for column in columns)
    detail = describe_confounds(confounds) + (f" in {data}." if data else ".")
    if is_waiver_late:
        detail += " The waiver does not cover this version, whose card lacks it; package or import it again."
    return at_least("confound", "sources with both classes", fewest, 1, detail)


def waived_check(pooled: Predictions, confounds: Sequence[Confound], reason: str) -> Check:
    """Return `confound_check` as waived, with the reason and with what the model shows within sources."""
    within = within_sources(pooled, confounds)
    check = confound_check(within, confounds)
    found = estimates(within, ["auc"])
    shown = f"Within sources the model's AUC is {found['auc'].interval if found else 'not computable'}."
    return replace(check, outcome="waived", detail=f"{check.detail} {shown} {waiver_caveat(reason)}")


def camera_checks(predictions: Predictions, confounds: Sequence[Confound], confidence: float) -> Iterator[Check]:
    """Yield, for each disease that the source hints at, the check that a model is clearly better than the source alone.

    `predictions` are those within sources. A hint that is too weak to be a confound is still in them.
    """
    spec = predictions.spec
    sources = sources_of(predictions.images)
    confounded = {confound.finding for confound in confounds}
    limits = {}
    for column in spec.diseases:
        targets = predictions.y_true[:, column]
        source_alone = predictive_auc(sources, targets, predictions.patients)
        is_confounded = spec.findings[column] in confounded or spec.against in confounded
        if is_confounded or source_alone > chance_auc(targets, predictions.patients):
            limits[f"auc/{spec.findings[column]}"] = round(float(np.fmax(source_alone, 0.5)), 3)
    found = estimates(predictions, ["auc"], confidence) if limits else {}
    for name, limit in limits.items():
        low = found[name].interval.low if found else np.nan
        detail = f"{found[name].interval} on {len(predictions):,} images" if found else ""
        yield above("camera", f"{name} against the source alone, lower bound", low, limit, detail)
