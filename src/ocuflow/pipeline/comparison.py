"""Versions of a task side by side, on the patients whom none of them has seen."""

from collections import defaultdict

import pandas as pd

from ocuflow.core.errors import OcuflowError
from ocuflow.evaluation.intervals import estimates, gain
from ocuflow.evaluation.paired import delong, mcnemar
from ocuflow.evaluation.summary import Evaluation
from ocuflow.pipeline.image_sets import unseen_test
from ocuflow.pipeline.promotion import use_test_set
from ocuflow.pipeline.scoring import predict_images
from ocuflow.pipeline.versions import PackagedVersion, open_version
from ocuflow.pipeline.workspace import Workspace
from ocuflow.registry.history import history
from ocuflow.registry.store import Registry
from ocuflow.reporting.comparison import ComparedVersion, Comparison

NEWEST = 4  # versions shown beside the champion, unless some are named
CONFIDENCE = 0.95


def compare(workspace: Workspace, registry: Registry, task: str, named: list[str]) -> Comparison:
    """Return the comparison of the `named` versions, or of the champion and the newest."""
    settings = workspace.config.tasks[task]
    spec = settings.spec
    numbers = _numbers(registry, task, named)
    opened = {number: open_version(registry, registry.version(task, number)) for number in numbers}
    versions = {number: version for number, version in opened.items() if version.card.spec == spec}
    left_out = [number for number in numbers if number not in versions]
    if not versions or (named and left_out):
        raise OcuflowError(f"{task}: expected versions with the task's present findings, which {left_out} do not have")
    test_set = unseen_test(workspace, task, list(versions.values()))
    if test_set.images.empty:
        raise OcuflowError(f"{task}: no test patient is new to all of versions {numbers}; name fewer")

    champion = registry.champion(task)
    reference = champion if champion in versions else min(versions)
    metric = settings.gates.metric_for(spec)
    aliases = registry.aliases(task)
    predictions = {number: predict_images(one.model, test_set, workspace.cache) for number, one in versions.items()}
    metrics = {number: estimates(table, None, CONFIDENCE) for number, table in predictions.items()}

    def compared(number: int) -> ComparedVersion:
        gained = None
        columns = {}
        if number != reference:
            gained = gain(metrics[number][metric], metrics[reference][metric], CONFIDENCE)
            columns = {spec.findings[column]: column for column in spec.diseases}
        pair = (predictions[number], predictions[reference])
        return ComparedVersion(
            version=number,
            run=versions[number].card.run,
            aliases=sorted(alias for alias, version in aliases.items() if version == number),
            metrics={name: found.interval for name, found in metrics[number].items()},
            gain=gained,
            delong={finding: delong(*pair, column) for finding, column in columns.items()},
            mcnemar={finding: mcnemar(*pair, column) for finding, column in columns.items()},
        )

    caveats = sorted(set().union(*(version.card.caveats for version in versions.values())))
    caveats += [f"Version {number} has other findings and is left out." for number in left_out]
    return Comparison(
        task=task,
        metric=metric,
        reference=reference,
        images=len(test_set.images),
        patients=test_set.images.patient.nunique(),
        consulted=use_test_set(workspace, registry, task),
        versions=[compared(number) for number in versions],
        differences=differences(
            {number: _settings(version) for number, version in versions.items()},
            {number: version.card.run for number, version in versions.items()},
        ),
        history=history(registry, task),
        caveats=caveats,
    )


def differences(settings: dict[int, dict[str, str]], runs: dict[int, str]) -> dict[str, dict[int, str]]:
    """Return each setting in which the versions differ, with its value by version.

    A setting that one kind of run has and another lacks is no difference.
    """
    found = {}
    for name, values in pd.DataFrame(settings).fillna("").to_dict("index").items():
        values_by_run = defaultdict(set)
        for number, value in values.items():
            values_by_run[runs[number]].add(value)
        changed_within_a_run = any(len(seen) > 1 for seen in values_by_run.values())
        if changed_within_a_run or len(set(values.values()) - {""}) > 1:
            found[name] = values
    return found


def _numbers(registry: Registry, task: str, named: list[str]) -> list[int]:
    if named:
        return sorted({int(registry.version(task, which).version) for which in named})
    numbers = set(list(registry.versions(task))[-NEWEST:])
    champion = registry.champion(task)
    if champion:
        numbers.add(champion)
    return sorted(numbers)


def _settings(version: PackagedVersion) -> dict[str, str]:
    """Return what went into a version and where its thresholds lie, as text under dotted names."""
    card = version.card
    thresholds = [f"{threshold:.4g}" for threshold in card.calibration.thresholds]
    promises = card.calibration.promises
    nested = card.lineage | {
        **(vars(promises) if promises else {}),
        "clear_below": f"{card.calibration.clear_below:.4g}",
        "preprocess": vars(card.preprocessing),
        "images": Evaluation.read(version.package).images,
        "precision": card.precision,
        "thresholds": dict(zip(card.spec.findings, thresholds, strict=True)),
    }
    return pd.json_normalize(nested).iloc[0].map(str).to_dict()
