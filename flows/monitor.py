"""Scheduled monitoring: report on every task that has answers, post new alerts, and perhaps start a retraining."""

from prefect import flow, get_run_logger

from ocuflow.monitoring import tables
from ocuflow.monitoring.alerts import act_on_alerts
from ocuflow.monitoring.settings import Monitoring
from ocuflow.pipeline.monitoring import answered_tasks, monitor_task, post_alerts, settings_of
from ocuflow.pipeline.orchestration.clone import open_clone
from ocuflow.pipeline.orchestration.notices import publish_summary, report_failure
from ocuflow.pipeline.orchestration.pools import submit
from ocuflow.pipeline.orchestration.tasks import as_task
from ocuflow.pipeline.workspace import Workspace
from ocuflow.records.location import has_records
from ocuflow.records.store import Records, open_records


@flow(on_failure=[report_failure], on_crashed=[report_failure])
def monitor() -> None:
    """Look at the recorded answers of every task, with the settings that are committed."""
    with open_clone() as clone:
        clone.check_out_latest()
        settings = settings_of(clone.workspace)
        root = clone.local_workspace
    if not has_records(root):
        publish_summary("monitor", "No answer has been recorded yet.")
        return
    records = as_task("open the records", open_records, root)
    workspace = Workspace(root) if root else None  # a clone that has not pulled knows no test patient
    tasks = answered_tasks(records)
    for task in tasks:
        as_task(f"monitor@{task}", report_on, records, workspace, task, settings)
    if settings.retrain and act_on_alerts(records, tasks, lambda: submit("retrain/retrain", {})):
        get_run_logger().info("Started a retraining.")


def report_on(records: Records, workspace: Workspace | None, task: str, settings: Monitoring) -> None:
    report = monitor_task(records, workspace, task, settings)
    post_alerts(records, task, get_run_logger().warning)
    text = " ".join([tables.headline(report), *tables.alert_lines(report), *tables.remarks(report)])
    get_run_logger().info(text)
    weeks = tables.weeks_table(tables.worth_showing(report))
    publish_summary(f"monitor-{task}", text, [dict(zip(weeks.header, row, strict=True)) for row in weeks.rows])
