"""Rendering the app's pages, and serving their scripts and styles."""

from pathlib import Path
from typing import Any

from fastapi import APIRouter, HTTPException
from fastapi.responses import FileResponse, HTMLResponse
from jinja2 import PackageLoader

from ocuflow.reporting import pages

FOLDER = Path(__file__).with_name("templates")
STATIC_FILES = {path.name: path for path in FOLDER.iterdir() if path.suffix in (".css", ".js")}
TEMPLATES = pages.TEMPLATES.overlay(loader=PackageLoader("ocuflow.server"))

router = APIRouter(include_in_schema=False)


def page(template: str, status_code: int = 200, **values: Any) -> HTMLResponse:
    """Return a template of this package, rendered with the reports' filters."""
    return HTMLResponse(TEMPLATES.get_template(template).render(values), status_code)


@router.get("/static/{name}")
async def static(name: str) -> FileResponse:
    if name not in STATIC_FILES:
        raise HTTPException(404)
    return FileResponse(STATIC_FILES[name])
