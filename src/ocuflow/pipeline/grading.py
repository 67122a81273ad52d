"""Telling the grading which photographs show a workspace's test patients."""

import functools
import math
from pathlib import Path

from sqlalchemy import Row

from ocuflow.core.storage import fingerprint
from ocuflow.data.archives import file_stamp
from ocuflow.data.ingestion import ANONYMOUS_PREFIX
from ocuflow.grading.cases import Holdout, catch_up
from ocuflow.pipeline.datasets.held_out import HeldOut
from ocuflow.pipeline.datasets.records import record_files
from ocuflow.pipeline.workspace import Workspace
from ocuflow.records.store import Records


def update_cases(records: Records, workspace: Workspace | None, task: str, seconds: float = math.inf) -> bool:
    """Bring a task's cases up to date with the recorded answers and with the workspace's splits. See `catch_up`."""
    holdout = None
    if workspace:
        stamp = fingerprint([file_stamp(path) for path in (workspace.params, *record_files(workspace))])
        holdout = _holdout(workspace.root, task, stamp)
    return catch_up(records, task, holdout, seconds)


@functools.lru_cache(maxsize=1)
def _holdout(root: Path, task: str, stamp: str) -> Holdout | None:
    workspace = Workspace(root)
    if task not in workspace.config.tasks:
        return None
    held_out = HeldOut.of(workspace, task)

    def includes(photograph: Row) -> bool:
        patient = photograph.patient or ANONYMOUS_PREFIX + photograph.pixels[:16]
        return held_out.includes(photograph.digest, patient, photograph.site)

    return Holdout(includes, stamp)
