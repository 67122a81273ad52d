"""What every route of one server shares."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request

from ocuflow.inference.model import Model
from ocuflow.pipeline.workspace import Workspace
from ocuflow.records import SAMPLE_CLEARED
from ocuflow.records.store import Records


@dataclass(frozen=True)
class Limits:
    """What /predict takes."""

    request_bytes: int = 100_000_000
    queued_images: int = 64  # of all requests together
    upload_seconds: float = 120

    @property
    def queued_bytes(self) -> int:
        return 5 * self.request_bytes


@dataclass
class Service:
    records: Records
    task: str
    model: Model | None  # None until the task has a champion. A promotion replaces it, so read it once a request.
    workspace: Workspace | None = None
    needs_token: bool = False
    sample_cleared: float = SAMPLE_CLEARED
    patient_pattern: str | None = None
    limits: Limits = Limits()
    problem: str = ""  # why `model` may not be the one that the registry names


async def _service(request: Request) -> Service:
    return request.app.state.service


CurrentService = Annotated[Service, Depends(_service)]
