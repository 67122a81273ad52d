"""A task's view of a manifest."""

import numpy as np
import pandas as pd

from ocuflow.data.manifest import indicators
from ocuflow.runtime.question import UNKNOWN, Question

ANY_DISEASE = "any disease"  # a finding that every image has which lacks the task's `against` label


def targets_of(manifest: pd.DataFrame, question: Question) -> np.ndarray:
    """1, 0 or UNKNOWN for each image and finding."""
    present = indicators(manifest.labels, question.findings)
    if ANY_DISEASE in present and question.against:
        present[ANY_DISEASE] = (manifest.labels != "") & ~_healthy(manifest, question.against)
    return np.where(indicators(manifest.unknown, question.findings), UNKNOWN, present).astype(np.int8)


def select(manifest: pd.DataFrame, question: Question) -> pd.DataFrame:
    """The rows whose labels answer the question."""
    targets = targets_of(manifest, question)
    answered = (targets == 1).sum(axis=1) == 1 if question.exclusive else (targets != UNKNOWN).any(axis=1)
    if question.kind == "binary" and question.against:
        answered &= (targets[:, 0] == 1) | _healthy(manifest, question.against)
    return manifest[answered].reset_index(drop=True)


def _healthy(manifest: pd.DataFrame, against: str) -> np.ndarray:
    return indicators(manifest.labels, [against]).to_numpy()[:, 0]
