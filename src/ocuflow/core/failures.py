"""How a command tells the flow that started it why it failed: in a JSON file that the flow names."""

import json
import os
from contextlib import suppress
from pathlib import Path

from ocuflow.core.errors import OcuflowError, TransientError

FAILURE_FILE = "OCUFLOW_FAILURE_FILE"  # the environment variable that holds the file's path


def record_failure(error: Exception) -> None:
    """Write whether the error may pass, and its message unless that may name a patient.

    Of several processes the first to fail is kept, since the others' failures follow from it.
    """
    path = os.environ.get(FAILURE_FILE)
    if not path:
        return
    is_public = isinstance(error, OcuflowError) and not error.private
    failure = {"transient": isinstance(error, TransientError), "message": str(error) if is_public else None}
    with suppress(OSError), open(path, "x", encoding="utf-8") as file:
        json.dump(failure, file)


def read_failure(path: Path) -> tuple[type[OcuflowError], str | None]:
    """Return the kind of error that was recorded, and its public message if it has one.

    A process that recorded nothing was killed or met a full disk, and may do better next time.
    """
    try:
        failure = json.loads(path.read_bytes())
    except (FileNotFoundError, json.JSONDecodeError):
        return TransientError, None
    kind = TransientError if failure["transient"] else OcuflowError
    return kind, failure["message"]
