"""The command that says how a model in use is doing."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from ocuflow.cli.options import TaskName
from ocuflow.core.console import out, private
from ocuflow.core.errors import OcuflowError, suggest

if TYPE_CHECKING:
    from ocuflow.monitoring.report import Report

app = typer.Typer()


@app.command()
def monitor(
    task: TaskName,
    weeks: Annotated[int | None, Option(min=1, max=520, help="How many weeks to show; by default 12.")] = None,
    json: Annotated[bool, Option("--json", help="Print JSON instead of tables.")] = False,
) -> None:
    """Show how the model in use is doing, and post new alerts. The figures are by week and source."""
    from ocuflow.core.storage import to_json

    report = _report(task, weeks)
    if json:
        out.print(to_json(report), end="")
    else:
        _print(report)


def _report(task: str, weeks: int | None) -> "Report":
    from ocuflow.monitoring.report import Report
    from ocuflow.pipeline.monitoring import answered_tasks, monitor_task, post_alerts, settings_of
    from ocuflow.pipeline.workspace import Workspace
    from ocuflow.records.location import has_records
    from ocuflow.records.store import open_records

    workspace = Workspace.find()
    root = workspace.root if workspace else None
    if not has_records(root):
        _require_task(task, Workspace.here(any_release=True).config.tasks)
        return Report(task)
    records = open_records(root)
    _require_task(task, {*answered_tasks(records), *(workspace.config.tasks if workspace else ())})
    report = monitor_task(records, workspace, task, settings_of(workspace, weeks))
    post_alerts(records, task, private.print)
    return report


def _require_task(task: str, tasks: Collection[str]) -> None:
    if task not in tasks:
        raise OcuflowError(f"there is no task {task!r}; {suggest(task, tasks)}")


def _print(report: "Report") -> None:
    from ocuflow.monitoring import tables
    from ocuflow.reporting.tables import print_table

    out.print(tables.headline(report))
    if not report.weeks:
        out.print("`ocuflow serve` and the `score` deployment record their answers; `ocuflow predict` does not.")
        return
    for line in tables.alert_lines(report):
        out.print(line)
    out.print()
    weeks = tables.worth_showing(report)
    standings = tables.standings_table(report)
    for table in tables.weeks_table(weeks), tables.graded_weeks_table(weeks), standings:
        if table.rows:
            print_table(table.header, table.rows)
    if standings.rows:
        out.print(tables.DEFINITIONS)
    for remark in tables.remarks(report):
        out.print(remark)
