"""Putting the routes together."""

from fastapi import FastAPI
from fastapi.responses import RedirectResponse

from ocuflow.core.installation import installed_version
from ocuflow.server import api, monitor, pages, review, review_files, users
from ocuflow.server.guard import Guard
from ocuflow.server.metrics import Metrics, Timing
from ocuflow.server.queueing import Queue
from ocuflow.server.service import Service

DESCRIPTION = (
    "It answers as ocuflow predict does, and records every answer. Beyond loopback, every route but /health needs "
    "a bearer token. It is not a medical device."
)


def create_app(service: Service) -> FastAPI:
    app = FastAPI(
        title="ocuflow",
        description=DESCRIPTION,
        version=installed_version(),
        docs_url=None,  # FastAPI's own pages load their scripts from other sites
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.service = service
    app.state.queue = Queue(service)
    app.state.metrics = Metrics(service)
    app.add_middleware(Guard, service)
    app.add_middleware(Timing, app.state.metrics)  # outside the guard, whose refusals count too

    for module in api, pages, users, review, review_files, monitor:
        app.include_router(module.router)
    app.add_api_route("/", lambda: RedirectResponse("/review", 303), include_in_schema=False)
    return app
