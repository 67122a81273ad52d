"""`ocuflow grades`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from ocuflow.cli.options import TaskName
from ocuflow.core.console import out, private
from ocuflow.core.errors import OcuflowError

if TYPE_CHECKING:
    from ocuflow.records.store import Records

app = typer.Typer(help="Export and import grades, and see how graders agree.", no_args_is_help=True)


def _open(task: str) -> "Records":
    """Return the records, with the task's cases up to date."""
    from ocuflow.pipeline.grading import update_cases
    from ocuflow.pipeline.workspace import Workspace
    from ocuflow.records.location import has_records, records_folder
    from ocuflow.records.store import open_records

    workspace = Workspace.find()
    root = workspace.root if workspace else None
    if not has_records(root):
        raise OcuflowError(f"there are no records in {records_folder(root)}; `ocuflow serve` makes them")
    records = open_records(root)
    update_cases(records, workspace, task)
    return records


@app.command()
def export(
    task: TaskName,
    file: Annotated[Path, Option("--out", help="A CSV file that does not exist yet.")],
    grader: Annotated[str | None, Option(help="Only this grader's.")] = None,
    history: Annotated[bool, Option("--history", help="Also grades that were replaced or undone.")] = False,
    waiting: Annotated[bool, Option("--waiting", help="The photographs that wait for --grader, to fill in.")] = False,
) -> None:
    """Write a task's grades as a table. It names patients, and has none of the model's answers."""
    from ocuflow.core.frames import write_csv
    from ocuflow.core.spellings import counted
    from ocuflow.data.fetching import delivered
    from ocuflow.grading.exporting import grades_table, waiting_table
    from ocuflow.grading.grades import grader_named
    from ocuflow.grading.tasks import read_task
    from ocuflow.pipeline.outputs import check_outputs

    if waiting and (history or not grader):
        raise OcuflowError("--waiting needs --grader, and has no --history")
    if file.is_file() and file.stat().st_size:  # somebody may have filled it in
        raise OcuflowError(f"--out {file}: this file exists; choose another name, or remove it")
    check_outputs({"--out": file})
    with _open(task).read() as session:
        found = read_task(session, task)
        name = grader and grader_named(session, grader, remember=False)
        table = waiting_table(session, found, name) if waiting and name else grades_table(session, found, name, history)
    with delivered(file) as path:
        write_csv(table, path)
    private.print(f"Wrote {counted(len(table), 'photograph' if waiting else 'grade')} to {file}.")


@app.command("import")
def import_(
    task: TaskName,
    file: Annotated[Path, Argument(help="A CSV file or a workbook, with the columns `image` and `labels`.")],
    grader: Annotated[str, Option(help="Who graded the rows that name nobody.")] = "",
    saw_answer: Annotated[
        bool | None,
        Option("--saw-answer/--blind", help="Whether the graders saw the model's answer, unless a column says."),
    ] = None,
) -> None:
    """Record the grades in a table. Those that are recorded already are skipped."""
    from ocuflow.grading.importing import import_grades, read_rows

    rows = read_rows(file, grader, saw_answer)
    for sentence in import_grades(_open(task), task, rows).sentences:
        out.print(sentence)


@app.command()
def agreement(task: TaskName) -> None:
    """Show how well graders agree. It uses the photographs that two have graded independently."""
    from ocuflow.grading.agreement import HEADER, agreement_by_group
    from ocuflow.grading.tasks import read_task
    from ocuflow.reporting.tables import print_table

    with _open(task).read() as session:
        groups = agreement_by_group(session, read_task(session, task))
    for title, rows in groups.items():
        out.print(title)
        print_table(HEADER, [row.cells for row in rows])
    if not groups:
        out.print("No photograph has two independent grades yet.")


@app.command()
def settings(
    task: TaskName,
    second_grader: Annotated[
        bool | None, Option(help="Without one, a single grade settles a label, also a test patient's.")
    ] = None,
    twice: Annotated[float | None, Option(min=0, max=1, help="The share of visits that two graders see.")] = None,
    blind: Annotated[float | None, Option(min=0, max=1, help="The share graded blind, besides test patients.")] = None,
) -> None:
    """Show or change how much of a task is graded blind or twice."""
    from ocuflow.grading.cases import change_settings
    from ocuflow.grading.tasks import read_task

    given = {"second_grader": second_grader, "twice": twice, "blind": blind}
    changes: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    with _open(task).write() as session:
        found = replace(read_task(session, task).settings, **changes)
        if changes:
            change_settings(session, task, found)
    out.print(f"--{'' if found.second_grader else 'no-'}second-grader --twice {found.twice:g} --blind {found.blind:g}")
