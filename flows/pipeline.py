"""`dvc repro` as a flow, in the workspace itself: `ocuflow flow`."""

from pathlib import Path

from prefect import flow, get_run_logger

from ocuflow.pipeline.orchestration.notices import report_failure
from ocuflow.pipeline.orchestration.stages import wait_for_dvc
from ocuflow.pipeline.orchestration.tasks import StageRunner


@flow(on_failure=[report_failure], on_crashed=[report_failure])
def pipeline(root: Path) -> None:
    """Bring every stage of the workspace in `root` up to date."""
    wait_for_dvc(root, get_run_logger().info)
    runner = StageRunner(root)
    runner.find_stale(runner.stages())
    runner.run(runner.stages())
    runner.raise_failures()
