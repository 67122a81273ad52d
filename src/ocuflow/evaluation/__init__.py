"""Metrics, calibration, the bootstrap over patients, and comparisons of two models."""
