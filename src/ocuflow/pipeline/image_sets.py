"""The labelled images on which a task's models are scored, as original files."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from ocuflow.core.errors import OcuflowError
from ocuflow.data.manifest import usable
from ocuflow.data.settings import SplitRule
from ocuflow.data.targets import task_rows
from ocuflow.data.task import TaskData
from ocuflow.pipeline.datasets.records import read_identities
from ocuflow.pipeline.versions import PackagedVersion
from ocuflow.pipeline.workspace import Workspace


@dataclass(frozen=True)
class ImageSet:
    """Rows of a manifest, and the folder that holds their files."""

    root: Path
    images: pd.DataFrame


def split_images(workspace: Workspace, data: TaskData, split: str) -> ImageSet:
    """Return one split of a task, as original files."""
    return ImageSet(workspace.root / workspace.config.datasets[data.info.dataset].path, data.split(split))


def validated_folder(workspace: Workspace, dataset: str) -> Path:
    """Return the folder that the validate stage has written for a dataset, or raise an error if it has not."""
    folder = workspace.dataset(dataset)
    if not (folder / "manifest.parquet").exists():
        raise OcuflowError(f"{dataset} has not been validated here; run `dvc repro` or `dvc pull` first")
    return folder


def unseen_test(workspace: Workspace, task: str, versions: Sequence[PackagedVersion]) -> ImageSet:
    """Return today's test images of the patients whom none of `versions` has trained or validated on."""
    name = workspace.config.tasks[task].dataset
    dataset = workspace.config.datasets[name]
    manifest = pd.read_parquet(validated_folder(workspace, name) / "manifest.parquet")
    identities = read_identities(workspace, name, dataset.split)
    for version in versions:
        recorded = version.card.lineage["split"]
        rule = SplitRule(**recorded) if recorded else None
        manifest = manifest[~version.seen_images.seen_patients(manifest, identities, rule)]
    images = task_rows(usable(manifest[manifest.split == "test"]), workspace.config.tasks[task].spec)
    return ImageSet(workspace.root / dataset.path, images)
