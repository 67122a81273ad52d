"""Grading a folder or S3 prefix with a task's champion."""

from prefect import flow

from ocuflow.pipeline.orchestration.clone import open_clone
from ocuflow.pipeline.orchestration.tasks import as_task, command, report_failure


@flow(on_failure=[report_failure], on_crashed=[report_failure])
def score(model: str, images: str, out: str) -> None:
    """`images` and `out` are absolute paths on the worker, or s3:// addresses."""
    with open_clone() as clone:
        clone.check_out_latest()
        as_task("predict", command, clone.root, "predict", f"--out={out}", "--", model, images)
