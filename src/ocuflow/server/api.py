"""The routes for programs: /predict, /health, /metrics, and the page that describes them."""

from typing import Any

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from sqlalchemy import select

from ocuflow.core.console import out
from ocuflow.core.errors import TransientError
from ocuflow.grading.exposures import ANSWER, note_exposure
from ocuflow.grading.grades import grader_named
from ocuflow.inference import people
from ocuflow.inference.package import InvalidPackage
from ocuflow.records.answers import Graded
from ocuflow.records.schema import Photograph, Version
from ocuflow.server import openapi
from ocuflow.server.pages import page
from ocuflow.server.receiving import receive_uploads
from ocuflow.server.service import CurrentService, Service
from ocuflow.server.users import calling_grader

router = APIRouter()


@router.post("/predict", openapi_extra=openapi.PREDICT_REQUEST, responses=openapi.PREDICT_RESPONSES)
async def predict(request: Request, service: CurrentService) -> JSONResponse:
    """Grade one image or several, and record the answers. A file that cannot be read gets a row that says why."""
    queue = request.app.state.queue
    if service.model is None:
        raise HTTPException(503, f"{service.task} has no model in use yet", {"Retry-After": "60"})
    with queue.admit() as ticket:
        uploads = await receive_uploads(request, queue, ticket, service.limits)
        model = service.model
        try:
            files = await queue.answer(model, uploads)
        except InvalidPackage as error:
            out.print(f"{model.name} failed: {error}")
            raise HTTPException(500, f"{model.name} failed on this request") from None
    grader = calling_grader(request, service)
    if grader:
        await run_in_threadpool(_note_shown, service, grader, files)
    for file in files:
        request.app.state.metrics.answers.labels(model.name, file.rows[0]["decision"]).inc()
    rows = [row for file in files for row in file.rows]
    return JSONResponse({"model": model.name, "images": [_summary(file) for file in files], "rows": rows})


@router.get("/health", responses=openapi.HEALTH_RESPONSES)
def health(service: CurrentService) -> JSONResponse:
    """Say whether images can be answered, and by which model. This needs no token."""
    model = service.model
    problem = service.problem
    status = "stale" if problem else "ok"
    if model is None:
        status = "waiting"
    if not _has_records(service):
        status = "failing"
        problem = "the records cannot be reached"
    content = {"status": status, "task": service.task, "model": model and model.name, "problem": problem or None}
    return JSONResponse(content, 200 if status in ("ok", "stale") else 503)


@router.get("/metrics", response_class=Response, response_description="Prometheus's text format.")
async def metrics(request: Request, service: CurrentService) -> Response:
    """Count requests, their times, answers by model and decision, and the queue."""
    metrics = request.app.state.metrics
    metrics.queued.set(request.app.state.queue.images)
    metrics.model.info({"task": service.task, "model": service.model.name if service.model else ""})
    return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)


@router.get("/docs", include_in_schema=False)
async def docs(request: Request, service: CurrentService) -> Response:
    url = request.base_url
    if request.headers.get("x-forwarded-proto") == "https":  # or a copied command would send its token in clear
        url = url.replace(scheme="https")
    return page("docs.html", api=request.app.openapi(), service=service, url=str(url))


def _note_shown(service: Service, grader: str, files: list[Graded]) -> None:
    """Record that a grader gets these answers, and so can no longer grade their patients blind."""
    query = select(Photograph.id).where(Photograph.pixels.in_({file.photograph.pixels for file in files}))
    with service.records.write() as session:
        note_exposure(session, grader_named(session, grader), session.scalars(query).all(), ANSWER)


def _summary(file: Graded) -> dict[str, Any]:
    """Return an image's decision, and whose it was taken to be."""
    row = file.rows[0]
    photograph = file.photograph
    return {
        "image": row["image"],
        "decision": row["decision"],
        "patient": photograph.patient or None,
        "eye": photograph.eye or None,
        "patient_from": "the request" if photograph.basis == people.TABLE else photograph.basis or None,
    }


def _has_records(service: Service) -> bool:
    try:
        with service.records.read() as session:
            session.scalar(select(Version.name).limit(1))
    except TransientError:
        return False
    return True
