"""A folder with dvc.yaml and params.yaml, and where things are kept in it."""

import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from ocuflow.core.errors import OcuflowError
from ocuflow.pipeline.config import Config, load_config

FORMAT = 3  # `workspace_format` in dvc.yaml, raised when the stages or their files change


@dataclass(frozen=True)
class Workspace:
    root: Path

    @classmethod
    def find(cls, start: Path | None = None) -> Self | None:
        """Return the workspace that holds `start`, by default the current folder."""
        start = start or Path.cwd()
        for folder in start, *start.parents:
            if (folder / "params.yaml").is_file() and (folder / "dvc.yaml").is_file():
                return cls(folder)
        return None

    @classmethod
    def here(cls, any_release: bool = False) -> Self:
        """Return the workspace of the current folder. It must have been upgraded, unless `any_release` will do."""
        workspace = cls.find()
        if workspace is None:
            raise OcuflowError(f"{Path.cwd()} is not in a workspace; make one with `ocuflow init DIR`")
        if not any_release:
            workspace.require_upgraded()
        return workspace

    def require_upgraded(self) -> None:
        """Raise an error unless dvc.yaml has the stages of this release."""
        if self.needs_upgrade():
            message = "this workspace is from an earlier release; run `ocuflow init . --upgrade` in it, and commit"
            raise OcuflowError(message, private=False)

    def needs_upgrade(self) -> bool:
        """Return whether dvc.yaml is of an earlier release. One of a later release is an error."""
        text = (self.root / "dvc.yaml").read_text(encoding="utf-8")
        stated = re.search(r"\bworkspace_format: (\d+)", text)
        found = int(stated[1]) if stated else 0
        if found > FORMAT:
            raise OcuflowError("this workspace is from a later release; install that one", private=False)
        return found < FORMAT

    @cached_property
    def config(self) -> Config:
        return load_config(self.params)

    @property
    def params(self) -> Path:
        return self.root / "params.yaml"

    @property
    def cache(self) -> Path:
        """This folder holds checkpoints and cached results. DVC does not track it, and it is safe to delete."""
        return self.root / "work" / "cache"

    @property
    def server(self) -> str | None:
        """This is the MLflow server's address, or None if the registry is the workspace's own folder."""
        return os.environ.get("MLFLOW_TRACKING_URI") or self.config.mlflow.uri

    @property
    def registry(self) -> Path:
        return self.root / "registry"

    @property
    def report(self) -> Path:
        return self.root / "work" / "report.html"

    @property
    def fingerprints(self) -> Path:
        """Through this folder stages depend on their code, and runs on their own files."""
        return self.root / "work" / "fingerprints"

    def inspections(self, dataset: str) -> Path:
        return self.cache / "inspections" / dataset

    def identities(self, dataset: str) -> Path:
        """Return the path of the record of every picture and patient that a dataset has had."""
        return self.root / "work" / "identities" / f"{dataset}.parquet"

    def annotations(self, dataset: str) -> Path:
        """Return the folder of what graders have said of a dataset's pictures."""
        return self.root / "work" / "annotations" / dataset

    def dataset(self, name: str) -> Path:
        return self.root / "work" / "datasets" / name

    @property
    def image_stores(self) -> Path:
        return self.root / "work" / "images"

    def images(self, dataset: str) -> Path:
        return self.image_stores / dataset

    def sources(self, task: str) -> Path:
        """Return the folder through which a task depends on its further datasets."""
        return self.root / "work" / "sources" / task

    def source(self, name: str) -> Path:
        return self.sources(self.config.sources[name].task) / f"{name}.json"

    def task(self, name: str) -> Path:
        return self.root / "work" / "tasks" / name

    def packaging_options(self, task: str) -> Path:
        """Return the file of the settings that only packaging reads. Changing them trains nothing again."""
        return self.task(task).with_suffix(".json")

    def weights(self, run: str) -> Path:
        return self.root / "work" / "weights" / run

    def model(self, run: str) -> Path:
        return self.root / "work" / "models" / self.config.entries[run].task / run

    def package_digest(self, run: str) -> Path:
        return self.root / "work" / "digests" / self.config.runs[run].task / f"{run}.json"

    def members(self, blend: str) -> Path:
        return self.root / "work" / "members" / f"{blend}.json"

    def results(self, *parts: str) -> Path:
        """Return a path among the metrics and plots. They go into git, so they never name a patient or an image."""
        return self.root.joinpath("results", *parts)
