"""Bring a dataset up to date with its origin. Run by the retraining flow."""

from ocuflow.data.fetching import fetch
from ocuflow.data.sources import read_source
from ocuflow.workspace import Workspace
from ocuflow.workspace.add import mirror
from ocuflow.workspace.dvc import dvc


def run(workspace: Workspace, name: str) -> None:
    dataset = workspace.config.datasets[name]
    if dataset.origin:
        root = fetch(dataset.origin.path, workspace.cache / "fetched", dataset.origin.endpoint_url)
        source = read_source(root.parent if root.is_file() else root, dataset.format, dataset.layout)
        mirror(source, workspace.root / dataset.path, replace=False)
        dvc(workspace.root, "add", dataset.path)
