"""Bringing a dataset's folder up to date with an export, without losing a picture or changing a task unasked."""

from dataclasses import dataclass
from pathlib import Path

from ocuflow.core.console import out
from ocuflow.core.errors import OcuflowError
from ocuflow.core.spellings import counted, plain
from ocuflow.data.archives import file_of
from ocuflow.data.changes import compare, kept_pictures
from ocuflow.data.compatibility import require_compatible
from ocuflow.data.digests import content_digests
from ocuflow.data.identities import Identities
from ocuflow.data.ingestion import IngestedDataset
from ocuflow.data.manifest import MISSING, causes
from ocuflow.data.sample import GENERATED_MARK
from ocuflow.data.settings import Layout
from ocuflow.data.sources import Source
from ocuflow.data.targets import task_labels
from ocuflow.inference.files import is_image, list_files
from ocuflow.pipeline.config import Config
from ocuflow.pipeline.datasets.records import cache_identities, ingest, read_files, with_definitions
from ocuflow.pipeline.datasets.transaction import Staging
from ocuflow.pipeline.workspace import Workspace


@dataclass(frozen=True)
class Update:
    """The digests of the files that a dataset's folder holds and of those that it is to hold, by name."""

    workspace: Workspace
    name: str
    held: dict[str, str]
    wanted: dict[str, str]

    @property
    def copied(self) -> list[str]:
        return [name for name, digest in self.wanted.items() if self.held.get(name) != digest]

    @property
    def dropped(self) -> list[str]:
        return [name for name in self.held if name not in self.wanted]

    @property
    def is_empty(self) -> bool:
        return self.held == self.wanted


def folder_of(workspace: Workspace, name: str) -> Path:
    dataset = workspace.config.datasets.get(name)
    return workspace.root / (dataset.path if dataset else f"data/{name}")


def staging_of(workspace: Workspace, name: str) -> Staging:
    return Staging(folder_of(workspace, name).resolve(), workspace.params)


def plan_update(workspace: Workspace, name: str, source: Source) -> Update:
    """Compare, by content, the files that `source` uses with those of the dataset."""
    root = source.root.resolve()
    target = folder_of(workspace, name).resolve()
    if root == target:
        return Update(workspace, name, {}, {})
    if root.is_relative_to(target) or target.is_relative_to(root):
        raise OcuflowError(f"{root} and {target} lie one inside the other; keep the export in a folder of its own")

    images = source.manifest.image[causes(source.manifest) != MISSING]
    used = sorted({*map(file_of, images), *source.files, GENERATED_MARK})
    cache = workspace.inspections(name)
    wanted = {file: digest for file, digest in content_digests(root, used, cache).items() if digest}
    return Update(workspace, name, content_digests(target, list_files(target), cache), wanted)


def read_present_version(workspace: Workspace, identities: Identities, replace: bool) -> IngestedDataset | None:
    """Return the dataset of `identities` as it is before a change, and put it on record. It is None if it is new."""
    name = identities.dataset
    if name not in workspace.config.datasets:
        return None
    if not folder_of(workspace, name).exists() and not _is_versioned(workspace, name):
        return None
    try:
        present = ingest(workspace, read_files(workspace, name), identities)
    except OcuflowError as error:
        if replace:
            return None
        raise OcuflowError(
            f"the present version of {name} cannot be read, so what would be lost is not known: {error}\n"
            "Run `dvc pull` or `dvc checkout`, or pass --replace to `ocuflow data add`"
        ) from None
    cache_identities(workspace, present.identities)
    return present


def approve(
    update: Update,
    before: IngestedDataset | None,
    after: IngestedDataset,
    layout: Layout,
    replace: bool = False,
    new_labels: bool = False,
) -> None:
    """Print what changes. Raise an error if that loses a picture or alters a task, unless the user has allowed it."""
    changes = compare(before, after) if before else None
    if changes:
        out.print(f"\nCompared with the present version of {update.name}:", *changes.describe(), sep="\n")

    lost = _lost_files(update, before, after)
    if lost and not replace:
        raise OcuflowError(
            f"{after.source.root} lacks {counted(len(lost), 'file')} that {update.name} has, such as {lost[0]}, "
            "or has other pictures under their names. Give a full export, old and new images together, "
            "or pass --replace to drop them"
        )

    config = update.workspace.config
    is_known = update.name in config.datasets
    labels_read = _labels_read(config, update.name) if is_known else set()
    require_compatible(before, after, changes, layout, labels_read, new_labels)
    if is_known:  # its definitions must fit the new version too
        with_definitions(update.workspace, update.name, after.source)


def _labels_read(config: Config, name: str) -> set[str]:
    """Return the labels that tasks and definitions read from a dataset."""
    labels: set[str] = set()
    for key, task in config.tasks.items():
        if name in config.datasets_of(key):
            labels.update(task_labels(task.spec, task.auxiliary))
    for definition in config.datasets[name].derived.values():
        labels.update(map(plain, definition.terms))
    return labels


def _lost_files(update: Update, before: IngestedDataset | None, after: IngestedDataset) -> list[str]:
    """Return the files whose content would be in the dataset no longer, in any form."""
    contents = set(update.wanted.values())
    replaced = [name for name, digest in update.held.items() if digest not in contents]
    if not _is_versioned(update.workspace, update.name):
        return replaced

    # DVC has the old version, so an outdated table may go, and so may a file that showed nothing.
    listed: set[str] = set()
    gone: set[str] = set()
    if before:
        files = before.manifest.image.map(file_of)
        listed = set(files)
        gone = set(files[(before.pictures != "") & ~kept_pictures(before, after)])
    folder = folder_of(update.workspace, update.name)
    unlisted = {name for name in replaced if name not in listed and (is_image(folder, name) or name.endswith(".npz"))}
    return [name for name in replaced if name in gone or name in unlisted]


def _is_versioned(workspace: Workspace, name: str) -> bool:
    folder = folder_of(workspace, name)
    return folder.with_name(f"{folder.name}.dvc").exists()
