"""Starting a server, and stopping it."""

import logging
import signal
import socket
import ssl
import warnings
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import uvicorn

from ocuflow.core.console import out
from ocuflow.core.errors import OcuflowError
from ocuflow.inference.package import CARD
from ocuflow.pipeline.loading import MODEL_NAME, load_model
from ocuflow.pipeline.workspace import Workspace
from ocuflow.records.accounts import valid_tokens
from ocuflow.records.store import open_records
from ocuflow.server.app import create_app
from ocuflow.server.following import Follower, warm_up
from ocuflow.server.guard import is_loopback
from ocuflow.server.service import Service

GRACE_SECONDS = 30  # for the requests that are under way when the server is told to stop


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    certificate: Path | None = None
    key: Path | None = None


def open_service(name: str, host: str, wait: bool = False, require_token: bool = False, **settings: Any) -> Service:
    """Return the service for a model's name or folder. With `wait`, the name need not stand for a model yet."""
    task = _registered_task(name)
    workspace = Workspace.here(any_release=True) if task else Workspace.find()
    model = None
    if not (wait and task):
        model = warm_up(load_model(name))
        task = model.card.task
    records = open_records(workspace.root if workspace else None)
    needs_token = require_token or not is_loopback(host)
    if needs_token and not valid_tokens(records):
        reason = "--require-token is given" if require_token else f"{host!r} is not a loopback address"
        raise OcuflowError(f"{reason}, and there is no account with a token; run `ocuflow accounts add NAME` first")
    return Service(records, task, model, workspace, needs_token, **settings)


def serve(service: Service, name: str, address: Address) -> None:
    """Answer requests until interrupted, with the model that `name` stands for at each moment."""
    # Decoders warn with the values that they found in a file, which may name a patient.
    warnings.simplefilter("ignore")
    logging.getLogger().addHandler(logging.NullHandler())
    logging.getLogger("uvicorn.error").addHandler(logging.StreamHandler())
    server = create_server(service, address)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # uvicorn raises it again once it has stopped
    with listen(address) as listener, _following(service, name), suppress(KeyboardInterrupt):
        _announce(service, address, listener.getsockname()[1])
        server.run([listener])
    service.records.engine.dispose()
    out.print("Stopped.")


def create_server(service: Service, address: Address) -> uvicorn.Server:
    config = uvicorn.Config(
        create_app(service),
        log_config=None,
        access_log=False,  # an address may name a patient
        proxy_headers=False,
        server_header=False,
        ws="none",
        timeout_graceful_shutdown=GRACE_SECONDS,
        ssl_certfile=address.certificate,
        ssl_keyfile=address.key,
    )
    try:
        config.load()
    except ssl.SSLError as error:
        raise OcuflowError(f"{address.certificate}: expected a certificate and its key, as PEM ({error})") from None
    return uvicorn.Server(config)


def listen(address: Address) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        listener = socket.create_server((address.host, address.port), family=family, backlog=1024)
    except OSError as error:
        raise OcuflowError(f"cannot listen on port {address.port}: {error.strerror}; see --port and --host") from None
    # Connections inherit this. Without it, each response's body would wait 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener


def _registered_task(name: str) -> str | None:
    """Return the task in a name that the registry resolves, or None for a folder."""
    parts = MODEL_NAME.fullmatch(name)
    return parts["task"] if parts and not (Path(name) / CARD).exists() else None


def _following(service: Service, name: str) -> AbstractContextManager[None]:
    if service.workspace and _registered_task(name):
        return Follower(service, service.workspace, name).running()
    return nullcontext()


def _announce(service: Service, address: Address, port: int) -> None:
    host = f"[{address.host}]" if ":" in address.host else address.host
    url = f"{'https' if address.certificate else 'http'}://{host}:{port}"
    out.print(f"Serving {service.model.name if service.model else service.task} at {url}")
    out.print(f"The review app is at {url}/review, and the API is described at {url}/docs")
    out.print(f"Photographs are kept in {service.records.folder}")
    if not is_loopback(address.host) and not address.certificate:
        out.print("Tokens and photographs cross the network unencrypted; give --tls-cert, or use a proxy with TLS.")
    out.print("Press Ctrl+C to stop.")
