"""Where the records are. Importing this module does not import SQLAlchemy."""

import os
from pathlib import Path

FOLDER_VARIABLE = "OCUFLOW_RECORDS"
URL_VARIABLE = "OCUFLOW_RECORDS_URL"
FOLDER = "records"  # in a workspace
FOLDER_ELSEWHERE = "ocuflow-records"
DATABASE = "records.db"


def records_folder(workspace_root: Path | None) -> Path:
    """Return the folder that the environment names, or else the workspace's, or else one in the current folder."""
    default = workspace_root / FOLDER if workspace_root else FOLDER_ELSEWHERE
    return Path(os.environ.get(FOLDER_VARIABLE) or default).absolute()


def has_records(workspace_root: Path | None) -> bool:
    """Return whether there is a store to open, for callers that should not make one."""
    return bool(os.environ.get(URL_VARIABLE)) or (records_folder(workspace_root) / DATABASE).exists()
