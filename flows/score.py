"""Grading a folder or S3 prefix with a task's champion."""

from prefect import flow

from ocuflow.pipeline.orchestration.clone import open_clone
from ocuflow.pipeline.orchestration.notices import report_failure
from ocuflow.pipeline.orchestration.tasks import as_task, run_ocuflow


@flow(on_failure=[report_failure], on_crashed=[report_failure])
def score(model: str, images: str, out: str) -> None:
    """Write a model's predictions for `images` to `out`. Both are absolute paths on the worker, or s3:// addresses."""
    with open_clone() as clone:
        clone.check_out_latest()
        command = ["predict", f"--out={out}", "--", model, images]
        as_task("predict", run_ocuflow, clone.root, "predict", *command)
