"""Prometheus metrics. Their labels are routes, models and decisions, and never anything that a caller wrote."""

import time
from dataclasses import dataclass
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ocuflow.server.service import Service


class Metrics:
    def __init__(self, service: Service) -> None:
        self.registry = CollectorRegistry()
        shared: dict[str, Any] = {"namespace": "ocuflow", "registry": self.registry}
        self.requests = Counter("requests", "Requests that have ended.", ["route", "status"], **shared)
        self.seconds = Histogram("request_seconds", "The time that requests took.", ["route"], **shared)
        self.answers = Counter("answers", "Images that were answered.", ["model", "decision"], **shared)
        self.queued = Gauge("queued_images", "Images that wait for their answer.", **shared)
        self.model = Info("model", "The model in use.", **shared)
        stale = Gauge("model_stale", "1 while the registry or its newest package cannot be read.", **shared)
        stale.set_function(lambda: bool(service.problem))
        ProcessCollector(registry=self.registry)


@dataclass(frozen=True)
class Timing:
    """ASGI middleware that counts and times requests."""

    app: ASGIApp
    metrics: Metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start = time.perf_counter()

        async def count_and_send(message: Message) -> None:
            if message["type"] == "http.response.start":
                route = getattr(scope.get("route"), "path", "other")
                self.metrics.requests.labels(route, message["status"]).inc()
                self.metrics.seconds.labels(route).observe(time.perf_counter() - start)
            await send(message)

        await self.app(scope, receive, count_and_send)
