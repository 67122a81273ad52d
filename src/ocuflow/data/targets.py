"""A task's view of a manifest."""

import numpy as np
import pandas as pd

from ocuflow.core.task_spec import UNKNOWN, TaskSpec
from ocuflow.data.manifest import indicators

ANY_DISEASE = "any disease"  # a finding that every image has which lacks the task's `against` label


def targets_of(manifest: pd.DataFrame, spec: TaskSpec) -> np.ndarray:
    """1, 0 or UNKNOWN for each image and finding."""
    present = indicators(manifest.labels, spec.findings)
    if ANY_DISEASE in present and spec.against:
        present[ANY_DISEASE] = (manifest.labels != "") & ~_healthy(manifest, spec.against)
    return np.where(indicators(manifest.unknown, spec.findings), UNKNOWN, present).astype(np.int8)


def select(manifest: pd.DataFrame, spec: TaskSpec) -> pd.DataFrame:
    """The rows whose labels answer the question."""
    targets = targets_of(manifest, spec)
    answered = (targets == 1).sum(axis=1) == 1 if spec.exclusive else (targets != UNKNOWN).any(axis=1)
    if spec.kind == "binary" and spec.against:
        answered &= (targets[:, 0] == 1) | _healthy(manifest, spec.against)
    return manifest[answered].reset_index(drop=True)


def _healthy(manifest: pd.DataFrame, against: str) -> np.ndarray:
    return indicators(manifest.labels, [against]).to_numpy()[:, 0]
