"""Taking the images out of a request. A name in it is only ever text: nothing is opened by it."""

import asyncio
from collections.abc import AsyncGenerator, Sequence

from fastapi import HTTPException, Request
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect

from ocuflow.core.spellings import parse_eye, plain
from ocuflow.inference.package import printable
from ocuflow.records.photographs import MAX_IDENTIFIER, MAX_NAME
from ocuflow.records.uploads import Upload
from ocuflow.server.queueing import Queue, Ticket
from ocuflow.server.service import Limits

FIELDS = {"name": MAX_NAME, "patient": MAX_IDENTIFIER, "eye": MAX_IDENTIFIER, "site": MAX_IDENTIFIER}
NO_IMAGE = "send an image as the request's body, or as a file of a multipart form"
UNNAMED = "image"


async def receive_uploads(request: Request, queue: Queue, ticket: Ticket, limits: Limits) -> list[Upload]:
    """Return a request's files, with what it states of each."""
    body = _limited_body(request, queue, ticket, limits)
    try:
        async with asyncio.timeout(limits.upload_seconds):
            files, stated = await _parse(request, body, limits)
    except TimeoutError:
        raise HTTPException(408, f"the upload took more than {limits.upload_seconds:g} s") from None
    except ClientDisconnect:
        raise HTTPException(400, "the upload was cut short") from None
    if not files:
        raise HTTPException(400, NO_IMAGE)
    queue.extend(ticket, images=len(files) - 1)

    stated += request.query_params.multi_items()
    values = {key: _for_each_file(key, stated, len(files)) for key in FIELDS}
    uploads = []
    for position, (file_name, content) in enumerate(files):
        own = {key: values[key][position] for key in FIELDS}
        name = own["name"] or _text("name", file_name) or UNNAMED
        patient = own["patient"] if plain(own["patient"]) else ""  # "unknown" is nobody's identifier
        uploads.append(Upload(name, content, patient, _eye(own["eye"]), own["site"]))
    return uploads


async def _limited_body(request: Request, queue: Queue, ticket: Ticket, limits: Limits) -> AsyncGenerator[bytes, None]:
    too_large = HTTPException(413, f"a request may have at most {limits.request_bytes / 1e6:g} MB")
    if int(request.headers.get("content-length", 0)) > limits.request_bytes:
        raise too_large
    async for chunk in request.stream():
        if ticket.bytes + len(chunk) > limits.request_bytes:
            raise too_large
        queue.extend(ticket, bytes=len(chunk))
        yield chunk


async def _parse(
    request: Request, body: AsyncGenerator[bytes, None], limits: Limits
) -> tuple[list[tuple[str, bytes]], list[tuple[str, str]]]:
    """Return the names and contents of the files, and the form's other fields."""
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if media_type == "application/json":
        raise HTTPException(415, NO_IMAGE)
    if media_type != "multipart/form-data":  # curl calls any raw body a form, so other types are not believed
        content = b"".join([chunk async for chunk in body])
        return [("", content)] if content else [], []

    parser = MultiPartParser(request.headers, body, max_files=limits.queued_images)
    parser.spool_max_size = limits.request_bytes  # so that no photograph goes to a temporary file
    try:
        form = await parser.parse()
    except MultiPartException as error:
        raise HTTPException(413 if error.message.startswith("Too many") else 400, error.message) from None
    parts = form.multi_items()
    files = [(part.filename or "", await part.read()) for _, part in parts if isinstance(part, UploadFile)]
    await form.close()
    return files, [(key, part) for key, part in parts if isinstance(part, str)]


def _for_each_file(key: str, stated: Sequence[tuple[str, str]], count: int) -> list[str]:
    values = [_text(key, value) for name, value in stated if name == key] or [""]
    if len(values) not in (1, count):
        raise HTTPException(400, f"{key}: expected one value, or one for each of {count} files, found {len(values)}")
    return values * count if len(values) == 1 else values


def _text(key: str, value: str) -> str:
    if len(value) > FIELDS[key]:
        raise HTTPException(400, f"{key}: expected at most {FIELDS[key]} characters, found {len(value)}")
    return printable(value.strip())


def _eye(text: str) -> str:
    eye = parse_eye(text)
    if plain(text) and not eye:
        raise HTTPException(400, f"eye: expected left or right, found {text!r}")
    return eye
