"""Who is calling."""

from typing import Annotated
from urllib.parse import quote, unquote

from fastapi import APIRouter, Depends, Form, HTTPException, Request, Response
from fastapi.responses import RedirectResponse

from ocuflow.server.pages import page

COOKIE = "ocuflow_grader"

router = APIRouter(include_in_schema=False)


async def _grader(request: Request) -> str:
    name = unquote(request.headers.get("x-grader") or request.cookies.get(COOKIE, ""))
    if name:
        return name
    if "text/html" in request.headers.get("accept", ""):
        raise HTTPException(303, headers={"Location": "/sign-in"})
    raise HTTPException(401, "sign in first")


Grader = Annotated[str, Depends(_grader)]


@router.get("/sign-in")
async def sign_in_page() -> Response:
    return page("sign-in.html", grader="", needs_token=False, problem="")


@router.post("/sign-in")
async def sign_in(name: Annotated[str, Form()]) -> Response:
    response = RedirectResponse("/", 303)
    response.set_cookie(COOKIE, quote(name), httponly=True, samesite="strict")
    return response
