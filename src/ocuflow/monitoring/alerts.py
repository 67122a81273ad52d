"""Turning findings into alerts: one for each event, however long it goes on and however often it is looked at."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta

from filelock import FileLock
from sqlalchemy import select, update

from ocuflow.monitoring.changes import ALL_SOURCES, NEW_CAMERA, UNFAMILIAR, Finding
from ocuflow.records.monitoring_tables import Alert
from ocuflow.records.schema import now
from ocuflow.records.store import Records

OF_CAMERA = (NEW_CAMERA, UNFAMILIAR)
QUIET = timedelta(weeks=4)  # without a finding, after which the next is a new event
MAX_DELAY = timedelta(weeks=2)  # after which an alert is too old to deliver or to act on


def raise_alerts(records: Records, task: str, findings: Sequence[Finding]) -> list[Alert]:
    """Record the findings that begin an event, and return their alerts. The findings come oldest first."""
    raised = []
    with records.write() as session:
        alerts = list(session.scalars(select(Alert).filter_by(task=task).order_by(Alert.id)))
        for finding in findings:
            alert = alert_for(finding, alerts)
            if alert:
                alert.task = task
                alerts.append(alert)
                raised.append(alert)
        session.add_all(raised)
    return raised


def alert_for(finding: Finding, earlier: Sequence[Alert]) -> Alert | None:
    """Return a finding's new alert, or None after noting in an earlier one that its event goes on.

    All that is found of one subject with no quiet month between is one event. That a camera is new or unfamiliar is
    said only once, and does not keep an event going, since it would hide any later drift of that camera.
    """
    time = finding.time.to_pydatetime().replace(tzinfo=UTC)
    same = [alert for alert in earlier if alert.key.rpartition(" #")[0] == finding.subject]
    is_of_camera = finding.kind in OF_CAMERA and finding.subject != ALL_SOURCES
    if is_of_camera and any(alert.kind in OF_CAMERA for alert in same):
        return None
    if not same or time > same[-1].last_seen_at + QUIET:
        return Alert(key=f"{finding.subject} #{len(same) + 1}", kind=finding.kind, text=finding.text, last_seen_at=time)
    same[-1].last_seen_at = max(same[-1].last_seen_at, time)
    if is_of_camera:
        same[-1].kind = finding.kind
    return None


def read_alerts(records: Records, task: str) -> list[Alert]:
    """Return a task's alerts, the newest first."""
    with records.read() as session:
        return list(session.scalars(select(Alert).filter_by(task=task).order_by(Alert.id.desc())))


def deliver_alerts(records: Records, task: str, send: Callable[[Alert], bool]) -> None:
    """Send each recent alert that has not been delivered. From the first that fails, they wait for the next run."""
    with _turn(records):
        for alert in _recent(records, task):
            if alert.delivered_at:
                continue
            if not send(alert):
                return
            _note(records, [alert], delivered_at=now())


def act_on_alerts(records: Records, tasks: Sequence[str], act: Callable[[], object]) -> bool:
    """Call `act` once if any recent alert has not been acted on, and return whether there was one."""
    with _turn(records):
        waiting = [alert for task in tasks for alert in _recent(records, task) if not alert.acted_at]
        if waiting:
            act()
            _note(records, waiting, acted_at=now())
    return bool(waiting)


def _turn(records: Records) -> FileLock:
    """Return the lock for sending and acting. That of the database would hold up every answer for a slow webhook."""
    return FileLock(records.folder / "alerts.lock")


def _recent(records: Records, task: str) -> list[Alert]:
    return [alert for alert in reversed(read_alerts(records, task)) if alert.raised_at > now() - MAX_DELAY]


def _note(records: Records, alerts: Sequence[Alert], **times: datetime) -> None:
    with records.write() as session:
        session.execute(update(Alert).where(Alert.id.in_([alert.id for alert in alerts])).values(times))
