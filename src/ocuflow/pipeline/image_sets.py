"""The labelled images on which a task's models are scored, as original files."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from ocuflow.core.errors import OcuflowError
from ocuflow.data.identities import Identities
from ocuflow.data.manifest import OK, UNGRADABLE, causes, usable
from ocuflow.data.settings import SplitRule
from ocuflow.data.targets import task_rows
from ocuflow.data.task import TaskData
from ocuflow.packaging.provenance import is_imported
from ocuflow.pipeline.datasets.parts import read_manifest, read_parts
from ocuflow.pipeline.datasets.parts import validated_folder as validated_folder
from ocuflow.pipeline.datasets.records import read_identities, read_record
from ocuflow.pipeline.versions import Package, PackagedVersion
from ocuflow.pipeline.workspace import Workspace


@dataclass(frozen=True)
class ImageSet:
    """Rows of a manifest, and the folder that holds their files."""

    root: Path
    images: pd.DataFrame


def image_root(workspace: Workspace, data: TaskData) -> Path:
    """Return the folder from which a task's images are named: its dataset's, or the workspace if it has several."""
    if data.info.sources:
        return workspace.root
    return workspace.root / workspace.config.datasets[data.info.dataset].path


def split_images(workspace: Workspace, data: TaskData, split: str) -> ImageSet:
    """Return one split of a task, as original files."""
    return ImageSet(image_root(workspace, data), data.split(split))


def unseen_test(workspace: Workspace, task: str, versions: Sequence[Package]) -> ImageSet:
    """Return today's test images of the patients whom none of `versions` has trained or validated on."""
    if workspace.config.sources_of(task):
        return _unseen_test_of_several(workspace, task, versions)
    settings = workspace.config.tasks[task]
    manifest = read_manifest(workspace, settings.dataset)
    manifest = manifest[~_is_seen(workspace, task, settings.dataset, manifest, versions)]
    images = task_rows(usable(manifest[manifest.split == "test"]), settings.spec)
    root = workspace.root / workspace.config.datasets[settings.dataset].path
    return ImageSet(root, images.assign(dataset=settings.dataset))


def shows_same_people(workspace: Workspace, images: pd.DataFrame, digests: Collection[str]) -> pd.Series:
    """Return which of a task's rows show a person who is also in one of the files with these digests."""
    record = read_record(workspace)
    is_same = pd.Series(False, images.index)
    for dataset in images.dataset.unique():
        identities = Identities(dataset, workspace.config.datasets[dataset].split, record)
        is_same |= (images.dataset == dataset) & identities.seen(images.digest, digests)
    return images.group.isin(images.group[is_same])


def ungradable_share(workspace: Workspace, task: str) -> float:
    """Return the share of a task's images that are in no split, because `predict` would refuse them.

    Datasets that are only trained on do not count.
    """
    spec = workspace.config.tasks[task].spec
    statuses = []
    for part in read_parts(workspace, task):
        if not part.train_only:
            readable = part.manifest[causes(part.manifest).isin([OK, UNGRADABLE])]
            statuses.append(task_rows(readable, spec, known=part.labels).status)
    is_ungradable = pd.concat(statuses) != OK
    return float(is_ungradable.mean()) if len(is_ungradable) else 0


def _unseen_test_of_several(workspace: Workspace, task: str, versions: Sequence[Package]) -> ImageSet:
    """Return the unseen test images from the label stage's table, whose groups span the datasets."""
    data = read_task(workspace, task)
    images = data.images
    is_seen = pd.Series(False, images.index)
    for dataset in data.info.datasets:
        manifest = read_manifest(workspace, dataset)
        seen_digests = manifest.digest[_is_seen(workspace, task, dataset, manifest, versions)]
        is_seen |= (images.dataset == dataset) & images.digest.isin(seen_digests)
    unseen = images[(images.split == "test") & ~images.group.isin(images.group[is_seen])]
    return ImageSet(image_root(workspace, data), unseen.reset_index(drop=True))


def read_task(workspace: Workspace, task: str) -> TaskData:
    """Return what the label stage has written, or raise an error if that is not for the task as it is now."""
    config = workspace.config
    if workspace.task(task).exists():
        data = TaskData.read(workspace.task(task))
        if data.info.spec == config.tasks[task].spec and data.info.datasets == config.datasets_of(task):
            return data
    raise OcuflowError(f"{task} has not been labelled as params.yaml has it; run `dvc repro` or `dvc pull` first")


def _is_seen(
    workspace: Workspace, task: str, dataset: str, manifest: pd.DataFrame, versions: Sequence[Package]
) -> pd.Series:
    """Return which rows of a dataset's manifest belong to a patient whom one of the versions may know."""
    config = workspace.config
    identities = read_identities(workspace, dataset, config.datasets[dataset].split, descriptors=False)
    if any(version.seen_images.sketches_off_record(identities) for version in versions):  # a model from elsewhere
        identities = read_identities(workspace, dataset, config.datasets[dataset].split)
    is_seen = pd.Series(False, manifest.index)
    for version in versions:
        lineage = version.card.lineage
        rules = {lineage["dataset"]: lineage["split"]}
        if isinstance(version, PackagedVersion) and not is_imported(version.card):
            # It was trained here, so the task's main dataset may be its own under another name.
            rules[config.tasks[task].dataset] = lineage["split"]
        recorded = (rules | lineage.get("sources", {})).get(dataset)
        is_seen |= version.seen_images.seen_patients(manifest, identities, SplitRule(**recorded) if recorded else None)
    return is_seen
