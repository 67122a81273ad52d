"""Putting the routes together."""

import importlib
import pkgutil

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse, RedirectResponse

from ocuflow import server
from ocuflow.core.errors import OcuflowError, TransientError
from ocuflow.server import pages, users
from ocuflow.server.service import Service


def create_app(service: Service) -> FastAPI:
    app = FastAPI(title="ocuflow", docs_url=None, redoc_url=None)
    app.state.service = service
    app.add_exception_handler(OcuflowError, _explain)
    app.include_router(pages.router)
    app.include_router(users.router)
    for found in pkgutil.iter_modules(server.__path__):
        if found.name.startswith(("review", "monitor")):
            module = importlib.import_module(f"ocuflow.server.{found.name}")
            if hasattr(module, "router"):
                app.include_router(module.router)
    app.add_api_route("/", lambda: RedirectResponse("/review", 303), include_in_schema=False)
    return app


async def _explain(request: Request, error: Exception) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, 503 if isinstance(error, TransientError) else 400)
