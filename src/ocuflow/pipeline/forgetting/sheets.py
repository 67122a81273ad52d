"""The sheets of heatmaps that flows have put into Prefect. Nothing there says whom they show, so all of them go."""

import os
import sqlite3
import time
from contextlib import closing
from pathlib import Path

from ocuflow.core.errors import TransientError
from ocuflow.pipeline.workspace import Workspace

SERVER_VARIABLE = "PREFECT_API_URL"
KEYS = "heatmaps-%"
PATIENCE = 60  # seconds for which a running server may keep its database locked


def has_prefect(workspace: Workspace) -> bool:
    return bool(os.environ.get(SERVER_VARIABLE)) or _database(workspace).exists()


def delete_sheets(workspace: Workspace) -> None:
    """Delete them from the server that the environment names, and from the database of `ocuflow up`."""
    if os.environ.get(SERVER_VARIABLE):
        _delete_on_server(os.environ[SERVER_VARIABLE])
    if _database(workspace).exists():
        _delete_in_file(_database(workspace))


def _database(workspace: Workspace) -> Path:
    return workspace.registry / "prefect" / "prefect.db"


def _delete_on_server(url: str) -> None:
    from httpx import HTTPError
    from prefect.client.orchestration import SyncPrefectClient  # slow to import
    from prefect.client.schemas.filters import ArtifactFilter, ArtifactFilterKey

    sheets = ArtifactFilter(key=ArtifactFilterKey(like_=KEYS))
    password = os.environ.get("PREFECT_API_AUTH_STRING")
    try:
        with SyncPrefectClient(url, auth_string=password, api_key=os.environ.get("PREFECT_API_KEY")) as client:
            for page in iter(lambda: client.read_artifacts(artifact_filter=sheets), []):
                for artifact in page:
                    client.delete_artifact(artifact.id)
    except HTTPError as error:
        raise TransientError(f"Prefect could not be used ({type(error).__name__})", private=False) from None


def _delete_in_file(path: Path) -> None:
    """Work on the file itself, since its server may be stopped, and would leave the pictures in free pages."""
    try:
        with closing(sqlite3.connect(path, timeout=PATIENCE, isolation_level=None)) as database:
            for table in "artifact_collection", "artifact":
                database.execute(f"DELETE FROM {table} WHERE key LIKE ?", [KEYS])
            database.execute("VACUUM")
            database.execute("PRAGMA busy_timeout = 1000")
            # A checkpoint waits for readers, but not for one that the server has begun.
            for _ in range(PATIENCE):
                is_blocked = database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
                if not is_blocked:
                    return
                time.sleep(1)
    except sqlite3.OperationalError as error:
        raise TransientError(f"Prefect's database could not be used: {error}", private=False) from None
    raise TransientError("Prefect's database is in use", private=False)
