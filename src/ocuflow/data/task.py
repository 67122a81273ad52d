"""All that training and evaluation know of a task's data."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from pydantic import TypeAdapter

from ocuflow.core.frames import write_parquet
from ocuflow.core.storage import write_json
from ocuflow.core.task_spec import UNKNOWN, TaskSpec
from ocuflow.data.balancing import balancing_weights, evidence
from ocuflow.data.confounds import Confound, find_confounds, held_out_confounds
from ocuflow.data.settings import SplitRule
from ocuflow.data.store import StoredImages, open_stores
from ocuflow.data.targets import targets_of
from ocuflow.inference.preprocessing import Preprocessing


@dataclass(frozen=True)
class SourceInfo:
    """A further dataset that a task draws on."""

    dataset: str
    split: SplitRule | None
    train_only: bool = False


@dataclass(frozen=True)
class TaskInfo:
    dataset: str  # the main one, whose preprocessing all images get
    spec: TaskSpec
    metric: str
    preprocessing: Preprocessing
    store: str  # the version of the preprocessed images
    data_hash: str  # of the images' contents, labels and splits
    split: SplitRule | None  # none if the source gave the splits
    traits: tuple[str, ...]  # that an image needs to be graded
    caveats: tuple[str, ...]
    sample: bool  # whether the images are generated
    auxiliary: tuple[str, ...] = ()  # further labels that networks learn, with a logit each after the task's own
    sources: tuple[SourceInfo, ...] = ()

    @property
    def datasets(self) -> list[str]:
        """The names of all the task's datasets, the main one first."""
        return [self.dataset, *(source.dataset for source in self.sources)]

    @property
    def outputs(self) -> int:
        """The number of logits that a network of this task gives."""
        return self.spec.outputs + len(self.auxiliary)


@dataclass(frozen=True)
class TaskData:
    info: TaskInfo
    images: pd.DataFrame  # the usable rows that are labelled for the task, with `dataset` and `train_only`

    def split(self, name: str) -> pd.DataFrame:
        return self.images[self.images.split == name].reset_index(drop=True)

    def targets(self, split: str) -> np.ndarray:
        """Return 1, 0 or UNKNOWN for each image of a split and each finding."""
        return targets_of(self.split(split), self.info.spec)

    def auxiliary_targets(self, split: str) -> np.ndarray:
        """Return 1, 0 or UNKNOWN for each image of a split and each auxiliary label."""
        return targets_of(self.split(split), TaskSpec("multilabel", self.info.auxiliary))

    @cached_property
    def confounds(self) -> tuple[Confound, ...]:
        """Return the findings that validation and test data must be judged on within sources."""
        return held_out_confounds(self.images, targets_of(self.images, self.info.spec), self.info.spec.findings)

    @cached_property
    def val_evidence(self) -> np.ndarray:
        """Return the validation targets, with UNKNOWN for those that do not count within sources."""
        targets = self.targets("val")
        counts = evidence(self.split("val"), targets, self.info.spec, self.confounds, lenient=True)
        return np.where(counts, targets, UNKNOWN).astype(np.int8)

    @cached_property
    def training_confounds(self) -> tuple[Confound, ...]:
        """Return the findings and auxiliary labels that the source gives away in the training split."""
        targets = np.hstack([self.targets("train"), self.auxiliary_targets("train")])
        return find_confounds(self.split("train"), targets, (*self.info.spec.findings, *self.info.auxiliary))

    def training_weights(self) -> np.ndarray | None:
        """Return the weight of each training target, auxiliary ones last, or None if there is no confound."""
        if not self.training_confounds:
            return None
        images = self.split("train")
        weights = []
        for spec in self.info.spec, TaskSpec("multilabel", self.info.auxiliary):
            confounds = [confound for confound in self.training_confounds if confound.finding in spec.findings]
            weights.append(balancing_weights(images, targets_of(images, spec), spec, confounds))
        return np.hstack(weights)

    @property
    def seen_digests(self) -> list[str]:
        """Return the digests of the training and validation images."""
        return self.images.digest[self.images.split != "test"].tolist()

    def open_images(self, stores: Path, images: pd.DataFrame) -> StoredImages:
        """Return the preprocessed pixels of some of the task's rows. `stores` has a folder for each dataset."""
        return open_stores([stores / dataset for dataset in self.info.datasets], self.info.store, images.digest)

    def write(self, folder: Path) -> None:
        write_json(folder / "task.json", self.info)
        write_parquet(self.images, folder / "images.parquet")

    @classmethod
    def read(cls, folder: Path) -> Self:
        info = TypeAdapter(TaskInfo).validate_json((folder / "task.json").read_bytes())
        return cls(info, pd.read_parquet(folder / "images.parquet"))
