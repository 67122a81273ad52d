"""The patients whom a command has begun to forget. What it has deleted can no longer lead to the rest."""

from pathlib import Path

from pydantic import TypeAdapter

from ocuflow.core.storage import write_json
from ocuflow.pipeline.forgetting.caches import JOURNALS
from ocuflow.pipeline.forgetting.patient import Patient
from ocuflow.pipeline.workspace import Workspace


def read_unfinished(workspace: Workspace) -> list[Patient]:
    return [TypeAdapter(Patient).validate_json(path.read_bytes()) for path in sorted(_folder(workspace).glob("*.json"))]


def note_begun(workspace: Workspace, patient: Patient) -> None:
    write_json(_folder(workspace) / f"{patient.entry.key}.json", patient)


def note_finished(workspace: Workspace, patient: Patient) -> None:
    folder = _folder(workspace)
    for path in *folder.glob(".*.partial"), folder / f"{patient.entry.key}.json":
        path.unlink()


def _folder(workspace: Workspace) -> Path:
    return workspace.cache.parent / JOURNALS
