"""The records on SQLite. `integration/test_records_postgres.py` runs the same tests on PostgreSQL."""

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from serving import photo, submit, tiny_service

from ocuflow.records import grading_tables, monitoring_tables  # noqa: F401
from ocuflow.records.schema import Base
from ocuflow.records.store import MIGRATIONS, REVISION


@pytest.fixture
def service(tmp_path):
    return tiny_service(tmp_path)


def test_the_migrations_give_the_schema(service):
    assert ScriptDirectory(MIGRATIONS).get_current_head() == REVISION
    with service.records.engine.connect() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": "records_version"})
        assert compare_metadata(context, Base.metadata) == []


@pytest.mark.parametrize("decision", ["refer", "review", "clear"])
def test_an_answer_is_recorded_with_its_patient_and_file(service, decision):
    for seed in range(5):
        answer = submit(service, f"1{seed}_left.png", photo(seed, decision))
        assert (answer.decision, answer.version, answer.task) == (decision, "eyes@blue", "eyes")
        assert (answer.photograph.patient, answer.photograph.eye) == (f"1{seed}", "left")
        assert service.records.path(answer.photograph.file).read_bytes() == photo(seed, decision)
