"""The targets of a task, from a manifest's labels."""

import numpy as np
import pandas as pd

from ocuflow.core.task_spec import UNKNOWN, TaskSpec
from ocuflow.data.manifest import indicators

ANY_DISEASE = "any disease"  # a finding that every image has which lacks the task's `against` label


def targets_of(manifest: pd.DataFrame, spec: TaskSpec) -> np.ndarray:
    """Return 1, 0 or UNKNOWN for each image and finding."""
    present = indicators(manifest.labels, spec.findings)
    if ANY_DISEASE in present and spec.against:
        present[ANY_DISEASE] = (manifest.labels != "") & ~_is_healthy(manifest, spec.against)
    return np.where(indicators(manifest.unknown, spec.findings), UNKNOWN, present).astype(np.int8)


def select(manifest: pd.DataFrame, spec: TaskSpec) -> pd.DataFrame:
    """Return the rows that have a label for the task."""
    targets = targets_of(manifest, spec)
    has_one_class = (targets == 1).sum(axis=1) == 1
    has_any_target = (targets != UNKNOWN).any(axis=1)
    is_labelled = has_one_class if spec.exclusive else has_any_target
    if spec.kind == "binary" and spec.against:
        is_labelled &= (targets[:, 0] == 1) | _is_healthy(manifest, spec.against)
    return manifest[is_labelled].reset_index(drop=True)


def _is_healthy(manifest: pd.DataFrame, against: str) -> np.ndarray:
    return indicators(manifest.labels, [against]).to_numpy()[:, 0]
