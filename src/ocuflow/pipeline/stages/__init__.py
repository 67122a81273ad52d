"""One module per stage of dvc.yaml, and per step that only flows run, each with `run(workspace, name)`."""
