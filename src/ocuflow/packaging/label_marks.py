"""Marks by which two packages can tell how many of their labels differ, and from which no label can be read.

Each mark is keyed by its picture's descriptor, which only the workspace has. `export` leaves the file out.
"""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from ocuflow.data.targets import targets_of
from ocuflow.data.task import TaskData

FILE = "labels.npy"
MARK = np.dtype([("picture", "<u8"), ("labels", "<u8"), ("is_test", bool)])


@dataclass(frozen=True)
class LabelChanges:
    """Counts of pictures, from one model's data to another's."""

    changed: int  # in any of the task's findings
    changed_in_test: int  # of those
    added: int
    gone: int


def write_label_marks(data: TaskData, record: pd.DataFrame, package: Path) -> None:
    """Write a mark for each of a task's images. `record` has the rows of the record of identities."""
    first_files = record[record.descriptor != b""].drop_duplicates("picture")
    descriptors = dict(zip(first_files.picture, first_files.descriptor, strict=True))
    pictures = dict(zip(record.digest, record.picture, strict=True))
    images = data.images
    marks = []
    for digest, split, targets in zip(images.digest, images.split, targets_of(images, data.info.spec), strict=True):
        key = descriptors.get(pictures.get(digest), digest.encode())
        marks.append((_number(key), _number(key + targets.tobytes()), split == "test"))
    np.save(package / FILE, np.sort(np.array(marks, MARK)))


def label_changes(before: Path, after: Path) -> LabelChanges | None:
    """Return how the labels behind one package differ from another's, or None if either does not say."""
    try:
        old, new = (np.load(package / FILE, mmap_mode="r").astype(MARK, casting="no") for package in (before, after))
    except (OSError, ValueError, TypeError, EOFError):
        return None
    is_kept = np.isin(new["picture"], old["picture"])
    has_changed = is_kept & ~np.isin(new["labels"], old["labels"])
    return LabelChanges(
        changed=int(has_changed.sum()),
        changed_in_test=int((has_changed & new["is_test"]).sum()),
        added=int((~is_kept).sum()),
        gone=int((~np.isin(old["picture"], new["picture"])).sum()),
    )


def _number(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8])
