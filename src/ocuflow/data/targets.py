"""The targets of a task, from a manifest's labels."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from ocuflow.core.task_spec import UNKNOWN, TaskSpec
from ocuflow.data.manifest import EXTRA_COLUMNS, indicators, join_indicators

ANY_DISEASE = "any disease"  # a finding that every image has which lacks the task's `against` label


def targets_of(manifest: pd.DataFrame, spec: TaskSpec) -> np.ndarray:
    """Return 1, 0 or UNKNOWN for each image and finding."""
    present = indicators(manifest.labels, spec.findings)
    if ANY_DISEASE in present and spec.against:
        present[ANY_DISEASE] = (manifest.labels != "") & ~_is_healthy(manifest, spec.against)
    return np.where(indicators(manifest.unknown, spec.findings), UNKNOWN, present).astype(np.int8)


def select(manifest: pd.DataFrame, spec: TaskSpec) -> pd.DataFrame:
    """Return the rows that have a label for the task."""
    return manifest[_is_labelled(manifest, spec)].reset_index(drop=True)


def task_rows(
    manifest: pd.DataFrame, spec: TaskSpec, auxiliary: Sequence[str] = (), known: Collection[str] | None = None
) -> pd.DataFrame:
    """Return the rows of a dataset that a task can use, with only the task's labels in `labels` and `unknown`.

    `known` are the labels that the dataset gives, by default all. Any other is unknown for every image.
    """
    names = task_labels(spec, auxiliary)
    present, unknown = label_states(manifest, names)
    if known is not None:
        unknown[[name for name in names if name not in known]] = True
    if ANY_DISEASE in names and spec.against:
        present[ANY_DISEASE] |= (manifest.labels != "") & ~present[spec.against]  # a grader may have said so
        is_named_diseased = present[ANY_DISEASE] & indicators(manifest.unknown, [spec.against])[spec.against]
        unknown[ANY_DISEASE] = unknown[spec.against] & ~is_named_diseased
    if spec.exclusive:  # an image that is in one class is in no other
        unknown.loc[present[list(spec.findings)].any(axis=1), list(spec.findings)] = False
    rows = manifest.assign(labels=join_indicators(present & ~unknown), unknown=join_indicators(unknown))
    rows = rows.drop(columns=EXTRA_COLUMNS, errors="ignore")

    names_healthy_eyes = known is None or spec.against in known
    is_used = _is_labelled(rows, spec if names_healthy_eyes else replace(spec, against=None))
    if spec.kind == "multilabel" and auxiliary:  # an image may teach through its auxiliary labels alone
        is_used |= ((rows.split == "train") & ~unknown[list(auxiliary)].all(axis=1)).to_numpy()
    return rows[is_used].reset_index(drop=True)


def task_labels(spec: TaskSpec, auxiliary: Sequence[str] = ()) -> list[str]:
    """Return every label that a task reads, each once."""
    return list(dict.fromkeys(filter(None, [*spec.findings, spec.against, *auxiliary])))


def label_states(manifest: pd.DataFrame, names: Sequence[str]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return which images have each label, extra ones included, and for which it is unknown."""
    extra = manifest.reindex(columns=EXTRA_COLUMNS, fill_value="")  # the manifests of release 0.2.1 have none
    present = indicators(manifest.labels, names) | indicators(extra.extra_labels, names)
    unknown = indicators(manifest.unknown, names) | indicators(extra.extra_unknown, names)
    return present & ~unknown, unknown


def _is_labelled(manifest: pd.DataFrame, spec: TaskSpec) -> np.ndarray:
    targets = targets_of(manifest, spec)
    has_one_class = (targets == 1).sum(axis=1) == 1
    has_any_target = (targets != UNKNOWN).any(axis=1)
    is_labelled = has_one_class if spec.exclusive else has_any_target
    if spec.kind == "binary" and spec.against:
        is_labelled &= (targets[:, 0] == 1) | _is_healthy(manifest, spec.against)
    return is_labelled


def _is_healthy(manifest: pd.DataFrame, against: str) -> np.ndarray:
    return indicators(manifest.labels, [against]).to_numpy()[:, 0]
