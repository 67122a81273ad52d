"""What every route of one server shares."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request

from ocuflow.inference.model import Model
from ocuflow.pipeline.workspace import Workspace
from ocuflow.records.answers import SAMPLE_CLEARED
from ocuflow.records.store import Records


@dataclass
class Service:
    records: Records
    task: str
    model: Model | None  # None until the task has a champion. A promotion replaces it, so read it once a request.
    workspace: Workspace | None = None
    needs_token: bool = False
    sample_cleared: float = SAMPLE_CLEARED


async def _service(request: Request) -> Service:
    return request.app.state.service


CurrentService = Annotated[Service, Depends(_service)]
