"""What every reader gives."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from ocuflow.core.task_spec import TaskSpec
from ocuflow.data.manifest import COLUMNS, CONFLICT, OK, leave_out


@dataclass(frozen=True)
class Source:
    root: Path
    manifest: pd.DataFrame  # what the source says; no image has been opened yet
    specs: dict[str, TaskSpec]  # the default tasks, by the suffix of their names
    files: tuple[str, ...] = ()  # what a copy of the dataset needs besides the listed images
    unlisted: tuple[str, ...] = ()  # images that no row names
    understood: tuple[str, ...] = ()  # how the source was read, in sentences that name no patient and no image
    doubts: tuple[str, ...] = ()  # where it could be read in two ways; each names the option that settles it
    role_doubts: tuple[str, ...] = ()  # those doubts that are about patients, splits or images, and so outlast a task
    label_columns: tuple[str, ...] = ()  # where a table's labels were taken from
    extra_labels: tuple[str, ...] = ()  # those that the manifest's extra columns may hold
    graded: tuple[str, ...] = ()  # images that graders have added, which lie outside the root

    @property
    def labels(self) -> set[str]:
        """Every label that the source's default tasks know, and its extra ones."""
        labels = set(self.extra_labels)
        for spec in self.specs.values():
            labels.update(spec.findings)
            if spec.against:
                labels.add(spec.against)
        return labels


def to_manifest(rows: pd.DataFrame) -> pd.DataFrame:
    """Return one row per image, sorted, so that neither order nor repetition in a source changes anything."""
    rows = rows.reindex(columns=COLUMNS).astype(object).fillna("").astype(str)
    rows = rows.replace({"status": {"": OK}})
    rows = rows.sort_values(COLUMNS).drop_duplicates(["image", "patient", "split", "labels", "unknown"])
    rows = leave_out(rows, rows.image.duplicated(keep=False), f"{CONFLICT}: they differ in labels, patient or split")
    return rows.drop_duplicates("image").reset_index(drop=True)
