"""What waits for each grader, and keeping two of them from opening the same visit."""

from collections.abc import Collection
from datetime import timedelta

from sqlalchemy import ColumnElement, Select, delete, exists, func, or_, select
from sqlalchemy.orm import Session, aliased

from ocuflow.grading import rules
from ocuflow.grading.exposures import ANSWER, GRADES, was_shown
from ocuflow.grading.routing import ADJUDICATION, QUEUES, SECOND, SUSPECTS, WORKLIST
from ocuflow.inference.people import patient_key
from ocuflow.records.grading_tables import Case, Claim, Grade
from ocuflow.records.schema import Photograph, now

CLAIM_LENGTH = timedelta(minutes=10)
MAX_COUNT = 1000  # to count further would make every list slow
RECENT_GRADES = 5000  # among which the history lists visits


def waiting(task: str, queue: str, grader: str) -> Select[Case]:
    """Return the query for the cases of a queue that a grader may take, the first first."""
    query = select(Case).filter_by(task=task, queue=queue).order_by(Case.rank, Case.visit)
    if queue in (WORKLIST, SUSPECTS):
        return query
    undo = aliased(Grade)
    is_undone = exists().where(undo.photograph_id == Grade.photograph_id, undo.withdraws == Grade.key)
    # An adjudicator is asked again if a later grade has reopened the dispute.
    kinds = [rules.GRADE] if queue == ADJUDICATION else [rules.GRADE, rules.ADJUDICATION]
    is_own = (Grade.photograph_id == Case.photograph_id) & (Grade.task == task) & (Grade.grader == grader)
    has_graded = exists().where(is_own, Grade.kind.in_(kinds), ~is_undone)
    query = query.join(Photograph).where(~has_graded, or_(~Case.is_test, ~was_shown(grader, ANSWER, GRADES)))
    return query.where(~was_shown(grader, GRADES)) if queue == SECOND else query


def count_waiting(session: Session, task: str, grader: str) -> dict[str, int]:
    """Return how many photographs wait for a grader in each queue, up to MAX_COUNT."""
    counts = {}
    for queue in QUEUES:
        first = waiting(task, queue, grader).with_only_columns(Case.visit).order_by(None).limit(MAX_COUNT)
        counts[queue] = session.execute(select(func.count()).select_from(first.subquery())).scalar_one()
    return counts


def first_visits(session: Session, query: Select[Case], count: int) -> list[str]:
    """Return the first visits of an ordered query for cases."""
    limit = 3 * count
    while True:
        names = session.scalars(query.with_only_columns(Case.visit).limit(limit)).all()
        visits = list(dict.fromkeys(names))
        if len(visits) >= count or len(names) < limit:
            return visits[:count]
        limit *= 4


def lately_graded(task: str) -> Select[Case]:
    """Return the query for cases by their grades, the newest first."""
    recent = select(Grade.id, Grade.photograph_id).filter_by(task=task)
    grades = recent.order_by(Grade.id.desc()).limit(RECENT_GRADES).subquery()
    query = select(Case).join(grades, grades.c.photograph_id == Case.photograph_id)
    return query.where(Case.task == task).order_by(grades.c.id.desc())


def of_patient(task: str, patient: str) -> Select[Case]:
    """Return the query for a patient's cases, the newest first. A file's name finds its photograph too."""
    is_found = or_(Photograph.patient_key == patient_key(patient), Photograph.name == patient)
    query = select(Case).where(Case.photograph_id.in_(select(Photograph.id).where(is_found)))
    return query.filter_by(task=task).order_by(Case.arrived_at.desc())


def holders(session: Session, task: str, grader: str) -> dict[str, str]:
    """Return the other graders who have a visit open, by visit."""
    query = select(Claim.visit, Claim.grader).filter_by(task=task)
    return {row.visit: row.grader for row in session.execute(query.where(_is_of_other(grader)))}


def next_visit(
    session: Session, task: str, queue: str, grader: str, passed: Collection[str] = (), wanted: str | None = None
) -> str | None:
    """Return the visit `wanted` if it waits and is free, and otherwise the first such that has not been `passed`."""
    taken = [*passed, *holders(session, task, grader)]
    query = waiting(task, queue, grader).where(Case.visit.not_in(taken))
    visits = first_visits(session, query.where(Case.visit == wanted), 1) if wanted else []
    return next(iter(visits or first_visits(session, query, 1)), None)


def hold(session: Session, task: str, grader: str, visits: Collection[str]) -> None:
    """Make these the visits that a grader has open, except any that another has."""
    session.execute(delete(Claim).filter_by(task=task).where(~_is_of_other(grader)))
    taken = holders(session, task, grader)
    for visit in dict.fromkeys(visits):
        if visit not in taken:
            session.add(Claim(task=task, visit=visit, grader=grader, expires_at=now() + CLAIM_LENGTH))


def _is_of_other(grader: str) -> ColumnElement[bool]:
    return (Claim.grader != grader) & (Claim.expires_at > now())
