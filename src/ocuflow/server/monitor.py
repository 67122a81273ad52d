"""The page that says how the model in use is doing."""

import threading
from typing import Annotated

from fastapi import APIRouter, Query, Response

from ocuflow.monitoring import charts, tables
from ocuflow.monitoring.changes import ALL_SOURCES
from ocuflow.monitoring.settings import MAX_WEEKS
from ocuflow.pipeline.monitoring import monitor_task, settings_of
from ocuflow.server.pages import page
from ocuflow.server.service import CurrentService
from ocuflow.server.users import Grader

router = APIRouter(include_in_schema=False)
one_at_a_time = threading.Lock()  # a report on many answers takes much memory


@router.get("/monitor")
def monitor_page(
    service: CurrentService,
    grader: Grader,
    source: str = ALL_SOURCES,
    weeks: Annotated[int | None, Query(ge=1, le=MAX_WEEKS)] = None,
) -> Response:
    settings = settings_of(service.workspace, weeks)
    with one_at_a_time:
        report = monitor_task(service.records, service.workspace, service.task, settings, for_graders=True)
    sources = list(dict.fromkeys(week.source for week in report.weeks))
    source = source if source in sources else ALL_SOURCES
    chosen = [week for week in report.weeks if week.source == source]
    rows = tables.worth_showing(report) if source == ALL_SOURCES else chosen
    return page(
        "monitor.html",
        grader=grader,
        report=report,
        weeks=settings.weeks,
        source=source,
        sources=sources,
        charts=charts.charts(chosen, report.standings[0].promised) if chosen else [],
        rows=sorted(rows, key=lambda week: week.week, reverse=True),
        tables=tables,
        frame=charts,
    )
