"""The stages of dvc.yaml, the workspace that they run in, and what commands do there."""
