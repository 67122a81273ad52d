"""What every request passes first, and what every response carries."""

import ipaddress
import traceback
from dataclasses import dataclass

from fastapi import Request, Response
from fastapi.responses import JSONResponse
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ocuflow.core.console import out
from ocuflow.core.errors import OcuflowError, TransientError
from ocuflow.server.service import Service
from ocuflow.server.users import require_account

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self' blob: data:; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # with none at all, a browser would hide the Origin of our own forms
    "X-Content-Type-Options": "nosniff",
}
LINKED_PAGES = ("/", "/sign-in", "/review", "/monitor", "/docs")  # to which another site may lead its reader
PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip")
LOGGED_FRAMES = 12  # the innermost; the others are the framework's
MAX_OTHER_BYTES = 20_000_000  # /predict has limits of its own


@dataclass(frozen=True)
class Guard:
    """ASGI middleware that keeps out other sites' pages and, where tokens are needed, callers without one."""

    app: ASGIApp
    service: Service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        has_begun = False

        async def send_with_headers(message: Message) -> None:
            nonlocal has_begun
            if message["type"] == "http.response.start":
                has_begun = True
                headers = MutableHeaders(scope=message)
                for name, value in HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        try:
            await self._admit(Request(scope))
            app = self.app if scope["path"] == "/predict" else RequestBodyLimitMiddleware(self.app, MAX_OTHER_BYTES)
            await app(scope, receive, send_with_headers)
        except Exception as error:
            response = _error_response(error)
            if not has_begun:
                await response(scope, receive, send_with_headers)

    async def _admit(self, request: Request) -> None:
        _require_same_site(request)
        if self.service.needs_token:
            await require_account(request, self.service)
        else:
            _require_local(request)


def is_loopback(host: str) -> bool:
    """Return whether a name or address can only mean this machine. No name is looked up."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _require_local(request: Request) -> None:
    """Refuse a page whose own name has been pointed at loopback, and a proxy that would let others in."""
    host = request.headers.get("host", "")
    name, _, port = host.rpartition(":")
    if not is_loopback((name if port.isdecimal() else host).strip("[]")):
        raise HTTPException(403, "without accounts, this server answers only as localhost or 127.0.0.1")
    if any(header in request.headers for header in PROXY_HEADERS):
        raise HTTPException(403, "behind a proxy, this server needs accounts; start it with --require-token")


def _require_same_site(request: Request) -> None:
    headers = request.headers
    host = headers.get("host", "").lower()
    names_host = headers.get("origin", f"http://{host}").lower() in (f"http://{host}", f"https://{host}")
    is_own_origin = names_host or headers.get("sec-fetch-site") == "same-origin"  # a proxy may have changed Host
    is_own_site = headers.get("sec-fetch-site", "none") in ("same-origin", "none")
    opens_page = request.method == "GET" and headers.get("sec-fetch-dest") == "document"
    follows_link = opens_page and request.scope["path"] in LINKED_PAGES
    if not is_own_origin or not (is_own_site or follows_link):
        raise HTTPException(403, "another site's page may not call this server")


def _error_response(error: Exception) -> Response:
    """Return what the caller is told. The log gets no message that might name a patient."""
    if isinstance(error, HTTPException):
        return JSONResponse({"detail": error.detail}, error.status_code, error.headers)
    if isinstance(error, TransientError | OSError):
        cause = error.strerror if isinstance(error, OSError) else error
        is_public = isinstance(error, OSError) or not error.private
        out.print(f"A request failed: {cause if is_public else type(error).__name__}")
        return JSONResponse({"detail": "the server's storage is away or full; try again"}, 503, {"Retry-After": "5"})
    if isinstance(error, OcuflowError):
        return JSONResponse({"detail": str(error)}, 400)
    frames = "".join(traceback.format_tb(error.__traceback__, -LOGGED_FRAMES))
    out.print(f"A request failed with {type(error).__name__}:\n{frames}")
    return JSONResponse({"detail": "the server failed; its log says where"}, 500)
