"""A folder with dvc.yaml and params.yaml, and where things are kept in it."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from ocuflow.core.errors import OcuflowError
from ocuflow.core.storage import PACKAGE
from ocuflow.pipeline.config import Config, load_config


@dataclass(frozen=True)
class Workspace:
    root: Path

    @classmethod
    def find(cls, start: Path | None = None) -> Self | None:
        """The one that holds `start`, by default the current folder."""
        start = start or Path.cwd()
        for folder in start, *start.parents:
            if (folder / "params.yaml").is_file() and (folder / "dvc.yaml").is_file():
                return cls(folder)
        return None

    @classmethod
    def here(cls) -> Self:
        if (workspace := cls.find()) is None:
            raise OcuflowError(f"{Path.cwd()} is not in a workspace; make one with `ocuflow init DIR`")
        workspace.link_code()
        return workspace

    def link_code(self) -> None:
        """Stages depend on files under src/ocuflow. Outside the checkout, that is a link to the installed package."""
        link = self.root / "src" / "ocuflow"
        if link.resolve() != PACKAGE.resolve() and (link.is_symlink() or not link.exists()):
            link.parent.mkdir(exist_ok=True)
            link.unlink(missing_ok=True)
            link.symlink_to(PACKAGE, target_is_directory=True)

    @cached_property
    def config(self) -> Config:
        return load_config(self.params)

    @property
    def params(self) -> Path:
        return self.root / "params.yaml"

    @property
    def cache(self) -> Path:
        """Checkpoints and remembered work, which DVC does not track. Safe to delete."""
        return self.root / "work" / "cache"

    @property
    def server(self) -> str | None:
        """MLflow's address, unless the registry is the workspace's own."""
        return os.environ.get("MLFLOW_TRACKING_URI") or self.config.mlflow.uri

    @property
    def registry(self) -> Path:
        return self.root / "registry"

    @property
    def report(self) -> Path:
        return self.root / "work" / "report.html"

    def inspections(self, dataset: str) -> Path:
        return self.cache / "inspections" / dataset

    def identities(self, dataset: str) -> Path:
        """The record of every picture and patient that a dataset has had."""
        return self.root / "work" / "identities" / f"{dataset}.parquet"

    def dataset(self, name: str) -> Path:
        return self.root / "work" / "datasets" / name

    def images(self, dataset: str) -> Path:
        return self.root / "work" / "images" / dataset

    def task(self, name: str) -> Path:
        return self.root / "work" / "tasks" / name

    def packaging_options(self, task: str) -> Path:
        """What a task asks of packaging alone, kept apart so that changing it trains nothing again."""
        return self.task(task).with_suffix(".json")

    def weights(self, run: str) -> Path:
        return self.root / "work" / "weights" / run

    def model(self, run: str) -> Path:
        return self.root / "work" / "models" / self.config.entries[run].task / run

    def results(self, *parts: str) -> Path:
        """Metrics and plots. They go into git, so they never name a patient or an image."""
        return self.root.joinpath("results", *parts)
