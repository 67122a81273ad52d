"""A task's datasets, as the validate stage has left them."""

from pathlib import Path

import pandas as pd

from ocuflow.core.errors import OcuflowError
from ocuflow.core.storage import read_json
from ocuflow.data.combining import Part, combine
from ocuflow.pipeline.datasets.records import read_record
from ocuflow.pipeline.workspace import Workspace


def validated_folder(workspace: Workspace, dataset: str) -> Path:
    """Return the folder that the validate stage has written for a dataset, or raise an error if it has not."""
    folder = workspace.dataset(dataset)
    if not (folder / "manifest.parquet").exists():
        raise OcuflowError(f"{dataset} has not been validated here; run `dvc repro` or `dvc pull` first")
    return folder


def read_manifest(workspace: Workspace, dataset: str) -> pd.DataFrame:
    return pd.read_parquet(validated_folder(workspace, dataset) / "manifest.parquet")


def read_parts(workspace: Workspace, task: str) -> list[Part]:
    """Return the datasets that a task draws on, the main one first."""
    config = workspace.config
    train_only = {source.dataset for source in config.sources_of(task) if source.train_only}
    parts = []
    for name in config.datasets_of(task):
        dataset = config.datasets[name]
        manifest = read_manifest(workspace, name)
        labels_file = workspace.dataset(name) / "labels.json"
        labels = read_json(labels_file) if labels_file.exists() else None  # release 0.2.1 wrote none
        parts.append(Part(name, dataset.path, dataset.split, manifest, labels, name in train_only))
    return parts


def task_manifest(workspace: Workspace, parts: list[Part]) -> pd.DataFrame:
    """Return one manifest for all the parts, with the columns `dataset` and `train_only`."""
    if len(parts) == 1:
        return parts[0].manifest.assign(dataset=parts[0].dataset, train_only=False)
    return combine(parts, read_record(workspace))
