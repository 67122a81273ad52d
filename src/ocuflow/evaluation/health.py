"""Which eyes a task's labels show to be healthy or diseased, and how many patients they are worth."""

import numpy as np

from ocuflow.core.task_spec import TaskSpec


def can_be_healthy(spec: TaskSpec) -> bool:
    """Return whether a task has healthy eyes at all. A choice among diseases has none."""
    return not spec.exclusive or len(spec.abnormal) < len(spec.findings)


def diseased_eyes(spec: TaskSpec, y_true: np.ndarray) -> np.ndarray:
    """Return which images have one of the task's diseases."""
    return (y_true[:, spec.abnormal] == 1).any(axis=1)


def healthy_eyes(spec: TaskSpec, y_true: np.ndarray) -> np.ndarray:
    """Return which images have the healthy label, or are known to have none of the diseases.

    An image whose labels leave that open is neither healthy nor diseased. If all leave it open, as when each source
    labels other findings, those that are free of the diseases looked for stand in, which can only add false alarms.
    """
    is_absent = y_true[:, spec.abnormal] == 0
    healthy = is_absent.all(axis=1)
    possible = ~diseased_eyes(spec, y_true)
    if not spec.exclusive and spec.healthy is not None:
        healthy |= y_true[:, spec.healthy] == 1
        possible &= y_true[:, spec.healthy] != 0  # or it has a disease that the task does not know
    if (healthy & possible).any():
        return healthy & possible
    return is_absent.any(axis=1) & possible


def effective_count(patient_of_image: np.ndarray, weights: np.ndarray | None = None) -> float:
    """Return how many patients some images are worth if each patient's images always agree.

    That is the number of patients if all have equally many images, and less if a few have most (Kish's formula).
    With `weights`, each image counts for so many.
    """
    if not len(patient_of_image):
        return 0
    images = np.bincount(np.unique(patient_of_image, return_inverse=True)[1], weights).astype(float)
    return float(images.sum() ** 2 / (images**2).sum())
