"""Scheduled retraining: fetch, validate, look for drift, train, gate, promote and record."""

import os
from functools import partial

from ocuflow.flows.encode import SHARD_DEPLOYMENT, encode_ahead, has_cached_features, pull_features, push_features
from prefect import flow, get_run_logger

from ocuflow.core.storage import read_json
from ocuflow.pipeline.orchestration.clone import Clone, open_clone
from ocuflow.pipeline.orchestration.notices import publish_summary, report_failure
from ocuflow.pipeline.orchestration.pools import count_workers, is_served, submit, wait_for_run
from ocuflow.pipeline.orchestration.shards import MIN_SHARD_SIZE
from ocuflow.pipeline.orchestration.stages import stale_stages, wait_for_dvc
from ocuflow.pipeline.orchestration.tasks import StageRunner, as_task, in_parallel, run_ocuflow

TRAIN_DEPLOYMENT = "train/train"
DATA_STAGES = ("generate", "annotate", "validate", "preprocess", "source", "label")
PACKAGING_STAGES = ("evaluate", "members", "blend", "share")  # they score original files, which GPU workers lack


@flow(on_failure=[report_failure], on_crashed=[report_failure])
def retrain(patience: float = 300, min_shard_size: int = MIN_SHARD_SIZE) -> None:
    """Retrain on whatever has changed, and promote the models that pass the gates.

    `patience` is how many seconds the gpu pool may have no worker, or a run that was sent away send no heartbeat.
    `min_shard_size` is the fewest images that a worker is given to encode.
    """
    with open_clone() as clone:
        if clone.local_workspace:
            wait_for_dvc(clone.local_workspace, get_run_logger().info)
        clone.check_out_latest()
        clone.require_forgetting_committed()
        as_task("pull", clone.pull)
        runner = StageRunner(clone.root)
        fetch_datasets(runner, clone)
        runner.find_stale(runner.stages())
        if runner.stale - {"report"}:
            pull_features(clone)
            commit = prepare_data(runner, clone)
            push_features(clone)  # those of the new images that were compared for drift
            train_models(runner, clone, commit, patience, min_shard_size)
            package_models(runner, clone, commit, patience, min_shard_size)
            promote_models(runner, clone)
            push_features(clone)
        elif not runner.failures:
            get_run_logger().info("Nothing has changed.")
            publish_summary("retrain", "Nothing has changed.")
        runner.raise_failures()


@flow
def train(run: str, commit: str, patience: float = 300, min_shard_size: int = MIN_SHARD_SIZE) -> None:
    """Train one run at a commit, on a worker that shares only git and the DVC remote with the others."""
    with open_clone() as clone:
        clone.check_out(commit)
        stage = f"train@{run}"
        as_task("pull", clone.pull, *clone.training_inputs(run), stage)
        runner = StageRunner(clone.root)
        runner.find_stale([stage])
        train_on_worker(runner, clone, run, commit, patience, min_shard_size)
        runner.raise_failures()
        as_task("record", clone.publish, f"Train {run}", run_branch(run), stage)


def fetch_datasets(runner: StageRunner, clone: Clone) -> None:
    """Bring each watched dataset up to date with its origin. One that cannot be goes no further."""
    for name, dataset in clone.workspace.config.datasets.items():
        if dataset.origin:
            task = f"fetch@{name}"
            runner.attempt(task, run_ocuflow, clone.root, task, "step", "fetch", name, blame=f"validate@{name}")


def prepare_data(runner: StageRunner, clone: Clone) -> str:
    """Run the data stages and look for drift, and return the commit that records the data."""
    runner.run(runner.stages(*DATA_STAGES))
    for name, dataset in clone.workspace.config.datasets.items():
        if not runner.can_run(f"validate@{name}"):
            clone.discard_changes(f"{dataset.path}.dvc")  # bad data becomes no version
    commit = as_task("record data", clone.publish, "Record the data for retraining")
    for task in runner.keys("label"):
        runner.attempt(f"drift@{task}", report_drift, clone, task)
    return commit


