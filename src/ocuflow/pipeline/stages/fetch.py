"""Bring a dataset up to date with its origin. The retraining flow runs this step."""

from ocuflow.data.fetching import fetch
from ocuflow.pipeline.datasets.add import refresh_dataset
from ocuflow.pipeline.workspace import Workspace


def run(workspace: Workspace, name: str) -> None:
    origin = workspace.config.datasets[name].origin
    if origin:
        path = fetch(origin.path, workspace.cache / "fetched", origin.endpoint_url)
        refresh_dataset(workspace, name, path.parent if path.is_file() else path)
