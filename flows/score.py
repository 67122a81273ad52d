"""Grading a folder or S3 prefix with a task's champion."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from prefect import flow, get_run_logger

from ocuflow.core.errors import OcuflowError
from ocuflow.core.storage import read_json
from ocuflow.data.fetching import fetch
from ocuflow.inference.listing import find_files
from ocuflow.pipeline.orchestration.clone import Clone, open_clone
from ocuflow.pipeline.orchestration.notices import report_failure
from ocuflow.pipeline.orchestration.pools import count_workers
from ocuflow.pipeline.orchestration.shards import MIN_SHARD_SIZE, count_shards, run_shards
from ocuflow.pipeline.orchestration.tasks import as_task, run_ocuflow
from ocuflow.records.location import FOLDER_VARIABLE

SHARD_DEPLOYMENT = "score-shard/score-shard"


@flow(on_failure=[report_failure], on_crashed=[report_failure])
def score(
    model: str,
    images: str,
    out: str,
    per_patient: str | None = None,
    patience: float = 300,
    min_shard_size: int = MIN_SHARD_SIZE,
) -> None:
    """Write a model's predictions for `images` to `out`. Both are absolute paths on the worker, or s3:// addresses.

    Every answer is recorded, with its photograph.
    With several workers, each grades a shard of at least `min_shard_size` images. `patience` is how many seconds
    one may send no heartbeat.
    """
    outputs = [f"--out={out}"]
    if per_patient:
        outputs.append(f"--per-patient={per_patient}")
    with open_clone() as clone:
        clone.check_out_latest()
        workers = count_workers(SHARD_DEPLOYMENT) if clone.has_remote else 1
        count = count_shards(count_images(clone, images), workers, min_shard_size) if workers > 1 else 1
        options = [*outputs, f"--records-of={records_root(clone)}"]
        if count > 1:
            model, batch = grade_in_shards(clone, model, images, outputs, count, patience)
            options.append(f"--batch={batch}")
        as_task("predict", run_ocuflow, clone.root, "predict", "shard", "score", *options, "--", model, images)


@flow(name="score-shard")
def score_shard(model: str, images: str, batch: str, index: int, count: int) -> None:
    """Grade one shard for a run of `score`."""
    with open_clone() as clone:
        clone.check_out_latest()
        as_task("grade", grade_shard, clone.root, model, images, batch, count, index)


def records_root(clone: Clone) -> Path:
    """Return the workspace whose records take the answers, unless the worker's environment names others."""
    if not clone.local_workspace and FOLDER_VARIABLE not in os.environ:
        get_run_logger().warning("Photographs are recorded in this worker's clone; set %s to share.", FOLDER_VARIABLE)
    return clone.local_workspace or clone.root


def count_images(clone: Clone, images: str) -> int:
    """Return the number of files to grade, or 0 if they cannot be listed. `predict` finds a prefix fetched."""
    try:
        return len(find_files(fetch(images, clone.workspace.cache / "fetched")).files)
    except (OcuflowError, OSError):  # `predict` will meet the same error, and keep any name in it from Prefect
        return 0


def grade_in_shards(
    clone: Clone, model: str, images: str, outputs: Sequence[str], count: int, patience: float
) -> tuple[str, str]:
    """Have all shards graded by one version of the model, and return that version and the name of the batch."""
    plan_file = clone.workspace.cache / "score-plan.json"
    as_task("plan", run_ocuflow, clone.root, "plan", "shard", "plan-score", *outputs, "--", model, str(plan_file))
    plan = read_json(plan_file)
    get_run_logger().info("Grading with %s in %d shards.", plan["model"], count)
    run_here = partial(grade_shard, clone.root, plan["model"], images, plan["batch"], count)
    try:
        run_shards(SHARD_DEPLOYMENT, plan | {"images": images}, count, run_here, patience)
    except OcuflowError as error:  # such as a remote that takes no writes, which one worker would not need
        get_run_logger().warning("What the shards lack is graded here: %s", error)
    return plan["model"], plan["batch"]


def grade_shard(root: Path, model: str, images: str, batch: str, count: int, index: int) -> None:
    run_ocuflow(root, "grade", "shard", "grade", "--", model, images, batch, str(index), str(count))
