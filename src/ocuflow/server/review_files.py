"""The review app's photographs, heatmaps and tables."""

import functools
import tempfile
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Form, HTTPException, Response, UploadFile
from fastapi import Path as PathParameter

from ocuflow.core.errors import OcuflowError
from ocuflow.core.frames import write_csv
from ocuflow.data.sources.tables import TABLE_SUFFIXES
from ocuflow.explain.explainer import Explainer
from ocuflow.explain.overlays import Heatmap
from ocuflow.grading.exporting import grades_table
from ocuflow.grading.exposures import ANSWER
from ocuflow.grading.grades import grader_named
from ocuflow.grading.importing import import_grades, read_rows
from ocuflow.grading.tasks import read_task
from ocuflow.inference.decoding.images import UnreadableImage
from ocuflow.inference.model import Model
from ocuflow.pipeline.grading import update_cases
from ocuflow.records.grading_tables import Case, Exposure
from ocuflow.records.schema import Photograph
from ocuflow.reporting.photographs import for_browser, svg_paths
from ocuflow.server.pages import page
from ocuflow.server.service import CurrentService, Service
from ocuflow.server.users import Grader

NOT_KEPT = {"Cache-Control": "no-store"}  # so that no copy outlasts a patient's records

PhotographId = Annotated[int, PathParameter(ge=1, lt=2**31)]

router = APIRouter(prefix="/review", include_in_schema=False)


@router.get("/photographs/{photograph}")
def picture(photograph: PhotographId, service: CurrentService, grader: Grader) -> Response:
    try:
        return Response(for_browser(_content(service, photograph)), media_type="image/jpeg", headers=NOT_KEPT)
    except UnreadableImage as error:
        raise HTTPException(404, f"the photograph's file is damaged: {error}") from None


@router.get("/photographs/{photograph}/heatmaps")
def heatmaps(photograph: PhotographId, service: CurrentService, grader: Grader) -> dict[str, Any]:
    """Return the present model's heatmaps as SVG paths, but only to a grader who has been shown the answer."""
    with service.records.write() as session:
        case = session.get(Case, (service.task, photograph))
        exposure = session.get(Exposure, (photograph, grader_named(session, grader), ANSWER))
    if case is None or case.is_test or exposure is None:
        raise HTTPException(403, "a photograph that is graded blind has no heatmap")
    model = service.model
    result = model and model.read(_content(service, photograph))
    if not model or not result or result.status != "ok":
        return {"model": "", "findings": {}}
    assert result.framed is not None
    maps = _explainer(model)(model.network_input(result.framed), result.activation_maps)
    findings = {}
    for finding, values in zip(model.card.spec.findings, maps, strict=True):
        paths = svg_paths(Heatmap.on_original(values, result.framed))
        if finding not in model.card.calibration.unjudged:
            findings[finding] = [{"colour": line.colour, "width": line.width, "path": paths[line]} for line in paths]
    return {"model": model.name, "findings": findings}


@router.get("/tables")
def tables_page(grader: Grader) -> Response:
    return _tables_page(grader)


@router.get("/grades.csv")
def own_grades(service: CurrentService, grader: Grader) -> Response:
    """Return the grader's own grades. The states of their labels would tell what others said."""
    with service.records.write() as session:
        name = grader_named(session, grader)
    with service.records.read() as session:
        table = grades_table(session, read_task(session, service.task), name).drop(columns="state")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "grades.csv"
        write_csv(table, path)
        headers = NOT_KEPT | {"Content-Disposition": 'attachment; filename="grades.csv"'}
        return Response(path.read_bytes(), media_type="text/csv", headers=headers)


@router.post("/tables")
def import_table(
    table: UploadFile, saw_answer: Annotated[bool, Form()], service: CurrentService, grader: Grader
) -> Response:
    """Import a table of the grader's own grades."""
    suffix = next((suffix for suffix in TABLE_SUFFIXES if (table.filename or "").lower().endswith(suffix)), ".csv")
    update_cases(service.records, service.workspace, service.task)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / f"table{suffix}"
        path.write_bytes(table.file.read())
        try:
            rows = read_rows(path, grader, saw_answer)
            outcome = import_grades(service.records, service.task, rows, only_of=grader)
        except OcuflowError as error:
            return _tables_page(grader, problem=str(error).replace(str(path), path.name))
    return _tables_page(grader, outcome=outcome.sentences)


@functools.lru_cache(maxsize=1)
def _explainer(model: Model) -> Explainer:
    """Return the present model's explainer, which may take a second to open."""
    return Explainer(model)


def _tables_page(grader: str, problem: str = "", outcome: list[str] | None = None) -> Response:
    status = 400 if problem else 200
    return page("review-tables.html", status, grader=grader, section="tables", problem=problem, outcome=outcome)


def _content(service: Service, photograph: int) -> bytes:
    with service.records.read() as session:
        row = session.get(Photograph, photograph) if session.get(Case, (service.task, photograph)) else None
    if row is None or not row.file or not service.records.path(row.file).is_file():
        raise HTTPException(404, "there is no such photograph")
    return service.records.path(row.file).read_bytes()
