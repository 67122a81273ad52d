"""Encoding a run's images ahead of the stage that needs them, in shards that several workers can take at once."""

from collections.abc import Collection
from pathlib import Path

import numpy as np

from ocuflow.core.console import out
from ocuflow.core.storage import write_json
from ocuflow.data.task import TaskData
from ocuflow.models.foundation import Foundation
from ocuflow.pipeline.jobs import create_job
from ocuflow.pipeline.orchestration.shared_features import SharedFeatures
from ocuflow.pipeline.workspace import Workspace
from ocuflow.training.batches import ImageDataset
from ocuflow.training.cached_features import CachedFeatures, open_features
from ocuflow.training.hardware import choose_hardware

SPLITS = {"train": ("train", "val"), "evaluate": ("val", "test")}  # that each stage passes through the encoder


def plan_encoding(workspace: Workspace, stage: str, run: str, plan: Path) -> None:
    """Pull the features that a run's stage needs, and write to `plan` how many pictures are still to be encoded.

    That is null for training on an accelerator, which encodes in seconds and shares nothing.
    """
    if stage == "train" and choose_hardware(workspace.config.recipe_of(run).device).device.type != "cpu":
        write_json(plan, None)
        return
    features = _run_features(workspace, run, SPLITS[stage])
    wanted = {_file_name(features, row) for row in features.missing_rows()}
    pulled = SharedFeatures(workspace).pull(wanted)
    missing = len(wanted) - pulled
    out.print(f"Features of {len(features.digests):,} images: {pulled:,} pulled, {missing:,} to be encoded.")
    write_json(plan, missing)


def encode_shard(workspace: Workspace, stage: str, run: str, index: int, count: int) -> None:
    """Give the DVC remote the features of one shard's pictures. A picture is in the same shard on any machine."""
    features = _run_features(workspace, run, SPLITS[stage])
    shared = SharedFeatures(workspace)
    names = [_file_name(features, row) for row in range(len(features.digests))]
    in_shard = [row for row, digest in enumerate(features.digests) if int(digest, 16) % count == index]
    needed = {names[row] for row in in_shard} - shared.remote_sizes().keys()
    rows = [row for row in features.missing_rows() if names[row] in needed]
    features.encode(rows)
    shared.push(needed, in_use=set(names))
    out.print(f"Shard {index + 1} of {count}: encoded {len(rows):,} images.")


def _run_features(workspace: Workspace, run: str, splits: Collection[str]) -> CachedFeatures:
    """Return the features of some splits of a foundation run's task, as a package computes them."""
    config = workspace.config
    data = TaskData.read(workspace.task(config.runs[run].task))
    job = create_job(workspace, data, config, run)
    network = job.network()
    assert isinstance(network, Foundation)
    images = data.images[data.images.split.isin(splits)]
    no_targets = np.zeros((len(images), 0))
    dataset = ImageDataset(data.open_images(job.stores, images), no_targets, job.size)
    return open_features(network.frozen, dataset, choose_hardware("cpu"), job.cache)


def _file_name(features: CachedFeatures, row: int) -> str:
    path = features.cache.path(features.digests[row])
    return f"{path.parent.name}/{path.name}"
