"""Measuring a registered version for each of its task's gates."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from ocuflow.data.archives import locate
from ocuflow.data.combining import labelled_rows
from ocuflow.data.confounds import Confound, held_out_confounds
from ocuflow.data.targets import targets_of
from ocuflow.evaluation import gates
from ocuflow.evaluation.checks import Check, at_most, holds
from ocuflow.evaluation.operating_point import OperatingPoint
from ocuflow.evaluation.predictions import Predictions
from ocuflow.evaluation.summary import Evaluation
from ocuflow.evaluation.verdict import Change
from ocuflow.evaluation.within_sources import (
    camera_checks,
    confound_check,
    confounds_in,
    waived_check,
    waiver_caveat,
    within_sources,
)
from ocuflow.inference.calibration import Promises
from ocuflow.inference.model import Model
from ocuflow.pipeline.config import Task
from ocuflow.pipeline.datasets.parts import read_parts, task_manifest
from ocuflow.pipeline.image_sets import ImageSet, ungradable_share, unseen_test
from ocuflow.pipeline.scoring import predict_images
from ocuflow.pipeline.versions import PackagedVersion
from ocuflow.pipeline.workspace import Workspace

MAX_GAP = 0.001  # between a packaged model's probability and the evaluated one
MEAN_GAP = 0.01  # in int8, where another processor's rounding grows from layer to layer and can move a few by far more
LATENCY_IMAGES = 15


def change_from(champion: PackagedVersion | None, challenger: PackagedVersion) -> Change:
    """Return what sets the challenger apart from the champion, which decides what it has to show."""
    if champion is None:
        return "weights"
    if champion.version.version == challenger.version.version:
        return "nothing"
    same_weights = champion.version.tags["weights"] == challenger.version.tags["weights"]
    if not same_weights or champion.card.spec != challenger.card.spec:
        return "weights"
    if OperatingPoint.of(champion.card).matches(OperatingPoint.of(challenger.card)):
        return "package"
    return "operating point"


def run_gates(
    workspace: Workspace, name: str, challenger: PackagedVersion, champion: PackagedVersion | None, attempt: int = 1
) -> Iterator[Check]:
    """Yield every check of the task `name`. `attempt` is 2 for the second challenger in a row, and so on."""
    task = workspace.config.tasks[name]
    if challenger.card.spec != task.spec:
        yield holds("task", "has the task's present findings", False)
        return
    confidence = gates.confidence_for(attempt, task.gates.confidence)
    test_set = unseen_test(workspace, name, [challenger])
    pooled = predict_images(challenger.model, test_set, workspace.cache)
    confounds = task_confounds(workspace, name)
    waiver = _waiver(task, challenger) if confounds else None
    if waiver:
        yield waived_check(pooled, confounds, waiver)
        confounds = ()
    predictions = within_sources(pooled, confounds)

    if confounds:
        yield confound_check(predictions, confounds, is_waiver_late=bool(task.gates.waive_confound))
    yield from gates.enough_patients(predictions, task.gates.min_patients)
    for check in gates.floors(predictions, task.gates.floors_for(task.spec), confidence):
        yield replace(check, name=f"{check.name}, sources pooled") if waiver else check
    if not waiver:
        yield from camera_checks(predictions, confounds, confidence)
    yield _package_agrees(challenger, pooled)
    if task.gates.max_shortcuts is not None:
        for finding, share in Evaluation.read(challenger.package).heatmaps.shortcuts.items():
            yield at_most(
                "shortcuts", f"share of {finding} heat on the rim or outside", share, task.gates.max_shortcuts
            )
    left_out = ungradable_share(workspace, name)
    yield gates.refusals(pooled, task.gates.max_refused, left_out)
    calibration = challenger.card.calibration
    if "imported" in challenger.card.lineage:  # its maker's promises may be laxer than the task's
        promises = Promises(task.max_false_alarms, task.max_missed, task.sensitivity)
        calibration = replace(calibration, promises=promises)
    yield from gates.decision_checks(predictions, calibration, task.gates)
    if task.gates.max_latency_ms:
        latency = _median_latency_ms(challenger.model, test_set)
        yield at_most("latency", "milliseconds an image", latency, task.gates.max_latency_ms)
    if task.gates.outside:
        yield from _external_checks(workspace, task, challenger, confidence)
    if champion:
        yield from _champion_checks(workspace, name, challenger, champion, predictions, confounds, attempt)


def task_confounds(workspace: Workspace, name: str) -> tuple[Confound, ...]:
    """Return the findings that the source gives away in a task's datasets, as they were last validated."""
    task = workspace.config.tasks[name]
    parts = read_parts(workspace, name)
    images = labelled_rows(task_manifest(workspace, parts), parts, task.spec, task.auxiliary)
    return held_out_confounds(images, targets_of(images, task.spec), task.spec.findings)


