"""The SQLite files in a workspace's registry folder. Importing this module does not import MLflow."""

import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import unquote, urlsplit

from ocuflow.core.console import private
from ocuflow.core.errors import OcuflowError
from ocuflow.core.storage import atomic

DATABASE = "mlflow.db"
LOCATION = "location"  # a file that says where the artifacts were when the database was last opened
SQLITE = "sqlite:///"


def sqlite_uri(path: Path) -> str:
    """Return the URI at which SQLAlchemy opens `path`, whatever characters are in it."""
    from sqlalchemy import URL

    return URL.create("sqlite", database=str(path)).render_as_string()


def recover_misplaced(folder: Path) -> None:
    """Copy in a database that a release up to 0.2.1 kept outside the workspace, by reading its path as a URI."""
    from sqlalchemy import make_url

    database = folder / DATABASE
    before = last_location(folder)
    if not before or (database.exists() and database.stat().st_size):
        return
    intended = Path(unquote(urlsplit(before).path)).with_name(DATABASE)
    misplaced = Path(make_url(f"{SQLITE}{intended}").database or "")
    if misplaced == intended:
        return
    if not misplaced.is_file():
        raise OcuflowError(
            f"{folder} has been used, but its database is neither there nor at {misplaced}, where ocuflow 0.2.1 "
            f"kept it. Restore it as {database}, or move {folder} away to start an empty registry"
        )
    with (
        atomic(database) as partial,
        closing(sqlite3.connect(misplaced)) as source,
        closing(sqlite3.connect(partial)) as copy,
    ):
        source.backup(copy)
    private.print(f"Copied the registry's database from {misplaced} to {database}, which is used from now on.")


def last_location(folder: Path) -> str:
    """Return the URI that the artifacts had when the registry was last opened, or "" if it never was."""
    marker = folder / LOCATION
    return marker.read_text() if marker.exists() else ""


def note_location(folder: Path, artifacts: str) -> None:
    with atomic(folder / LOCATION) as partial:
        partial.write_text(artifacts)
