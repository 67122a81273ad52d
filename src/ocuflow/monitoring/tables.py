"""A report as tables of text, which the command, the page and Prefect's artifact all show."""

import math
from collections import Counter
from dataclasses import dataclass

from ocuflow.core.spellings import counted
from ocuflow.evaluation.intervals import Interval
from ocuflow.inference.decisions import CLEAR, REFER, RETAKE, REVIEW
from ocuflow.monitoring.agreement import RATES, Agreement
from ocuflow.monitoring.changes import ALL_SOURCES
from ocuflow.monitoring.report import BLIND_GRADES, Report, Standing, Week
from ocuflow.reporting.pages import percent

SHOWN_DECISIONS = (REFER, REVIEW, CLEAR, RETAKE)
TITLES = {
    "false_alarms": "False alarms",
    "missed": "Missed",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
}
AGREEMENT_HEADER = ["Graded", "Blind", *(TITLES[name] for name in RATES)]
DEFINITIONS = (
    "False alarms are the healthy eyes that were referred, and specificity is the rest. Of the diseased eyes, "
    "the missed were cleared, and sensitivity is the share referred. Rates are weighted for how eyes were queued, "
    "leave out retakes, and have 95% intervals."
)


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[str]]


def headline(report: Report) -> str:
    """Return the report in a sentence or two."""
    if report.latest is None:
        return f"{report.task}: no answer has been recorded yet."
    answers = counted(sum(week.answers for week in report.totals), "answer")
    alerts = counted(len(report.alerts), "alert") if report.alerts else "no alert"
    period = f" from {report.weeks[0].week} to {report.latest.date()}" if report.weeks else ""
    withheld = f" Left out until graded blind: {counted(report.withheld, 'answer')}." if report.withheld else ""
    return f"{report.task}: {answers}{period}, and {alerts}.{withheld}"


def alert_lines(report: Report) -> list[str]:
    return [f"Alert of {alert.raised_at.date()}: {alert.text}." for alert in report.alerts]


def weeks_table(weeks: list[Week]) -> Table:
    """Return what is known of each week and source without labels."""
    decisions = [decision.capitalize() for decision in SHOWN_DECISIONS]
    rows = []
    for week in weeks:
        shares = [percent(week.decisions[decision]) for decision in SHOWN_DECISIONS]
        which = [str(week.week), week.source, ", ".join(version.rpartition("/")[2] for version in week.versions)]
        rows.append([*which, f"{week.answers:,}", *shares, percent(week.unfamiliar), week.drift])
    return Table(["Week of", "Source", "Version", "Answers", *decisions, "Unfamiliar", "Drift"], rows)


def graded_weeks_table(weeks: list[Week]) -> Table:
    """Return the agreement with graders, for every week and source that has a grade."""
    rows = [[str(week.week), week.source, *_cells(week.agreement)] for week in weeks if week.agreement.graded]
    return Table(["Week of", "Source", *AGREEMENT_HEADER], rows)


def standings_table(report: Report) -> Table:
    """Return the agreement with graders, for every version and source that has a grade."""
    rows = []
    for standing in report.standings:
        if standing.agreement.graded:
            eyes = "blind sample" if standing.grades == BLIND_GRADES else standing.source
            rows.append([standing.version, eyes, *_cells(standing.agreement)])
    return Table(["Version", "Eyes", *AGREEMENT_HEADER], rows)


def remarks(report: Report) -> list[str]:
    """Return where the version in use stands against its promises, and what its figures may hide."""
    if not report.standings:
        return []
    standing = report.standings[0]
    found = standing.agreement
    if not found.graded:
        return [f"Nobody has graded any of the {counted(found.queued, 'queued eye')} of {standing.version}."]
    lines = [_against_promise(standing, name) for name in standing.promised]
    if found.graded < found.queued:
        waiting = counted(found.queued - found.graded, "queued eye")
        ranges = [f"{TITLES[name].lower()} {_range(*found.extremes[name])}" for name in ("false_alarms", "missed")]
        lines.append(
            f"Ungraded or disputed: {waiting}. The rates take them to be like the graded ones; "
            f"they could make {' and '.join(ranges)}."
        )
    if found.blind < found.graded:
        lines.append(
            f"Graded by someone who had seen the model's answer or another's grade: {found.graded - found.blind:,} "
            f"of {counted(found.graded, 'eye')}. Such grades tend to agree with it more than blind ones."
        )
    return lines


def worth_showing(report: Report) -> list[Week]:
    """Return the weeks' rows, without the total of a week that has a single source."""
    sources = Counter(week.week for week in report.weeks if week.source != ALL_SOURCES)
    return [week for week in report.weeks if week.source != ALL_SOURCES or sources[week.week] > 1]


def _against_promise(standing: Standing, name: str) -> str:
    rate = standing.agreement.rates[name]
    limit = standing.promised[name]
    verdict = "too few grades to tell"
    if rate.high <= limit:
        verdict = "kept"
    elif rate.low > limit:
        verdict = "not kept"
    return f"{TITLES[name]}: {standing.version} promised at most {limit:.0%}, and has {rate_text(rate)}: {verdict}."


def _cells(found: Agreement) -> list[str]:
    rates = [rate_text(found.rates[name]) for name in RATES]
    return [f"{found.graded:,} of {found.queued:,}", f"{found.blind:,}", *rates]


def rate_text(rate: Interval) -> str:
    return "n/a" if math.isnan(rate.value) else f"{rate.value:.0%} ({_range(rate.low, rate.high)})"


def _range(low: float, high: float) -> str:
    """Return a range in whole percentages, rounded outwards. A limit that is unknown could be any."""
    lowest = 0 if math.isnan(low) else math.floor(round(low * 100, 6))
    highest = 100 if math.isnan(high) else math.ceil(round(high * 100, 6))
    return f"{lowest} to {highest}%"
