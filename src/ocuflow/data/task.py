"""All that training and evaluation know of a task's data."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from pydantic import TypeAdapter

from ocuflow.core.frames import write_parquet
from ocuflow.core.storage import write_json
from ocuflow.core.task_spec import TaskSpec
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
