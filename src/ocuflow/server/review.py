"""The review app's page, and the requests by which it lists visits, opens them and sends grades."""

from dataclasses import asdict
from typing import Annotated, Any, Literal

from fastapi import APIRouter, HTTPException, Response
from pydantic import BaseModel, Field
from sqlalchemy.orm import Session

from ocuflow.core.errors import OcuflowError
from ocuflow.grading import queues
from ocuflow.grading.agreement import HEADER, agreement_by_group
from ocuflow.grading.grades import Submission, grader_named, record_grade
from ocuflow.grading.readings import choice_names, choices, reading_of
from ocuflow.grading.routing import ADJUDICATION, route_visits
from ocuflow.grading.rules import UNGRADABLE
from ocuflow.grading.tasks import Task, find_task
from ocuflow.pipeline.grading import update_cases
from ocuflow.records.schema import Photograph
from ocuflow.server.pages import page
from ocuflow.server.review_views import HISTORY, View, picture_token
from ocuflow.server.service import CurrentService
from ocuflow.server.users import Grader

CATCH_UP_SECONDS = 2  # for which one request queues new answers
MAX_ROWS = 500
MAX_GRADES = 100  # in one request
NOT_RECORDED = "the photograph is no longer in the records"

Queue = Literal["worklist", "blind", "second", "adjudication", "suspects", "history"]
Token = Annotated[str, Field(pattern=r"^[0-9a-f]{12,64}$")]

router = APIRouter(prefix="/review", include_in_schema=False)


class ListRequest(BaseModel):
    queue: Queue
    rows: int = Field(25, ge=0, le=MAX_ROWS)
    search: str = Field("", max_length=500, pattern=r"^[^\x00]*$")  # in the body, so that no address names a patient


class VisitRequest(BaseModel):
    queue: Queue
    visit: Token | None = None  # to open if it still waits, in place of the next
    open: list[Token] = Field([], max_length=10)  # which stay the grader's
    passed: list[Token] = Field([], max_length=1000)
    another: bool = True  # false to only keep those that are open


class SentGrade(BaseModel):
    key: Token
    photograph: int = Field(ge=1, lt=2**31)
    picture: Token  # a page may have outlived its server, and the next one may have other records
    queue: Queue
    labels: list[str] | None = Field(None, max_length=1000)  # none for an ungradable photograph
    withdraws: Token | None = None


class GradesRequest(BaseModel):
    grader: str  # who was signed in when they were given
    grades: list[SentGrade] = Field(max_length=MAX_GRADES)


@router.get("")
def review_page(service: CurrentService, grader: Grader) -> Response:
    return page("review.html", grader=grader, task=service.task, section="")


@router.get("/agreement")
def agreement_page(service: CurrentService, grader: Grader) -> Response:
    with service.records.read() as session:
        task = find_task(session, service.task)
        groups = agreement_by_group(session, task) if task else {}
    return page("review-agreement.html", grader=grader, section="agreement", header=HEADER, groups=groups)


@router.post("/list")
def list_visits(request: ListRequest, service: CurrentService, grader: Grader) -> dict[str, Any]:
    """Return a list's rows and every queue's length, or only `behind` while a backlog of answers is being queued."""
    if not update_cases(service.records, service.workspace, service.task, CATCH_UP_SECONDS):
        return {"behind": True}
    with service.records.write() as session:
        name = grader_named(session, grader)
        task = find_task(session, service.task)
        queues.hold(session, service.task, name, [])
        rows = View(session, task, name, request.queue).rows(request.rows + 1, request.search.strip()) if task else []
    with service.records.read() as session:
        counts = queues.count_waiting(session, service.task, name)
    has_more = len(rows) > request.rows and request.rows < MAX_ROWS
    return {"rows": rows[: request.rows], "more": has_more, "counts": counts, "most": queues.MAX_COUNT}


@router.post("/visit")
def open_visit(request: VisitRequest, service: CurrentService, grader: Grader) -> dict[str, Any] | None:
    """Return the visit to grade next, which is the grader's for a while, or null if none is left."""
    update_cases(service.records, service.workspace, service.task, CATCH_UP_SECONDS)
    with service.records.write() as session:
        task = find_task(session, service.task)
        if task is None:
            return None
        name = grader_named(session, grader)
        visit = request.visit
        if request.queue != HISTORY:
            passed = request.open + request.passed
            visit = (
                queues.next_visit(session, task.name, request.queue, name, passed, visit) if request.another else None
            )
            queues.hold(session, task.name, name, [*request.open, visit] if visit else request.open)
        shown = View(session, task, name, request.queue).visit(visit) if visit else None
    names = choice_names(task.spec, task.name)
    offered = [asdict(choice) | {"name": names[choice.label]} for choice in choices(task.spec)]
    return shown and shown | {"choices": offered}


@router.post("/grades")
def receive_grades(request: GradesRequest, service: CurrentService, grader: Grader) -> dict[str, list[str]]:
    """Record grades, and return why any were refused. The answer says nothing of what became of their labels."""
    if request.grader != grader:
        raise HTTPException(409, f"somebody else has signed in since; sign in again as {request.grader}")
    visits = []
    refused = []
    with service.records.write() as session:
        task = find_task(session, service.task)
        if task is None:
            return {"refused": [NOT_RECORDED] if request.grades else []}
        name = grader_named(session, grader)
        for grade in request.grades:
            try:
                visits.append(record_grade(session, task, _submission(session, task, name, grade)))
            except OcuflowError as error:
                refused.append(str(error))
        route_visits(session, task, visits)
    return {"refused": refused}


def _submission(session: Session, task: Task, grader: str, grade: SentGrade) -> Submission:
    photograph = session.get(Photograph, grade.photograph)
    if photograph is None or picture_token(photograph) != grade.picture:
        raise OcuflowError(NOT_RECORDED)
    reading = UNGRADABLE if grade.labels is None else reading_of(task.spec, grade.labels)
    decides = grade.queue in (ADJUDICATION, HISTORY)
    return Submission(grade.key, grade.photograph, grader, grade.queue, reading, decides, grade.withdraws or "")
