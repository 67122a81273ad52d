"""Whether a retraining may go on from the run's last weights, and on which images."""

import io
import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import safetensors.torch
from torch import Tensor

from ocuflow.core.storage import bytes_digest
from ocuflow.core.task_spec import UNKNOWN
from ocuflow.inference.package import WEIGHTS
from ocuflow.models import CLASSICAL
from ocuflow.pipeline.jobs import Job
from ocuflow.pipeline.learned import LEARNED, Learned, all_targets
from ocuflow.pipeline.workspace.outputs import last_version
from ocuflow.training.recipe import Recipe

TRAINING = "training.json"

# All four limits count from the last fresh start.
MAX_WARM_STARTS = 4
MAX_GROWTH = 0.3  # of the training images
MAX_CORRECTED = 0.02  # the share of images with a label that was learned otherwise
MAX_CORRECTED_CASES = 0.1  # the same for one finding, as a share of its cases

NEW_REPEATS = 2  # how often a new or relabelled image is shown
MIN_REPLAYED_BATCHES = 20  # so that a few new images cannot pull batch norm's statistics their way


class FreshStart(Exception):
    """The reason why the last weights must not be used."""


@dataclass(frozen=True)
class LastTraining:
    """What the train stage wrote when it last ran."""

    training: dict[str, Any]
    learned: Learned
    weights: bytes


@dataclass(frozen=True)
class WarmStart:
    last: LastTraining
    rows: np.ndarray  # of the training split, for one epoch; none if it holds nothing new
    corrected: np.ndarray  # as `Learned.corrected`, for today's training split
    lineage: dict[str, Any]

    def state_dict(self) -> dict[str, Tensor]:
        return safetensors.torch.load(self.last.weights)


def may_warm_start(job: Job) -> bool:
    """Return whether a run is of a kind that does. Heads are quick to train, and patients may change folds."""
    recipe = job.recipe
    return recipe.warm_start and not recipe.folds and job.parameters["model"] not in ("foundation", *CLASSICAL)


def warm_recipe(recipe: Recipe) -> Recipe:
    changes = {"epochs": 1, "lr": recipe.lr * recipe.warm_lr, "schedule": "cosine", "start_size": None}
    return recipe.model_copy(update=changes)


def read_last_training(root: Path, folder: Path) -> LastTraining | None:
    """Return the version of a run's folder that dvc.lock names, or None if it cannot be had whole."""
    contents = {}
    for name in LEARNED, TRAINING, WEIGHTS:
        content = last_version(root, folder / name)
        if content is None:
            return None
        contents[name] = content
    return LastTraining(json.loads(contents[TRAINING]), Learned.read(io.BytesIO(contents[LEARNED])), contents[WEIGHTS])


def plan_warm_start(job: Job, last: LastTraining) -> WarmStart:
    """Return how to go on from the last weights, or raise `FreshStart`."""
    _check_same_setup(job, last)
    _check_splits(job, last.learned)

    targets = all_targets(job.data)
    old_rows = _old_rows(job.data.split("train").digest, last.learned)
    is_old = old_rows >= 0
    old_targets = np.where(is_old[:, None], last.learned.targets[old_rows], UNKNOWN)
    has_changed = targets != old_targets
    corrected = is_old[:, None] & (last.learned.corrected[old_rows] | (has_changed & (old_targets != UNKNOWN)))
    _check_corrections(corrected, targets, job.data.info.spec.findings)

    earlier = last.training["lineage"].get("warm_start") or {"count": 0, "first_images": len(last.learned.trained)}
    if len(targets) > (1 + MAX_GROWTH) * earlier["first_images"]:
        raise FreshStart(f"the training split has grown by over {MAX_GROWTH:.0%} since the last fresh start")
    is_new = ~is_old | has_changed.any(axis=1)
    count = earlier["count"] + int(is_new.any())
    if count > MAX_WARM_STARTS:
        raise FreshStart(f"the last {MAX_WARM_STARTS} trainings were warm starts")

    new = np.flatnonzero(is_new)
    replayed = _replayed_rows(is_new, job.recipe, count)
    lineage = {
        "weights_digest": last.training["weights_digest"],
        "data_hash": last.training["lineage"]["data_hash"],
        "count": count,
        "first_images": earlier["first_images"],
        "new_images": len(new),
        "replayed_images": len(replayed),
    }
    return WarmStart(last, np.concatenate([new.repeat(NEW_REPEATS), replayed]), corrected, lineage)


def _check_same_setup(job: Job, last: LastTraining) -> None:
    if last.training["setup"] != job.setup_fingerprint:
        raise FreshStart("the run's settings, its findings or the training code have changed")
    if last.training["lineage"]["data_hash"] == job.data.info.data_hash:
        raise FreshStart("the last weights were trained on this very data")
    if last.training["weights_digest"] != bytes_digest(last.weights):
        raise FreshStart("the last training was not written whole")


def _check_splits(job: Job, learned: Learned) -> None:
    if not pd.Series(learned.trained).isin(job.data.split("train").digest).all():
        raise FreshStart("images that the last weights were trained on have left the training split")
    if job.data.split("test").digest.isin(learned.seen).any():
        raise FreshStart("images that the last weights have seen are now in the test split")


def _check_corrections(corrected: np.ndarray, targets: np.ndarray, findings: tuple[str, ...]) -> None:
    if corrected.any(axis=1).mean() > MAX_CORRECTED:
        raise FreshStart(f"the labels of over {MAX_CORRECTED:.0%} of the training images have been corrected")
    for column, finding in enumerate(findings):
        if corrected[:, column].sum() > MAX_CORRECTED_CASES * (targets[:, column] == 1).sum():
            raise FreshStart(f"many labels of {finding} have been corrected")


def _old_rows(digests: pd.Series, learned: Learned) -> np.ndarray:
    """Return each image's row among those of the last training, or -1."""
    rows = {digest: row for row, digest in enumerate(learned.trained.tolist())}
    return np.array([rows.get(digest, -1) for digest in digests])


def _replayed_rows(is_new: np.ndarray, recipe: Recipe, count: int) -> np.ndarray:
    """Return a sample of the old images, which is another one in each warm start."""
    wanted = math.ceil(recipe.warm_replay * is_new.sum())
    if wanted:
        wanted = max(wanted, MIN_REPLAYED_BATCHES * recipe.batch_size)
    return np.random.default_rng([recipe.seed, count]).permutation(np.flatnonzero(~is_new))[:wanted]
