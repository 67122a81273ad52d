"""A patient in the stages' outputs, in the caches and in the logs."""

import os
import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from ocuflow.core.storage import array_digest
from ocuflow.data.erasure.mentions import Mentions
from ocuflow.inference.decoding.images import UnreadableImage
from ocuflow.inference.preprocessing import Preprocessing, resize
from ocuflow.pipeline.forgetting.traces import AUDIT, Traces
from ocuflow.pipeline.orchestration.shared_features import FOLDER as FEATURES
from ocuflow.pipeline.workspace import Workspace
from ocuflow.pipeline.workspace.dvc import drop_dvc_state

WORKER = "worker"  # the clones of `ocuflow up`
JOURNALS = "forgetting"
# Copies that come back by themselves, without the patient.
COPIES = ("fetched", "views", "drift", "studies")
NOT_SEARCHED = {*COPIES, WORKER, FEATURES, "checkpoints", "encoders", "models", "forgotten", "logs"}
SEARCHED_SUFFIXES = (".parquet", ".csv", ".npy", ".json")
MIN_IMAGE_SIZE = 16


def files_to_search(workspace: Workspace) -> Iterator[Path]:
    """Yield the files under work/ that may have rows of a patient, or be their photograph."""
    for path in _files_under_work(workspace):
        if path.name.endswith(SEARCHED_SUFFIXES) or path.is_relative_to(workspace.annotations("")):
            yield path


def _files_under_work(workspace: Workspace) -> Iterator[Path]:
    """Yield all but packages, and those that are dealt with in another way."""
    work = workspace.cache.parent
    for folder, subfolders, names in os.walk(work):
        skipped = {workspace.cache: NOT_SEARCHED, work: {JOURNALS}}.get(Path(folder), {"package"})
        subfolders[:] = sorted(set(subfolders) - skipped)
        yield from (Path(folder) / name for name in sorted(names))


def dataset_of(workspace: Workspace, path: Path) -> str:
    """Return the dataset in whose folder a stage has written a file, if any."""
    return path.parent.name if path.parent.parent == workspace.dataset("") else ""


def erase_from_files(workspace: Workspace, traces: Traces, datasets: Iterable[str]) -> list[Path]:
    """Take the patient out of every file under work/, and return those that have changed."""
    # After a failed validation, a dataset's audit page has no manifest beside it to say whom it shows.
    changed = [page for name in datasets for page in workspace.dataset(name).glob(AUDIT)]
    for page in changed:
        page.unlink()
    for path in list(files_to_search(workspace)):
        if path.exists() and traces.are_in(path, dataset_of(workspace, path)):
            traces.erase_from(path, dataset_of(workspace, path))
            changed.append(path)
    workspace.report.unlink(missing_ok=True)
    return changed


def feature_digests(
    stored: Iterable[np.ndarray], originals: Iterable[Path], preprocessings: Collection[Preprocessing]
) -> set[str]:
    """Return every name that their features can have, since a run may have used any size up to the stored one."""
    images = {array_digest(pixels): pixels for pixels in stored}
    for original in originals:
        for pixels in _preprocessed(original, preprocessings):
            images[array_digest(pixels)] = pixels
    digests = set()
    for pixels in images.values():
        digests |= {array_digest(resize(pixels, side)) for side in range(MIN_IMAGE_SIZE, len(pixels) + 1)}
    return digests


def _preprocessed(original: Path, preprocessings: Collection[Preprocessing]) -> list[np.ndarray]:
    with suppress(UnreadableImage):
        return [preprocessing(original) for preprocessing in preprocessings]
    return []


def logs_naming(workspace: Workspace, mentions: Mentions) -> dict[Path, str]:
    """Return the logs that name the patient, each with its text less those lines."""
    logs = {}
    for path in sorted((workspace.cache / "logs").glob("*")):
        lines = path.read_text(encoding="utf-8", errors="replace").splitlines(keepends=True)
        kept = [line for line in lines if not mentions.are_in(line)]
        if len(kept) < len(lines):
            logs[path] = "".join(kept)
    return logs


def drop_copies(workspace: Workspace) -> None:
    """Remove the downloads, the workers' clones, the caches of file names, and what killed commands have left."""
    for clone in (workspace.cache / WORKER).glob("clone-*/"):
        if (clone / ".dvc").is_dir():
            drop_dvc_state(clone)
        shutil.rmtree(clone)
    folders = [*(workspace.cache / name for name in COPIES), *(workspace.cache / "models").glob("*-pictures")]
    for folder in folders:
        if folder.exists():
            shutil.rmtree(folder)
    for path in workspace.inspections("").glob("*/digests-*"):
        path.unlink()
    for path in _files_under_work(workspace):
        if path.match(".*.partial"):
            path.unlink(missing_ok=True)
