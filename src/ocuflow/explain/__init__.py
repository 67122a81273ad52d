"""Heatmaps: where a network looked."""
