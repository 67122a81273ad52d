"""Who is calling: on loopback whoever they say, and elsewhere the account of their token."""

from typing import Annotated
from urllib.parse import quote, unquote

from fastapi import APIRouter, Depends, Form, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import RedirectResponse

from ocuflow.core.errors import OcuflowError
from ocuflow.records.accounts import account_of, clean_name
from ocuflow.server.pages import page
from ocuflow.server.service import CurrentService, Service

NAME_COOKIE = "ocuflow_grader"
TOKEN_COOKIE = "ocuflow_token"
OPEN_PATHS = ("/health", "/sign-in", "/sign-out")  # and the static files
DEVICE_PATHS = ("/predict", "/metrics", "/docs", "/openapi.json")

router = APIRouter(include_in_schema=False)


async def require_account(request: Request, service: Service) -> None:
    """Refuse a request that its token does not allow. This covers every route, whether or not that asks who calls."""
    path = request.scope["path"]
    if path in OPEN_PATHS or path.startswith("/static/"):
        return
    scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
    token = bearer if scheme.lower() == "bearer" else request.cookies.get(TOKEN_COOKIE)
    account = await run_in_threadpool(account_of, service.records, token) if token else None
    if account is None:
        raise _not_signed_in(request, "send a valid token, as `Authorization: Bearer TOKEN`")
    if not account.may_grade and path not in DEVICE_PATHS:
        raise HTTPException(403, "this account may only send photographs")
    request.state.grader = account.name if account.may_grade else None


def calling_grader(request: Request, service: Service) -> str | None:
    """Return the caller's name, or None for a device and for somebody who gives none."""
    if service.needs_token:
        return request.state.grader
    try:
        return clean_name(unquote(request.headers.get("x-grader") or request.cookies.get(NAME_COOKIE, "")))
    except OcuflowError:
        return None


async def _grader(request: Request, service: CurrentService) -> str:
    name = calling_grader(request, service)
    if name is None:
        raise _not_signed_in(request, "sign in, or send your name in the header X-Grader")
    return name


Grader = Annotated[str, Depends(_grader)]


@router.get("/sign-in")
async def sign_in_page(service: CurrentService) -> Response:
    return page("sign-in.html", needs_token=service.needs_token, problem="")


@router.post("/sign-in")
def sign_in(
    request: Request, service: CurrentService, name: Annotated[str, Form()] = "", token: Annotated[str, Form()] = ""
) -> Response:
    try:
        cookie, value = _token_cookie(service, token) if service.needs_token else (NAME_COOKIE, clean_name(name))
    except OcuflowError as error:
        return page("sign-in.html", 401, needs_token=service.needs_token, problem=f"Not signed in: {error}.")
    is_secure = request.headers.get("origin", "").startswith("https:") or request.url.scheme == "https"
    response = RedirectResponse("/", 303)
    response.set_cookie(cookie, quote(value, safe=""), secure=is_secure, httponly=True, samesite="strict")
    return response


@router.post("/sign-out")
async def sign_out() -> Response:
    response = RedirectResponse("/sign-in", 303)
    response.delete_cookie(NAME_COOKIE)
    response.delete_cookie(TOKEN_COOKIE)
    return response


def _token_cookie(service: Service, token: str) -> tuple[str, str]:
    account = account_of(service.records, token)
    if account is None:
        raise OcuflowError("this token is unknown, expired or revoked")
    if not account.may_grade:
        raise OcuflowError("this account may only send photographs")
    return TOKEN_COOKIE, token.strip()


def _not_signed_in(request: Request, advice: str) -> HTTPException:
    if request.method == "GET" and "text/html" in request.headers.get("accept", ""):
        return HTTPException(303, advice, {"Location": "/sign-in"})
    return HTTPException(401, advice, {"WWW-Authenticate": "Bearer"})
