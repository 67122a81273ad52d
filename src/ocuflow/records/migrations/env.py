"""Alembic runs this file, with the connection that `store` has locked."""

from alembic import context

context.configure(context.config.attributes["connection"], version_table="records_version")
context.run_migrations()
