"""`dvc repro` as a flow, in the workspace itself: `ocuflow flow`."""

from pathlib import Path

from prefect import flow, get_run_logger

from ocuflow.orchestration.stages import wait_for_dvc
from ocuflow.orchestration.tasks import Progress, report_failure


@flow(on_failure=[report_failure], on_crashed=[report_failure])
def pipeline(root: Path) -> None:
    wait_for_dvc(root, get_run_logger().info)
    progress = Progress(root)
    progress.run(progress.stages())
    progress.finish()
