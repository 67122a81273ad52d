"""Heatmaps that show where a network looked, and scores that say whether to believe them."""
