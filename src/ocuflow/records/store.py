"""Opening the records: a database, and a folder for the photographs."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock
from sqlalchemy import URL, Connection, Engine, create_engine, event, func, inspect, make_url, select, text
from sqlalchemy.exc import ArgumentError, DatabaseError, OperationalError
from sqlalchemy.orm import Session

from ocuflow.core.errors import OcuflowError, TransientError
from ocuflow.records.location import DATABASE, URL_VARIABLE, records_folder

PHOTOGRAPHS = "photographs"

MIGRATIONS = Path(__file__).with_name("migrations")
REVISION = "0001"  # the newest of them
PATIENCE = 30  # seconds for which a writer waits for another
WRITE_LOCK = 0x6F63_7566  # PostgreSQL's advisory locks go by any number


@dataclass(frozen=True)
class Records:
    """An open store. Threads may share it, and rows stay readable after their session has ended."""

    engine: Engine
    folder: Path

    @contextmanager
    def read(self) -> Iterator[Session]:
        """Yield a session that commits nothing."""
        with _explained(self.engine.url), Session(self.engine) as session:
            yield session

    @contextmanager
    def write(self) -> Iterator[Session]:
        """Yield a session that commits on leaving. Writers take turns, so what one has read stays true meanwhile."""
        with _explained(self.engine.url), Session(self.engine, expire_on_commit=False) as session, session.begin():
            _lock(session.connection())
            yield session

    def path(self, file: str) -> Path:
        """Return where a `Photograph.file` is."""
        return self.folder / PHOTOGRAPHS / file

    def purge(self) -> bool:
        """Rewrite the database without the traces of deleted rows, and return whether that is known to be all.

        It is not if a reader holds SQLite's log open, nor on PostgreSQL, whose own log keeps them for a while.
        """
        with _explained(self.engine.url), self.engine.connect() as connection:
            connection.execution_options(isolation_level="AUTOCOMMIT")
            if connection.dialect.name != "sqlite":
                tables = ", ".join(f'"{table}"' for table in inspect(connection).get_table_names())
                connection.exec_driver_sql(f"VACUUM (FULL, ANALYZE) {tables}")  # statistics hold sampled values
                return False
            connection.exec_driver_sql("VACUUM")
            is_blocked = connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()
            return not is_blocked


def open_records(workspace_root: Path | None) -> Records:
    """Return the records of a workspace, or those kept without one. They are made or migrated as needed."""
    return open_at(records_folder(workspace_root), os.environ.get(URL_VARIABLE))


def open_at(folder: Path, url: str | None = None) -> Records:
    """Return the records in `folder`, whose tables are in the database at `url` if one is given."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    ignore = folder / ".gitignore"
    if not ignore.exists() and not any(folder.iterdir()):  # the folder may be in anybody's repository
        ignore.write_text("*\n")
    records = Records(_engine(url or URL.create("sqlite", database=str(folder / DATABASE))), folder)
    # Two processes cannot switch a new SQLite file to its write-ahead log at once.
    with FileLock(folder / "open.lock"), records.read() as session:
        is_current = _revision(session.connection()) == REVISION
    if not is_current:
        with records.write() as session:
            _migrate(session.connection())
    return records


def _engine(url: str | URL) -> Engine:
    try:
        url = make_url(url)
    except (ArgumentError, ValueError):  # whose message would show the password
        raise OcuflowError(f"{URL_VARIABLE}: expected postgresql://USER:PASSWORD@HOST/DATABASE") from None
    if url.get_backend_name() == "sqlite":
        engine = create_engine(url, hide_parameters=True, connect_args={"timeout": PATIENCE})
        event.listen(engine, "connect", _configure_sqlite)
        return engine
    if url.get_backend_name() not in ("postgresql", "postgres"):
        raise OcuflowError(f"{URL_VARIABLE}: expected a SQLite or PostgreSQL database, found {url.drivername}")
    if "+" not in url.drivername:
        url = url.set(drivername="postgresql+psycopg2")
    try:
        return create_engine(url, hide_parameters=True, pool_pre_ping=True, connect_args={"connect_timeout": 5})
    except ImportError:
        raise OcuflowError("PostgreSQL needs its driver; install ocuflow[server]", private=False) from None


def _configure_sqlite(connection: sqlite3.Connection, _: object) -> None:
    # With `secure_delete`, a forgotten patient's rows are overwritten, and not only unlinked.
    for pragma in "journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON", "secure_delete = ON":
        connection.execute(f"PRAGMA {pragma}")


def _lock(connection: Connection) -> None:
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("BEGIN IMMEDIATE")
    else:
        connection.execute(select(func.pg_advisory_xact_lock(WRITE_LOCK)))


def _revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table("records_version"):
        return None
    return connection.scalar(text("SELECT version_num FROM records_version"))


def _migrate(connection: Connection) -> None:
    from alembic import command  # slow to import, and seldom needed
    from alembic.config import Config

    if (_revision(connection) or "") > REVISION:
        raise OcuflowError("the records are from a later release; install that one", private=False)
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    command.upgrade(config, "head")


@contextmanager
def _explained(url: URL) -> Iterator[None]:
    """Turn a database that is away, full or damaged into an error for the user, which shows no password."""
    try:
        yield
    except DatabaseError as error:
        if type(error) not in (DatabaseError, OperationalError):
            raise
        cause = str(error.orig).strip().partition("\n")[0]
        raise TransientError(f"the records in {url.database} cannot be used: {cause}", private=False) from None
