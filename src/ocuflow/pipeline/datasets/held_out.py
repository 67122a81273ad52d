"""Whether a photograph is in a task's test split, or would be if it joined the dataset."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import pandas as pd

from ocuflow.data.archives import file_stamp
from ocuflow.data.identities import Identities, hash_name
from ocuflow.data.ingestion import ANONYMOUS_PREFIX
from ocuflow.data.inspection import inspect_images
from ocuflow.data.settings import Dataset
from ocuflow.data.split import split_of
from ocuflow.pipeline.datasets.records import read_record, record_files
from ocuflow.pipeline.workspace import Workspace


@dataclass(frozen=True)
class HeldOut:
    """A task's test patients, as the record of identities had them at one time. In doubt, a patient is one of them."""

    workspace: Workspace
    dataset: Dataset  # the task's main one, which new photographs join
    by_digest: dict[str, bool]
    by_identifier: dict[str, dict[str, bool]]  # and then by site, both as the record has them
    stamps: list[str]

    @classmethod
    def of(cls, workspace: Workspace, task: str) -> Self:
        stamps = _stamps(workspace)
        config = Workspace(workspace.root).config
        record = read_record(workspace, descriptors=False)
        tables = []
        for name in config.datasets_of(task):
            is_test = Identities(name, config.datasets[name].split, record).test_rows()
            tables.append(record.loc[is_test.index].assign(is_test=is_test))

        by_identifier: dict[str, dict[str, bool]] = {}
        patients = tables[0].groupby(["identifier", "scope"], as_index=False).is_test.any()
        for identifier, scope, is_held_out in patients.to_numpy().tolist():
            by_identifier.setdefault(identifier, {})[scope] = is_held_out
        by_digest = pd.concat(tables).groupby("digest").is_test.any()
        dataset = config.datasets[config.tasks[task].dataset]
        return cls(workspace, dataset, dict(zip(by_digest.index, by_digest, strict=True)), by_identifier, stamps)

    @property
    def is_outdated(self) -> bool:
        """Whether the record or the settings have changed since."""
        return self.stamps != _stamps(self.workspace)

    def includes(self, digest: str, patient: str = "", site: str = "", file: Path | None = None) -> bool:
        """Return whether a photograph is held out. `file` is decoded only if it is new and has no patient."""
        if digest in self.by_digest:
            return self.by_digest[digest]
        identifier = patient or (self._stand_in(file) if file else "")
        if not identifier:
            return True
        namesakes = self.by_identifier.get(hash_name(identifier), {})
        candidates = [is_test for scope, is_test in namesakes.items() if not site or scope in ("", hash_name(site))]
        return any(candidates) if candidates else split_of(identifier, self.dataset.split) == "test"

    def _stand_in(self, file: Path) -> str:
        """Return the identifier by which an image without a patient is split, or nothing if it cannot be read."""
        pixels = inspect_images(file.parent, [file.name], self.dataset.modality, None).metadata.pixels.iloc[0]
        return ANONYMOUS_PREFIX + pixels[:16] if pixels else ""


def _stamps(workspace: Workspace) -> list[str]:
    return [file_stamp(path) for path in (workspace.params, *record_files(workspace))]
