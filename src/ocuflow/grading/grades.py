"""Recording grades."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session

from ocuflow.core.errors import OcuflowError
from ocuflow.data.manifest import join
from ocuflow.grading import rules
from ocuflow.grading.exposures import has_seen
from ocuflow.grading.labels import read_grades
from ocuflow.grading.routing import route_visits
from ocuflow.grading.tasks import Task
from ocuflow.records.accounts import clean_name
from ocuflow.records.grading_tables import Case, Grade, GraderName


@dataclass(frozen=True)
class Submission:
    """A grade as it is sent. Whether it is blind is for the records to say."""

    key: str
    photograph: int
    grader: str
    origin: str
    reading: rules.Reading = rules.UNGRADABLE
    decides: bool = False  # it is meant as an adjudication, and is one if the grader may give that
    withdraws: str = ""


def grader_named(session: Session, name: str, remember: bool = True) -> str:
    """Return a name as it was first written, so that another case or spacing does not make a second grader."""
    name = clean_name(name)
    row = session.get(GraderName, name.casefold()) or GraderName(key=name.casefold(), name=name)
    if remember:
        session.add(row)
    return row.name


def record_grade(session: Session, task: Task, submission: Submission) -> str:
    """Record a grade, unless its key has been, and return its visit. That needs `route_visits` afterwards."""
    case = session.get(Case, (task.name, submission.photograph))
    if case is None:
        raise OcuflowError("the photograph is not in the records, or has been deleted")
    if session.scalar(select(Grade.id).filter_by(key=submission.key)):
        return case.visit
    earlier = read_grades(session, task.name, Grade.photograph_id == case.photograph_id)[case.photograph_id]
    saw_answer, saw_grades = has_seen(session, submission.grader, case.photograph_id)
    grade = Grade(
        key=submission.key,
        photograph_id=case.photograph_id,
        task=task.name,
        grader=submission.grader,
        kind=_kind(submission, earlier, case.is_test),
        withdraws=submission.withdraws,
        labels=submission.reading.labels,
        gradable=submission.reading.gradable,
        findings=join(task.spec.findings),
        saw_answer=saw_answer,
        saw_grades=saw_grades,
        origin=submission.origin,
    )
    session.add(grade)
    return case.visit


def record_grades(session: Session, task: Task, submissions: Sequence[Submission]) -> None:
    """Record grades in their order, and move their photographs on."""
    route_visits(session, task, [record_grade(session, task, submission) for submission in submissions])


def _kind(submission: Submission, earlier: Sequence[rules.Grade], is_test: bool) -> str:
    if submission.withdraws:
        if not any(grade.key == submission.withdraws and grade.grader == submission.grader for grade in earlier):
            raise OcuflowError("there is no such grade of yours to undo")
        return rules.WITHDRAWAL
    label = rules.resolve(earlier, blind_only=is_test)
    is_adjudication = submission.decides and rules.may_adjudicate(submission.grader, label)
    return rules.ADJUDICATION if is_adjudication else rules.GRADE