def _waiver(task: Task, challenger: PackagedVersion) -> str | None:
    """Return the reason for the task's waiver, if it has one and the challenger's card shows it."""
    reason = task.gates.waive_confound
    return reason if reason and waiver_caveat(reason) in challenger.card.caveats else None


def _external_checks(
    workspace: Workspace, task: Task, challenger: PackagedVersion, confidence: float
) -> Iterator[Check]:
    from ocuflow.pipeline.external import external_images  # the readers are slow to import

    seen = challenger.seen_images.sketch_by_digest
    for dataset in task.gates.outside:
        images = external_images(workspace, dataset, task.spec, seen, seen.values())
        predictions = predict_images(challenger.model, images, workspace.cache)
        confounds = () if _waiver(task, challenger) else confounds_in(predictions)
        yield from gates.external_checks(predictions, dataset, task.gates, confidence, confounds)


def _champion_checks(
    workspace: Workspace,
    name: str,
    challenger: PackagedVersion,
    champion: PackagedVersion,
    predictions: Predictions,
    confounds: Sequence[Confound],
    attempt: int,
) -> Iterator[Check]:
    """Yield the checks against the champion. `predictions` are the challenger's on its own test set."""
    task = workspace.config.tasks[name]
    change = change_from(champion, challenger)
    if change == "nothing":
        return
    if champion.card.spec != task.spec:
        yield holds("task", "the champion has the same findings", False)
        return

    common = unseen_test(workspace, name, [challenger, champion])
    new = within_sources(predict_images(challenger.model, common, workspace.cache), confounds)
    old = within_sources(predict_images(champion.model, common, workspace.cache), confounds)
    if len(new) < len(predictions):
        for check in gates.enough_patients(new, task.gates.min_patients):
            yield replace(check, name=f"{check.name}, unseen by both")
    promises = challenger.card.calibration.promises
    if change == "weights":
        if promises and not champion.card.calibration.promises:
            yield from gates.ranks_as_well(new, old, task.gates)
        else:
            yield from gates.compare_to_champion(new, old, task.gates, attempt)
        return

    # The same weights rank images alike, so no gain can be asked of them.
    yield gates.same_ranking(new, old, task.gates.margin)
    wanted = promises.sensitivity if promises else task.sensitivity
    if change == "operating point" and wanted:
        yield from gates.reaches_sensitivity(predictions, wanted, task.gates)


def _package_agrees(challenger: PackagedVersion, predictions: Predictions) -> Check:
    """Return the check that the package, given the original files, answers as it did when it was evaluated."""
    stored = challenger.seen_images
    evaluated = pd.DataFrame(stored.probabilities, stored.tested.astype(str)).groupby(level=0).first()
    gaps = np.abs(predictions.probabilities - evaluated.reindex(predictions.images.digest).to_numpy())
    gaps = gaps[~np.isnan(gaps)]  # new images and missing answers have none

    name = "packaged against evaluated probabilities"
    if not gaps.size:
        return at_most("package", name, np.nan, MAX_GAP)
    if challenger.card.precision == "int8":
        return at_most("package", name, gaps.mean(), MEAN_GAP)
    return at_most("package", name, gaps.max(), MAX_GAP)


def _median_latency_ms(model: Model, image_set: ImageSet) -> float:
    """Return the median time from file to answer, one image at a time."""
    times = []
    for image in image_set.images.image[:LATENCY_IMAGES]:
        start = time.perf_counter()
        model.read(locate(image_set.root, image))
        times.append(1000 * (time.perf_counter() - start))
    return float(np.median(times)) if times else np.nan
