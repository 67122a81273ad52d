"""Encoding a foundation run's images on several workers, and sharing their features through the DVC remote.

Features are only a cache. Whatever fails here is logged, and the stage that needs them encodes what it lacks.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from prefect import flow, get_run_logger

from ocuflow.core.errors import OcuflowError
from ocuflow.core.storage import read_json
from ocuflow.pipeline.orchestration.clone import Clone, open_clone
from ocuflow.pipeline.orchestration.pools import count_workers
from ocuflow.pipeline.orchestration.shards import count_shards, run_shards
from ocuflow.pipeline.orchestration.shared_features import SharedFeatures
from ocuflow.pipeline.orchestration.tasks import as_task, run_ocuflow

SHARD_DEPLOYMENT = "encode/encode"


@flow
def encode(stage: str, run: str, commit: str, index: int, count: int) -> None:
    """Encode one shard of the images that a run's `train` or `evaluate` stage needs at a commit."""
    with open_clone() as clone:
        clone.check_out(commit)
        as_task("pull", clone.pull, *clone.training_inputs(run))
        as_task("encode", encode_shard, clone.root, stage, run, count, index)


def encode_shard(root: Path, stage: str, run: str, count: int, index: int) -> None:
    run_ocuflow(root, f"encode@{run}", "shard", "encode", "--", stage, run, str(index), str(count))


def has_cached_features(clone: Clone, run: str) -> bool:
    """Return whether a run learns from a frozen encoder's features, which it cannot if its images are augmented."""
    config = clone.workspace.config
    return config.runs[run].model == "foundation" and not config.recipe_of(run).augment


def encode_ahead(clone: Clone, stage: str, run: str, commit: str, patience: float, min_shard_size: int) -> bool:
    """Pull the features that a run's stage needs, after having the pool encode them if many are missing.

    Return whether the stage uses features that workers share.
    """
    plan = clone.workspace.cache / "encoding-plan.json"
    command = ["shard", "plan-encode", "--", stage, run, str(plan)]
    with _failure_only_logged():
        as_task(f"pull features@{run}", run_ocuflow, clone.root, f"features@{run}", *command)
        missing = read_json(plan)
        if missing is None:
            return False
        count = count_shards(missing, count_workers(SHARD_DEPLOYMENT), min_shard_size)
        if count > 1:
            parameters = {"stage": stage, "run": run, "commit": commit}
            run_here = partial(encode_shard, clone.root, stage, run, count)
            run_shards(SHARD_DEPLOYMENT, parameters, count, run_here, patience)
            as_task(f"pull shards@{run}", run_ocuflow, clone.root, f"features@{run}", *command)
    return True


def pull_features(clone: Clone) -> None:
    """Fetch all the features that other workers have shared."""
    if not clone.shares_features:
        return
    with _failure_only_logged():
        pulled = SharedFeatures(clone.workspace).pull()
        get_run_logger().info("Pulled the features of %d images.", pulled)


def push_features(clone: Clone) -> None:
    """Share all the features that this worker has."""
    if not clone.shares_features:
        return
    with _failure_only_logged():
        pushed = SharedFeatures(clone.workspace).push()
        get_run_logger().info("Pushed the features of %d images.", pushed)


@contextmanager
def _failure_only_logged() -> Iterator[None]:
    try:
        yield
    except (OcuflowError, OSError) as error:
        get_run_logger().warning("Features were not shared, so images may be encoded again: %s", error)
