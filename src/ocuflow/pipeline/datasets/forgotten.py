"""Reading the list of forgotten patients, and keeping them out of what is fetched or added."""

import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import pandas as pd
from pydantic import TypeAdapter

from ocuflow.core.console import out
from ocuflow.core.errors import OcuflowError
from ocuflow.core.frames import write_parquet
from ocuflow.core.spellings import counted
from ocuflow.core.storage import write_json
from ocuflow.data.erasure import Erasure, plan_erasure, read_roster
from ocuflow.data.forgotten import Entry, Forgotten
from ocuflow.data.inspection import detect_modality
from ocuflow.data.manifest import usable
from ocuflow.data.s3 import drop_from_mirror
from ocuflow.data.settings import Format, Layout, Modality
from ocuflow.data.sources import MODALITIES, Source
from ocuflow.pipeline.datasets.records import read_record
from ocuflow.pipeline.datasets.update import folder_of, staging_of
from ocuflow.pipeline.workspace import Workspace
from ocuflow.pipeline.workspace.forgotten import LIST_FILE, LIST_FOLDER
from ocuflow.pipeline.workspace.outputs import restore_folder


def read_forgotten(workspace: Workspace) -> Forgotten:
    """Return the list, or raise an error if there is one that cannot be had."""
    folder = workspace.root / LIST_FOLDER
    if (workspace.root / LIST_FILE).exists() and not folder.exists() and not restore_folder(workspace.root, folder):
        raise OcuflowError(f"the list of forgotten patients is not here; run `dvc pull {LIST_FILE}`", private=False)
    paths = {path.name: path for copy in _copies(workspace) for path in copy.glob("*.json")}
    return Forgotten([TypeAdapter(Entry).validate_json(path.read_bytes()) for _, path in sorted(paths.items())])


def write_forgotten(workspace: Workspace, forgotten: Forgotten) -> None:
    for folder in _copies(workspace):
        for entry in forgotten.entries:
            write_json(folder / f"{entry.key}.json", entry)


def _copies(workspace: Workspace) -> list[Path]:
    """Return the folder that DVC versions, and one that outlasts the checkout of an older commit."""
    return [workspace.root / LIST_FOLDER, workspace.cache / "forgotten"]


@contextmanager
def without_forgotten(
    workspace: Workspace, name: str, source: Source, format: Format, layout: Layout, modality: Modality | None
) -> Iterator[Source]:
    """Yield an export as a dataset may have it. The export itself is changed only if it is the dataset's folder."""
    forgotten = read_forgotten(workspace)
    if not forgotten.entries:
        yield source
        return
    modality = (
        modality or MODALITIES.get(format) or detect_modality(source.root, usable(source.manifest).image.tolist())
    )
    roster = read_roster(source, format, layout, modality, workspace.inspections(name))
    images = roster.images[forgotten.among(name, roster.images, read_record(workspace))]
    if images.empty:
        yield source
        return

    erasure = plan_erasure(roster, set(images.image))
    _drop_inspections(workspace.inspections(name), set(images.digest), erasure.files)
    out.print(f"Left out: {counted(len(images), 'image')} of forgotten patients.")
    if source.root.resolve() == folder_of(workspace, name).resolve():
        yield erase_from_dataset(workspace, name, erasure)
        return
    try:
        with erased_view(workspace, name, erasure) as remaining:
            yield remaining
    finally:
        if source.root.is_relative_to(workspace.cache):
            drop_from_mirror(source.root, [*erasure.files, *erasure.rewritten])


@contextmanager
def erased_view(workspace: Workspace, name: str, erasure: Erasure) -> Iterator[Source]:
    """Yield an export without the erased patients. Its folder is always the same, since digests are cached by path."""
    folder = workspace.cache / "views" / name
    shutil.rmtree(folder, ignore_errors=True)
    try:
        yield erasure.write_view(folder)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def erase_from_dataset(workspace: Workspace, name: str, erasure: Erasure) -> Source:
    """Change a dataset's own folder, whole or not at all, and return what it then says."""
    root = erasure.roster.source.root
    with erased_view(workspace, name, erasure) as remaining:
        staging_of(workspace, name).replace(remaining.root, erasure.rewritten, erasure.files)
    for file in erasure.files:  # a folder may be named after the patient
        for folder in Path(file).parents[:-1]:
            with suppress(OSError):
                (root / folder).rmdir()
    return replace(remaining, root=root)


def _drop_inspections(cache: Path, digests: Collection[str], files: Collection[str]) -> None:
    """Take out of the cache what looking at an export has just put there."""
    for path in cache.glob("*.parquet"):
        table = pd.read_parquet(path)
        is_theirs = table.digest.isin(digests)
        if "stamp" in table:
            is_theirs |= table.stamp.str.rpartition(" ")[0].isin(files)
        if is_theirs.any():
            write_parquet(table[~is_theirs], path)
