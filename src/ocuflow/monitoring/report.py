"""The one computation behind the command, the page and the scheduled flow."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, date, datetime

import pandas as pd
from sqlalchemy import select

from ocuflow.inference.decisions import DECISIONS
from ocuflow.monitoring.agreement import Agreement, agreement
from ocuflow.monitoring.alerts import raise_alerts, read_alerts
from ocuflow.monitoring.changes import ALL_SOURCES, HISTORY_WEEKS, WEEK, Finding, Look, look_for_changes
from ocuflow.monitoring.promises import RECENT_WEEKS, broken_promises
from ocuflow.monitoring.settings import Monitoring
from ocuflow.monitoring.stream import read_stream
from ocuflow.records.schema import Version
from ocuflow.records.store import Records

ALL_GRADES = "all"
BLIND_GRADES = "blind"
STEADY = "none found"
NOT_JUDGED = "too few"
MIN_CROWD = 10  # answers of a week and source, among which one does not show


@dataclass(frozen=True)
class Week:
    """The answers of one week, for one source or for all."""

    week: date  # its Monday
    source: str
    versions: list[str]
    answers: int
    decisions: dict[str, float]  # the share of each
    unfamiliar: float  # the share of photographs whose camera the model does not know
    drift: str  # the kinds of finding, or STEADY or NOT_JUDGED
    agreement: Agreement


@dataclass(frozen=True)
class Standing:
    """A version's agreement with graders over all the weeks shown, for one source or for all."""

    version: str
    source: str
    grades: str  # ALL_GRADES or BLIND_GRADES
    agreement: Agreement
    promised: dict[str, float]  # the highest rates, by their names


@dataclass(frozen=True)
class RaisedAlert:
    kind: str
    text: str
    raised_at: datetime
    last_seen_at: datetime


@dataclass(frozen=True)
class Report:
    task: str
    latest: datetime | None = None  # the time of the latest answer
    alerts: list[RaisedAlert] = field(default_factory=list)  # the newest first
    weeks: list[Week] = field(default_factory=list)  # the oldest first, each starting with ALL_SOURCES
    standings: list[Standing] = field(default_factory=list)  # the version in use first
    withheld: int = 0  # answers that are in no figure, since a grader could work them out

    @property
    def totals(self) -> list[Week]:
        """These are the weeks' rows for all sources together."""
        return [week for week in self.weeks if week.source == ALL_SOURCES]


def monitor(records: Records, task: str, settings: Monitoring, for_graders: bool = False) -> Report:
    """Return how a task's models have done in the weeks up to its latest answer, and record any new alert.

    A report `for_graders` leaves out the answers that wait for a blind grade and have too few others to hide among.
    """
    answers = read_stream(records, task, max(settings.weeks, RECENT_WEEKS) + HISTORY_WEEKS)
    if answers.empty:
        return Report(task)
    latest_week = answers.week.iloc[-1]
    first_shown = latest_week - (settings.weeks - 1) * WEEK
    first_recent = latest_week - (RECENT_WEEKS - 1) * WEEK
    looks = dict(_weekly_looks(answers, min(first_shown, first_recent)))
    shown = answers.iloc[answers.week.searchsorted(first_shown) :]
    crowds = shown.groupby(["week", "source"], observed=True).week.transform("size")
    is_withheld = shown.awaits_blind & (crowds < MIN_CROWD) & for_graders
    shown = shown[~is_withheld]
    with records.read() as session:
        promised = {version.name: version.promised for version in session.scalars(select(Version))}

    findings: list[Finding] = []
    for week, look in looks.items():
        if week >= first_recent:
            findings += look.findings
    raise_alerts(records, task, [*findings, *broken_promises(answers, promised, settings.margin)])
    return Report(
        task=task,
        latest=answers.time.iloc[-1].to_pydatetime().replace(tzinfo=UTC),
        alerts=_alerts_since(records, task, first_shown.date()),
        weeks=list(_weeks(shown, looks)),
        standings=list(_standings(shown, promised)),
        withheld=int(is_withheld.sum()),
    )


def _alerts_since(records: Records, task: str, day: date) -> list[RaisedAlert]:
    """Return the alerts that were raised, or whose events went on, on that day or later."""
    return [
        RaisedAlert(alert.kind, alert.text, alert.raised_at, alert.last_seen_at)
        for alert in read_alerts(records, task)
        if max(alert.raised_at, alert.last_seen_at).date() >= day
    ]


def _weekly_looks(answers: pd.DataFrame, since: pd.Timestamp) -> Iterator[tuple[pd.Timestamp, Look]]:
    """Yield each week with what a look at its end shows."""
    patients = answers[answers.stands_for]
    for week in patients.week[patients.week >= since].unique():
        yield week, look_for_changes(patients.iloc[: patients.week.searchsorted(week, "right")])


def _weeks(answers: pd.DataFrame, looks: dict[pd.Timestamp, Look]) -> Iterator[Week]:
    for week, of_week in answers.groupby("week"):
        look = looks.get(week, Look())
        for source, rows in _by_source(of_week):
            shares = rows.decision.value_counts(normalize=True)
            yield Week(
                week=week.date(),
                source=source,
                versions=rows.version.unique().tolist(),
                answers=len(rows),
                decisions={decision: float(shares.get(decision, 0)) for decision in DECISIONS},
                unfamiliar=float(1 - rows.familiar.mean()),
                drift=_drift_of(look, source),
                agreement=agreement(rows),
            )


def _drift_of(look: Look, source: str) -> str:
    kinds = [finding.kind for finding in look.findings if source in (finding.subject, ALL_SOURCES)]
    is_judged = source in look.judged or (source == ALL_SOURCES and look.judged)
    return ", ".join(dict.fromkeys(kinds)) or (STEADY if is_judged else NOT_JUDGED)


def _standings(answers: pd.DataFrame, promises: dict[str, dict[str, float]]) -> Iterator[Standing]:
    for version in answers.version.iloc[::-1].unique():
        promised = promises.get(version, {})
        for source, rows in _by_source(answers[answers.version == version]):
            yield Standing(version, source, ALL_GRADES, agreement(rows), promised)
            if source == ALL_SOURCES:
                yield Standing(version, source, BLIND_GRADES, agreement(rows, only_blind=True), promised)


def _by_source(answers: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    """Return all the answers, and then each source's, the largest first."""
    groups = [(str(source), rows) for source, rows in answers.groupby("source", observed=True)]
    return [(ALL_SOURCES, answers), *sorted(groups, key=lambda group: -len(group[1]))]
