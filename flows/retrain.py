"""Scheduled retraining: fetch, validate, look for drift, train, gate, promote and record."""

from functools import partial

from prefect import flow, get_run_logger

from ocuflow.core.storage import read_json
from ocuflow.pipeline.orchestration.clone import Clone, open_clone
from ocuflow.pipeline.orchestration.notices import publish_table
from ocuflow.pipeline.orchestration.pools import run_on_pool, signs_of_life
from ocuflow.pipeline.orchestration.stages import stale_stages, wait_for_dvc
from ocuflow.pipeline.orchestration.tasks import StageRunner, as_task, command, in_parallel, report_failure
from ocuflow.pipeline.workspace.git import ask
from ocuflow.pipeline.workspace.inputs import dvc_files


@flow(on_failure=[report_failure], on_crashed=[report_failure])
def retrain(patience: float = 300) -> None:
    """`patience` is how many seconds the gpu pool may have no worker, or a training run be silent."""
    with signs_of_life(), open_clone() as clone:
        if clone.home:
            wait_for_dvc(clone.home, get_run_logger().info)
        clone.check_out_latest()
        as_task("pull", clone.pull)
        runner, datasets = StageRunner(clone.root), clone.workspace.config.datasets
        for name in (name for name, dataset in datasets.items() if dataset.origin):
            runner.attempt(f"fetch@{name}", command, clone.root, "step", "fetch", name, blame=f"validate@{name}")
        if stale_stages(clone.root) <= {"report"}:
            get_run_logger().info("Nothing has changed.")
            return runner.finish()

        runner.run(runner.stages("watch", "generate", "validate", "preprocess", "label"))
        for name in (name for name in datasets if not runner.can_run(f"validate@{name}")):
            ask(clone.root, "checkout", "--", f"{datasets[name].path}.dvc")  # bad data becomes no version
        commit = as_task("record data", clone.publish, "Record the data for retraining")
        for stage in filter(runner.can_run, runner.stages("label")):
            runner.attempt(stage.replace("label", "drift", 1), report_drift, clone, stage.partition("@")[2])

        if clone.home:
            runner.run(runner.stages("train", "evaluate"))
        else:
            runs = [stage.partition("@")[2] for stage in filter(runner.can_run, runner.stages("train"))]
            in_parallel([partial(train_elsewhere, runner, clone, run, commit, patience) for run in runs])

        runner.run(runner.stages("members", "blend", "share"))

        # Before promotion, so that no champion ever lacks the commit that reproduces it.
        commit = as_task("record models", clone.publish, "Record the trained models")
        runner.run(runner.stages("promote", "report"), {"OCUFLOW_LOCK_COMMIT": commit})
        as_task("record verdicts", clone.publish, "Record the verdicts")
        runner.finish()


@flow
def train(run: str, commit: str) -> None:
    """One run's training and evaluation, on a worker that shares only git and the DVC remote."""
    with signs_of_life(), open_clone() as clone:
        clone.check_out(commit)
        config, stages = clone.workspace.config, stages_of(run)
        name = config.runs[run].task
        data = f"preprocess@{config.tasks[name].dataset}", f"label@{name}"
        as_task("pull", clone.pull, *data, *dvc_files(clone.root, config.runs[run]), *stages)
        runner = StageRunner(clone.root)
        runner.run(stages, {"OCUFLOW_SHARE_CHECKPOINTS": "1"})
        runner.finish()
        as_task("record", clone.publish, f"Train {run}", f"ocuflow/runs/{run}", *stages)


def stages_of(run: str) -> list[str]:
    return [f"train@{run}", f"evaluate@{run}"]


def train_elsewhere(runner: StageRunner, clone: Clone, run: str, commit: str, patience: float) -> None:
    stages = stages_of(run)
    if stale_stages(clone.root, *stages):
        runner.attempt(stages[0], run_on_pool, "train/train", {"run": run, "commit": commit}, patience)
        if runner.can_run(stages[0]):
            runner.attempt(stages[1], clone.adopt, f"ocuflow/runs/{run}", stages, [f"results/runs/{run}"])


def report_drift(clone: Clone, name: str) -> None:
    command(clone.root, "step", "drift", name)
    drift = read_json(clone.workspace.cache / "drift" / f"{name}.json")
    get_run_logger().info(drift["text"])
    publish_table(f"drift-{name}", drift["text"], drift["rows"])
