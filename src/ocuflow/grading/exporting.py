"""Grades as a table, and a table of the photographs that wait for them. Neither has the model's answers."""

import pandas as pd
from sqlalchemy import select
from sqlalchemy.orm import Session

from ocuflow.grading import rules
from ocuflow.grading.labels import read_grades
from ocuflow.grading.queues import waiting
from ocuflow.grading.readings import NO_FINDING
from ocuflow.grading.routing import ADJUDICATION, QUEUES, draw
from ocuflow.grading.tasks import Task
from ocuflow.records.grading_tables import Case, Grade
from ocuflow.records.schema import Photograph

UNGRADABLE = "ungradable"
PHOTOGRAPH = (Photograph.name.label("image"), Photograph.patient, Photograph.eye, Photograph.digest)
COLUMNS = ["image", "patient", "eye", "digest", "grader", "labels", "role", "saw_answer"]


def grades_table(session: Session, task: Task, grader: str | None = None, history: bool = False) -> pd.DataFrame:
    """Return the grades that stand, or with `history` all, each with the state in which it left the label."""
    grades = read_grades(session, task.name)
    graded = Case.photograph_id.in_(select(Grade.photograph_id))
    query = select(Case.photograph_id, Case.needs_second, Case.is_test, *PHOTOGRAPH).join(Photograph)
    rows = []
    for case in session.execute(query.where(Case.task == task.name, graded).order_by(Case.photograph_id)):
        steps = rules.history(grades[case.photograph_id], case.needs_second, case.is_test)
        if not history:
            standing = rules.standing(grades[case.photograph_id])
            steps = [(grade, steps[-1][1]) for grade, _ in steps if grade in standing]
        for grade, label in steps:
            if grader in (None, grade.grader):
                assert grade.graded_at is not None
                said = [grade.grader, _cell(grade), grade.kind, "no" if grade.blind else "yes"]
                time = f"{grade.graded_at:%Y-%m-%dT%H:%M:%SZ}"
                rows.append([case.image, case.patient, case.eye, case.digest, *said, time, label.state])
    return pd.DataFrame(rows, columns=[*COLUMNS, "graded_at", "state"], dtype=str)


def waiting_table(session: Session, task: Task, grader: str) -> pd.DataFrame:
    """Return a row to fill in for each photograph that waits for a grader, in an order that tells nothing."""
    rows = []
    for queue in QUEUES:
        of_queue = waiting(task.name, queue, grader).with_only_columns(Case.photograph_id, Case.visit).subquery()
        role = rules.ADJUDICATION if queue == ADJUDICATION else rules.GRADE
        query = select(of_queue.c.visit, *PHOTOGRAPH).join(of_queue, of_queue.c.photograph_id == Photograph.id)
        for visit, *photograph in session.execute(query):
            rows.append([draw(visit, "order"), *photograph, grader, "", role, ""])
    return pd.DataFrame([row[1:] for row in sorted(rows)], columns=COLUMNS, dtype=str)


def _cell(grade: rules.Grade) -> str:
    if grade.kind == rules.WITHDRAWAL:
        return ""
    return (grade.reading.labels or NO_FINDING) if grade.reading.gradable else UNGRADABLE
