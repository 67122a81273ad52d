"""Measuring a registered version for each of its task's gates."""

import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from ocuflow.data.archives import Files, locate
from ocuflow.evaluation import gates
from ocuflow.evaluation.gates import Check, at_most, holds
from ocuflow.evaluation.predictions import Predictions
from ocuflow.evaluation.slices import slices
from ocuflow.evaluation.summary import Evaluation
from ocuflow.pipeline.config import Task
from ocuflow.pipeline.scoring import ImageSet, PackagedVersion, predict_images, unseen_test
from ocuflow.pipeline.workspace import Workspace

MAX_GAP = 0.001  # between a packaged model's probability and the evaluated one
MEAN_GAP = 0.01  # in int8, where another processor's rounding grows from layer to layer and can move a few by far more
LATENCY_IMAGES = 15


def run_gates(
    workspace: Workspace, name: str, challenger: PackagedVersion, champion: PackagedVersion | None
) -> Iterator[Check]:
    task = workspace.config.tasks[name]
    rules, spec = task.gates, task.spec
    if challenger.card.spec != spec:
        yield holds("answers the task's present question", False)
        return
    cohort = unseen_test(workspace, name, [challenger])
    predictions = predict_images(challenger.model, cohort, workspace.cache)
    refused = predictions.refused
    yield from gates.enough_patients(predictions, rules.min_patients)
    yield from gates.floors(predictions, rules.floors_for(spec), rules.confidence)
    yield _agreement(challenger, cohort, predictions)
    if rules.max_shortcuts is not None:
        for finding, share in _shortcuts(challenger, cohort, predictions).items():
            yield at_most(f"share of {finding} heat on the rim or outside", share, rules.max_shortcuts)
    yield at_most("share of images refused", refused.mean() if len(refused) else np.nan, rules.max_refused)
    if rules.max_latency_ms:
        yield at_most("milliseconds an image", _latency(challenger, cohort), rules.max_latency_ms)
    if rules.outside:
        yield from _outside_checks(workspace, task, challenger)
    if champion and champion.card.spec != spec:
        yield holds("the champion answers the same question", False)
    elif champion:
        common = unseen_test(workspace, name, [challenger, champion])
        new = predict_images(challenger.model, common, workspace.cache)
        old = predict_images(champion.model, common, workspace.cache)
        if len(new) < len(predictions):
            yield from (
                replace(c, name=f"{c.name}, unseen by both") for c in gates.enough_patients(new, rules.min_patients)
            )
        yield from gates.compare_to_champion(new, old, slices(common.images), rules)


def _outside_checks(workspace: Workspace, task: Task, challenger: PackagedVersion) -> Iterator[Check]:
    from ocuflow.pipeline.external import external_images  # the readers are slow to import

    for dataset, wanted in task.gates.outside.items():
        images = external_images(workspace, dataset, task.spec, challenger.seen_images.seen.astype(str).tolist())
        checks = gates.floors(predict_images(challenger.model, images, workspace.cache), wanted, task.gates.confidence)
        yield from (replace(check, name=f"{check.name} on {dataset}") for check in checks)


def _shortcuts(challenger: PackagedVersion, cohort: ImageSet, predictions: Predictions) -> dict[str, float]:
    """As measured when the version was packaged; for a package of format 1, now."""
    if measured := Evaluation.read(challenger.package).heatmaps:
        return measured.shortcuts
    from ocuflow.explain.explained_images import ExplainedImages
    from ocuflow.explain.explainer import Explainer
    from ocuflow.explain.scores import shortcuts

    images = Files(cohort.root, cohort.images.image.tolist(), challenger.model.card.preprocessing)
    return shortcuts(ExplainedImages(Explainer(challenger.model), images, predictions))


def _agreement(challenger: PackagedVersion, cohort: ImageSet, predictions: Predictions) -> Check:
    evidence = challenger.seen_images
    evaluated = pd.DataFrame(evidence.probabilities, evidence.tested.astype(str)).groupby(level=0).first()
    shared = cohort.images.digest.isin(evaluated.index).to_numpy()
    gaps = np.abs(predictions.probabilities[shared] - evaluated.loc[cohort.images.digest[shared]].to_numpy())
    gaps = gaps[~np.isnan(gaps)]
    measure, limit = (np.mean, MEAN_GAP) if challenger.card.precision == "int8" else (np.max, MAX_GAP)
    return at_most("packaged against evaluated probabilities", measure(gaps) if gaps.size else np.nan, limit)


def _latency(challenger: PackagedVersion, cohort: ImageSet) -> float:
    """The median from file to answer, one image at a time."""
    times = []
    for image in cohort.images.image[:LATENCY_IMAGES]:
        start = time.perf_counter()
        challenger.model.read(locate(cohort.root, image))
        times.append(1000 * (time.perf_counter() - start))
    return float(np.median(times)) if times else np.nan