def report_drift(clone: Clone, task: str) -> None:
    run_ocuflow(clone.root, f"drift@{task}", "step", "drift", task)
    drift = read_json(clone.workspace.cache / "drift" / f"{task}.json")
    get_run_logger().info(drift["text"])
    publish_summary(f"drift-{task}", drift["text"], drift["rows"])


def train_models(runner: StageRunner, clone: Clone, commit: str, patience: float, min_shard_size: int) -> None:
    """Train on the gpu pool, unless the user's workspace is on this machine or this worker stands in for the pool."""
    if clone.local_workspace:
        runner.run(runner.stages("train"))
    elif os.environ.get("OCUFLOW_TRAIN_ON_CPU") == "1" and not is_served(TRAIN_DEPLOYMENT, patience):
        get_run_logger().warning("The gpu pool has no worker, so this one trains.")
        for run in runner.keys("train"):
            train_on_worker(runner, clone, run, commit, patience, min_shard_size)
    else:
        send = partial(train_on_pool, runner, clone, commit=commit, patience=patience, min_shard_size=min_shard_size)
        in_parallel([partial(send, run) for run in runner.keys("train")])
        pull_features(clone)


def train_on_worker(
    runner: StageRunner, clone: Clone, run: str, commit: str, patience: float, min_shard_size: int
) -> None:
    """Bring a run's training up to date here, sharing its features and checkpoints with the other workers."""
    stage = f"train@{run}"
    uses_shared_features = False
    if clone.shares_features and runner.may_be_stale(stage):
        for trained in clone.workspace.config.recipe_of(run).teacher, run:  # a student trains its teacher first
            if trained and has_cached_features(clone, trained):
                uses_shared_features |= encode_ahead(clone, "train", trained, commit, patience, min_shard_size)
    runner.run([stage], {"OCUFLOW_SHARE_CHECKPOINTS": "1"} if clone.has_remote else None)
    if uses_shared_features:
        push_features(clone)


def package_models(runner: StageRunner, clone: Clone, commit: str, patience: float, min_shard_size: int) -> None:
    """Evaluate, blend and share. Other workers, if there are any, first help to encode the images to be scored."""
    for run in runner.keys("evaluate"):
        needs_features = clone.shares_features and has_cached_features(clone, run)
        if needs_features and runner.may_be_stale(f"evaluate@{run}") and count_workers(SHARD_DEPLOYMENT) > 1:
            encode_ahead(clone, "evaluate", run, commit, patience, min_shard_size)
    runner.run(runner.stages(*PACKAGING_STAGES))


def train_on_pool(
    runner: StageRunner, clone: Clone, run: str, commit: str, patience: float, min_shard_size: int
) -> None:
    """Have the gpu pool bring a run's training up to date, and take its weights."""
    stage = f"train@{run}"

    def send_if_stale() -> bool:
        # The data stages have run since the flow asked, and may have left this run's inputs as they were.
        if not stale_stages(clone.root, stage):
            return False
        parameters = {"run": run, "commit": commit, "patience": patience, "min_shard_size": min_shard_size}
        wait_for_run(submit(TRAIN_DEPLOYMENT, parameters), patience)
        return True

    if runner.may_be_stale(stage) and runner.attempt(stage, send_if_stale):
        runner.attempt(f"import@{run}", clone.import_stages, run_branch(run), [stage], blame=stage)


def promote_models(runner: StageRunner, clone: Clone) -> None:
    # Before promotion, so that no champion ever lacks the commit that reproduces it.
    commit = as_task("record models", clone.publish, "Record the trained models")
    runner.run(runner.stages("promote", "report"), {"OCUFLOW_LOCK_COMMIT": commit})
    as_task("record verdicts", clone.publish, "Record the verdicts")


def run_branch(run: str) -> str:
    return f"ocuflow/runs/{run}"
