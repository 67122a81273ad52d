"""Alembic's scripts, which `store.open_at` applies."""
