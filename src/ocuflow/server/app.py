"""Putting the routes together."""

import importlib
import pkgutil
from importlib import metadata

from fastapi import FastAPI
from fastapi.responses import RedirectResponse

from ocuflow import server
from ocuflow.server import api, pages, users
from ocuflow.server.guard import Guard
from ocuflow.server.metrics import Metrics, Timing
from ocuflow.server.queueing import Queue
from ocuflow.server.service import Service

DESCRIPTION = (
    "It answers as `ocuflow predict` does, and records every answer. Beyond loopback, every route but /health needs "
    "the header `Authorization: Bearer TOKEN`. It is not a medical device."
)


def create_app(service: Service) -> FastAPI:
    app = FastAPI(
        title="ocuflow",
        description=DESCRIPTION,
        version=metadata.version("ocuflow"),
        docs_url=None,  # FastAPI's own pages load their scripts from other sites
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.service = service
    app.state.queue = Queue(service)
    app.state.metrics = Metrics(service)
    app.add_middleware(Guard, service)
    app.add_middleware(Timing, app.state.metrics)  # outside the guard, whose refusals count too

    app.include_router(api.router)
    app.include_router(pages.router)
    app.include_router(users.router)
    for found in pkgutil.iter_modules(server.__path__):
        if found.name.startswith(("review", "monitor")):
            module = importlib.import_module(f"ocuflow.server.{found.name}")
            if hasattr(module, "router"):
                app.include_router(module.router, include_in_schema=False)
    app.add_api_route("/", lambda: RedirectResponse("/review", 303), include_in_schema=False)
    return app
