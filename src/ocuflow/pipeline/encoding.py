"""Encoding a run's images ahead of its training, in shards that several machines can take at once."""

import numpy as np

from ocuflow.data.task import TaskData
from ocuflow.models.foundation import Foundation
from ocuflow.pipeline.jobs import create_job
from ocuflow.pipeline.workspace import Workspace
from ocuflow.training.batches import ImageDataset
from ocuflow.training.cached_features import CachedFeatures, open_features
from ocuflow.training.hardware import choose_hardware


def run_features(workspace: Workspace, run: str) -> CachedFeatures | None:
    """Return the features of all splits of a run's task, as a package computes them, or None if it needs none."""
    config = workspace.config
    if config.runs[run].model != "foundation" or config.recipe_of(run).augment:
        return None
    data = TaskData.read(workspace.task(config.runs[run].task))
    job = create_job(workspace, data, config, run)
    network = job.network()
    assert isinstance(network, Foundation)
    no_targets = np.zeros((len(data.images), 0))
    dataset = ImageDataset(data.open_images(job.stores, data.images), no_targets, job.size)
    return open_features(network.frozen, dataset, choose_hardware("cpu"), job.cache)


def encode_shard(features: CachedFeatures, index: int, count: int) -> None:
    """Encode those of one shard's pictures that the cache lacks. A picture is in the same shard on any machine."""
    features.encode([row for row in features.missing_rows() if int(features.digests[row], 16) % count == index])
