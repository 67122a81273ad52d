"""What each grader has been shown. It is recorded before it is sent, and holds for all of a patient's photographs."""

from collections.abc import Collection

from sqlalchemy import ColumnElement, and_, exists, insert, or_, select
from sqlalchemy.orm import Session, aliased

from ocuflow.records.grading_tables import Exposure
from ocuflow.records.schema import Photograph

ANSWER = "answer"  # the model's
GRADES = "grades"  # other graders'


def note_exposure(session: Session, grader: str, photographs: Collection[int], shown: str) -> None:
    query = select(Exposure.photograph_id).filter_by(grader=grader, shown=shown)
    known = session.scalars(query.where(Exposure.photograph_id.in_(photographs)))
    rows = [{"photograph_id": new, "grader": grader, "shown": shown} for new in set(photographs) - set(known)]
    if rows:
        session.execute(insert(Exposure), rows)


def was_shown(grader: str, *shown: str) -> ColumnElement[bool]:
    """Return the condition that a query's `Photograph` is of a picture or patient on which the grader saw these."""
    other = aliased(Photograph)
    same_scope = or_(other.scope == Photograph.scope, other.scope == "", Photograph.scope == "")
    same_patient = and_(Photograph.patient_key != "", other.patient_key == Photograph.patient_key, same_scope)
    exposed = exists().where(Exposure.photograph_id == other.id, Exposure.grader == grader, Exposure.shown.in_(shown))
    of_patient = exists().where(same_patient, exposed.correlate(other)).correlate(Photograph)
    of_picture = exists().where(other.pixels == Photograph.pixels, exposed.correlate(other)).correlate(Photograph)
    return or_(of_patient, of_picture)


def has_seen(session: Session, grader: str, photograph: int) -> tuple[bool, bool]:
    """Return whether a grader has seen the model's answer, and others' grades, on a photograph's patient."""
    query = select(was_shown(grader, ANSWER), was_shown(grader, GRADES)).select_from(Photograph)
    saw_answer, saw_grades = session.execute(query.where(Photograph.id == photograph)).one()
    return bool(saw_answer), bool(saw_grades)
