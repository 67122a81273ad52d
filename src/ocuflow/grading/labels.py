"""Reading the recorded grades, and the labels that they give."""

from collections import defaultdict

import pandas as pd
from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session

from ocuflow.grading import rules
from ocuflow.grading.readings import is_diseased
from ocuflow.grading.tasks import find_task
from ocuflow.records.grading_tables import Case, Grade

COLUMNS = {
    "photograph_id": "int64",
    "state": object,
    "settled": bool,
    "labels": object,  # provisional while a second grader is awaited, and None in a dispute
    "gradable": "boolean",
    "diseased": "boolean",
    "blind": bool,  # all the grades that count
    "graders": "int64",
    "origin": object,  # of the first grade that counts
    "graded_at": "datetime64[us, UTC]",  # of the last
}


def read_grades(session: Session, task: str, *conditions: ColumnElement[bool]) -> dict[int, list[rules.Grade]]:
    """Return the grades by photograph, the oldest first. A photograph that has none gives an empty list."""
    grades = defaultdict(list)
    query = select(*Grade.__table__.columns).where(Grade.task == task, *conditions).order_by(Grade.id)
    for row in session.execute(query):
        grade = rules.Grade(
            key=row.key,
            grader=row.grader,
            reading=rules.Reading(row.labels, row.gradable),
            kind=row.kind,
            withdraws=row.withdraws,
            saw_answer=row.saw_answer,
            saw_grades=row.saw_grades,
            origin=row.origin,
            graded_at=row.graded_at,
        )
        grades[row.photograph_id].append(grade)
    return grades


def present_labels(session: Session, task: str, as_test: bool | None = None) -> pd.DataFrame:
    """Return a row for each photograph that has a label or a dispute.

    Only blind grades count for test patients. `as_test` says that all are such, or that none is, in place of the marks.
    """
    found = find_task(session, task)
    grades = read_grades(session, task)
    graded = select(Grade.photograph_id).filter_by(task=task)
    query = select(Case.photograph_id, Case.needs_second, Case.is_test).filter_by(task=task)
    rows = []
    for photograph, needs_second, is_test in session.execute(query.where(Case.photograph_id.in_(graded))):
        assert found is not None
        needs_second = found.settings.second_grader if as_test else needs_second
        label = rules.resolve(grades[photograph], needs_second, is_test if as_test is None else as_test)
        if not label.grades:
            continue
        rows.append(
            {
                "photograph_id": photograph,
                "state": label.state,
                "settled": label.settled,
                "labels": label.reading and label.reading.labels,
                "gradable": label.reading and label.reading.gradable,
                "diseased": is_diseased(found.spec, label.reading),
                "blind": all(grade.blind for grade in label.grades),
                "graders": len(label.grades),
                "origin": label.grades[0].origin,
                "graded_at": label.grades[-1].graded_at,
            }
        )
    table = pd.DataFrame(rows, columns=list(COLUMNS), dtype=object).astype(COLUMNS)
    return table.sort_values("photograph_id", ignore_index=True)
