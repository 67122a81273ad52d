"""Tracking, packaging, gates and promotion."""
