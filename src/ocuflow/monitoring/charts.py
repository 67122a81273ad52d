"""Where the marks of the page's charts go. The template draws them as SVG."""

import math
from dataclasses import dataclass
from datetime import date, timedelta

from ocuflow.monitoring.report import Week
from ocuflow.monitoring.tables import SHOWN_DECISIONS, TITLES, rate_text
from ocuflow.reporting.pages import percent

WIDTH = 440
HEIGHT = 190
LEFT = 48
TOP = 10
BOTTOM = HEIGHT - 24
MAX_DATES = 5
MAX_BAR = 44


@dataclass(frozen=True)
class Mark:
    """A rectangle. Its `kind` is its class in the style sheet."""

    kind: str
    x: float
    y: float
    width: float
    height: float
    title: str


@dataclass(frozen=True)
class Chart:
    title: str
    marks: list[Mark]
    levels: list[tuple[float, str]]  # the height and label of each grid line
    dates: list[tuple[float, str]]
    promise: float | None = None  # the height of its line


@dataclass(frozen=True)
class Axes:
    """Weeks from left to right, with room for those that had no answer, and values from 0 to `top`."""

    first: date
    count: int
    top: float

    @property
    def bar(self) -> float:
        return min(0.75 * (WIDTH - LEFT) / self.count, MAX_BAR)

    def x(self, week: date) -> float:
        return LEFT + ((week - self.first).days / 7 + 0.5) * (WIDTH - LEFT) / self.count

    def y(self, value: float) -> float:
        return BOTTOM - (BOTTOM - TOP) * value / self.top

    def mark(self, kind: str, week: Week, low: float, high: float, title: str, width: float | None = None) -> Mark:
        """Return a bar over a week. One without a height becomes a dot."""
        width = width or self.bar
        height = self.y(low) - self.y(high) or width
        middle = self.y((low + high) / 2)
        left = round(self.x(week.week) - width / 2, 1)
        top = round(middle - height / 2, 1)
        return Mark(kind, left, top, round(width, 1), round(height, 1), f"Week of {week.week}: {title}")

    def chart(self, title: str, marks: list[Mark], form: str, promise: float | None = None) -> Chart:
        levels = [(self.y(self.top * part), format(self.top * part, form)) for part in (0, 0.5, 1)]
        shown = range(self.count - 1, -1, -math.ceil(self.count / MAX_DATES))
        days = [self.first + timedelta(weeks=number) for number in shown]
        dates = [(round(self.x(day), 1), f"{day.day} {day:%b}") for day in days]
        return Chart(title, marks, levels, dates, self.y(promise) if promise else None)


def charts(weeks: list[Week], promised: dict[str, float]) -> list[Chart]:
    """Return the charts of one source's weeks, or of the totals."""
    return [
        _volume(weeks),
        _decisions(weeks),
        *(_rate(weeks, name, promised.get(name)) for name in ("false_alarms", "missed")),
    ]


def _axes(weeks: list[Week], top: float) -> Axes:
    return Axes(weeks[0].week, (weeks[-1].week - weeks[0].week).days // 7 + 1, top)


def _volume(weeks: list[Week]) -> Chart:
    most = max(week.answers for week in weeks)
    step = 2 * 10 ** max(len(str(most // 4)) - 1, 0)
    axes = _axes(weeks, math.ceil(most / step) * step)
    marks = []
    for week in weeks:
        marks.append(axes.mark("volume", week, 0, week.answers, f"{week.answers:,} answers"))
        if week.unfamiliar > 0:
            title = f"{percent(week.unfamiliar)} unfamiliar"
            marks.append(axes.mark("unfamiliar", week, 0, week.answers * week.unfamiliar, title))
    return axes.chart("Answers", marks, ",.0f")


def _decisions(weeks: list[Week]) -> Chart:
    axes = _axes(weeks, 1)
    marks = []
    for week in weeks:
        below = 0.0
        for decision in SHOWN_DECISIONS:
            share = week.decisions[decision]
            if share:
                marks.append(axes.mark(decision, week, below, below + share, f"{percent(share)} {decision}"))
            below += share
    return axes.chart("Decisions", marks, ".0%")


def _rate(weeks: list[Week], name: str, promise: float | None) -> Chart:
    known = [week for week in weeks if not math.isnan(week.agreement.rates[name].value)]
    highest = max([0.2, promise or 0, *(week.agreement.rates[name].high for week in known)])
    axes = _axes(weeks, math.ceil(highest * 5) / 5)
    marks = []
    for week in known:
        rate = week.agreement.rates[name]
        marks.append(axes.mark("interval", week, rate.low, rate.high, rate_text(rate), width=2))
        marks.append(axes.mark("point", week, rate.value, rate.value, rate_text(rate), width=8))
    return axes.chart(TITLES[name], marks, ".0%", promise)
