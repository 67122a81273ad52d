"""Checking an export, and making it a dataset's next version."""
