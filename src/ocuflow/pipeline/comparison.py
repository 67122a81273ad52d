"""Models with the same findings side by side, on the patients whom none of them has seen."""

from collections import defaultdict
from typing import TYPE_CHECKING, TypeAlias

import pandas as pd

from ocuflow.core.errors import OcuflowError
from ocuflow.data.confounds import Confound, describe_confounds
from ocuflow.evaluation.accuracy import CONFIDENCE
from ocuflow.evaluation.external_results import labelled_estimates
from ocuflow.evaluation.intervals import estimates, gain
from ocuflow.evaluation.names import main_metric
from ocuflow.evaluation.paired import delong, mcnemar
from ocuflow.evaluation.predictions import Predictions
from ocuflow.evaluation.summary import Evaluation
from ocuflow.evaluation.within_sources import confounds_in, within_sources
from ocuflow.packaging.label_marks import label_changes
from ocuflow.pipeline.entrants import Entrant, Field, find_entrants
from ocuflow.pipeline.gating import task_confounds
from ocuflow.pipeline.image_sets import ImageSet, unseen_test
from ocuflow.pipeline.promotion import use_test_set
from ocuflow.pipeline.scoring import predict_images
from ocuflow.pipeline.workspace import Workspace
from ocuflow.registry.history import history
from ocuflow.reporting.comparison import ComparedVersion, Comparison

if TYPE_CHECKING:
    from ocuflow.data.mapping import LabelMap
    from ocuflow.pipeline.datasets.exports import Export
    from ocuflow.pipeline.external import Cohort

Key: TypeAlias = int | str

FALLBACK_METRICS = ("auc", "accuracy")  # where an export lacks the labels for the task's own, or has one class


def compare(first: str, others: list[str], export: "Export | None", label_map: "LabelMap") -> Comparison:
    """Return the comparison that the command's arguments ask for: on an export, or else on the task's test set."""
    field = find_entrants(first, others, needs_task=export is None)
    reference = field.reference.key
    spec = field.reference.card.spec
    workspace = Workspace.find()
    cohort = _cohort(field, export, label_map, workspace) if export else None
    image_set = cohort.image_set if cohort else _test_set(field)
    labelled = cohort.findings if cohort else spec.findings

    cache = workspace.cache if workspace else None
    pooled = {entrant.key: predict_images(entrant.model, image_set, cache) for entrant in field.entrants}
    confounds = task_confounds(workspace, field.task) if workspace and not cohort else confounds_in(pooled[reference])
    predictions, notes = _within_sources(pooled, confounds)
    metrics = {}
    for key, table in predictions.items():
        metrics[key] = labelled_estimates(table, labelled) if cohort else estimates(table, None, CONFIDENCE)
    wanted = field.workspace.config.tasks[field.task].gates.metric_for(spec) if field.workspace else main_metric(spec)
    metric = next(name for name in (wanted, *FALLBACK_METRICS) if all(name in own for own in metrics.values()))
    columns = {spec.findings[column]: column for column in spec.diseases if spec.findings[column] in labelled}

    def compared(entrant: Entrant) -> ComparedVersion:
        own = metrics[entrant.key]
        is_reference = entrant.key == reference
        tested = {} if is_reference else columns
        pair = (predictions[entrant.key], predictions[reference])
        return ComparedVersion(
            version=entrant.key,
            run=entrant.card.run,
            aliases=list(entrant.aliases),
            metrics={name: found.interval for name, found in own.items()},
            gain=None if is_reference else gain(own[metric], metrics[reference][metric], CONFIDENCE),
            delong={finding: delong(*pair, column) for finding, column in tested.items()},
            mcnemar={finding: mcnemar(*pair, column) for finding, column in tested.items()},
            labels=None if is_reference else label_changes(field.reference.model.folder, entrant.model.folder),
        )

    consulted = None
    if cohort is None and field.workspace and field.registry:
        consulted = use_test_set(field.workspace, field.registry, field.task)
    caveats = set(cohort.caveats if cohort else ()).union(*(entrant.card.caveats for entrant in field.entrants))
    return Comparison(
        task=field.task,
        metric=metric,
        reference=reference,
        images=len(predictions[reference]),
        patients=len(set(predictions[reference].patients)),
        consulted=consulted,
        versions=[compared(entrant) for entrant in field.entrants],
        differences=differences(
            {entrant.key: _settings(entrant) for entrant in field.entrants},
            {entrant.key: entrant.card.run for entrant in field.entrants},
        ),
        history=history(field.registry, field.task) if field.registry else [],
        caveats=[*notes, *sorted(caveats), *field.notes],
    )


def _cohort(field: Field, export: "Export", label_map: "LabelMap", workspace: Workspace | None) -> "Cohort":
    from ocuflow.pipeline.external import read_cohort  # the readers are slow to import

    return read_cohort([entrant.model for entrant in field.entrants], export, label_map, workspace)


def _test_set(field: Field) -> ImageSet:
    assert field.workspace is not None
    test_set = unseen_test(field.workspace, field.task, [entrant.package for entrant in field.entrants])
    if test_set.images.empty:
        keys = [entrant.key for entrant in field.entrants]
        raise OcuflowError(f"{field.task}: no test patient is new to all of versions {keys}; name fewer")
    return test_set


def _within_sources(
    pooled: dict[Key, Predictions], confounds: tuple[Confound, ...]
) -> tuple[dict[Key, Predictions], list[str]]:
    """Return the tables to compare, and a caveat if there is a confound."""
    if not confounds:
        return pooled, []
    matched = {key: within_sources(table, confounds) for key, table in pooled.items()}
    if any((table.y_true[:, table.spec.abnormal] == 1).any() for table in matched.values()):
        return matched, [f"{describe_confounds(confounds)} in these images, so the figures are within sources."]
    return pooled, [f"{describe_confounds(confounds)}. No source has both classes, so the figures may be the camera's."]


def differences(settings: dict[Key, dict[str, str]], runs: dict[Key, str]) -> dict[str, dict[Key, str]]:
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


def _settings(entrant: Entrant) -> dict[str, str]:
    """Return what went into a model and where its thresholds lie, as text under dotted names."""
    card = entrant.card
    folder = entrant.model.folder
    thresholds = [f"{threshold:.4g}" for threshold in card.calibration.thresholds]
    promises = card.calibration.promises
    nested = card.lineage | {
        **(vars(promises) if promises else {}),
        "clear_below": f"{card.calibration.clear_below:.4g}",
        "preprocess": vars(card.preprocessing),
        "images": Evaluation.read(folder).images if (folder / "evaluation.json").exists() else {},
        "precision": card.precision,
        "thresholds": dict(zip(card.spec.findings, thresholds, strict=True)),
    }
    return pd.json_normalize(nested).iloc[0].map(str).to_dict()
