"""Monitoring a task with a workspace's settings, and posting its alerts to the webhook."""

from collections.abc import Callable

from sqlalchemy import select

from ocuflow.monitoring.alerts import deliver_alerts
from ocuflow.monitoring.report import Report, monitor
from ocuflow.monitoring.settings import Monitoring
from ocuflow.pipeline.grading import update_cases
from ocuflow.pipeline.orchestration.webhook import post_event
from ocuflow.pipeline.workspace import Workspace
from ocuflow.records.monitoring_tables import Alert
from ocuflow.records.schema import Version
from ocuflow.records.store import Records


def monitor_task(
    records: Records, workspace: Workspace | None, task: str, settings: Monitoring, for_graders: bool = False
) -> Report:
    """Return the report on a task, once its latest answers have been queued for graders."""
    update_cases(records, workspace, task)
    return monitor(records, task, settings, for_graders)


def settings_of(workspace: Workspace | None, weeks: int | None = None) -> Monitoring:
    """Return the settings that params.yaml has now, or the defaults, with another number of weeks if one is given."""
    settings = Workspace(workspace.root).config.monitoring if workspace else Monitoring()
    return settings.model_copy(update={"weeks": weeks or settings.weeks})


def answered_tasks(records: Records) -> list[str]:
    """Return the tasks whose models have recorded an answer."""
    with records.read() as session:
        return sorted(session.scalars(select(Version.task).distinct()))


def post_alerts(records: Records, task: str, warn: Callable[[str], object]) -> None:
    """Post the task's alerts that the webhook has not had yet."""

    def send(alert: Alert) -> bool:
        return post_event(warn, "alert", f"{task}: {alert.text}.", task=task, kind=alert.kind, id=alert.id)

    deliver_alerts(records, task, send)
