"""The OpenAPI description of /predict and /health, whose bodies FastAPI does not parse or check."""

from typing import Any

from ocuflow.inference.decisions import DECISIONS
from ocuflow.inference.model import COLUMNS

JSON_TYPES = {"string": "string", "float64": "number", "boolean": "boolean"}
STATED = {
    "name": "The file's name, as the answer and the review app show it. By default, that of the form's file.",
    "patient": "The patient's identifier. It outranks the DICOM header, and a guess from the name.",
    "eye": "left or right; L, R, OS and OD will do.",
    "site": "The clinic or programme, within which an identifier means one patient.",
}
TEXT = {"type": "string"}
TEXT_OR_NULL = {"type": ["string", "null"]}
FILE = {"type": "string", "format": "binary"}


def _object(properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": properties}


def _list(items: dict[str, Any]) -> dict[str, Any]:
    return {"type": "array", "items": items}


def _json(description: str, properties: dict[str, Any]) -> dict[str, Any]:
    return {"description": description, "content": {"application/json": {"schema": _object(properties)}}}


def _error(description: str) -> dict[str, Any]:
    return _json(description, {"detail": TEXT})


FORM = _object({"file": _list(FILE)} | {name: _list(TEXT) | {"description": text} for name, text in STATED.items()})
PREDICT_REQUEST = {
    "parameters": [{"name": name, "in": "query", "description": text, "schema": TEXT} for name, text in STATED.items()],
    "requestBody": {
        "required": True,
        "description": "One image as the body, or several as a form's files. A form may hold the parameters too.",
        "content": {"application/octet-stream": {"schema": FILE}, "multipart/form-data": {"schema": FORM}},
    },
}

ROW = _object({name: {"type": [JSON_TYPES[kind], "null"]} for name, kind in COLUMNS.items()})
PERSON = dict.fromkeys(("patient", "eye", "patient_from"), TEXT_OR_NULL)
IMAGE = _object({"image": TEXT, "decision": TEXT | {"enum": list(DECISIONS)}} | PERSON)
PREDICT_RESPONSES: dict[int | str, dict[str, Any]] = {
    200: _json(
        "Each image's decision and patient, and the rows that results.csv would have.",
        {"model": TEXT, "images": _list(IMAGE), "rows": _list(ROW)},
    ),
    400: _error("There is no image, or a parameter is wrong."),
    401: _error("A token is needed."),
    403: _error("The request comes from another site's page."),
    408: _error("The upload was too slow."),
    413: _error("The request is too large, or has too many files."),
    415: _error("The body is JSON."),
    503: _error("The queue is full, there is no model yet, or the records are away. See Retry-After."),
}

HEALTH = {"status": TEXT, "task": TEXT, "model": TEXT_OR_NULL, "problem": TEXT_OR_NULL}
HEALTH_RESPONSES: dict[int | str, dict[str, Any]] = {
    200: _json("The status is ok, or stale if the registry or its newest package cannot be read.", HEALTH),
    503: _json("The status is waiting until there is a model, and failing while the records are away.", HEALTH),
}
