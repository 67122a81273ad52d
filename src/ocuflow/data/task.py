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
from ocuflow.data.targets import targets_of
from ocuflow.evaluation.calibration import calibrate
from ocuflow.evaluation.predictions import Predictions
from ocuflow.inference.calibration import Calibration
from ocuflow.inference.preprocessing import Preprocessing


@dataclass(frozen=True)
class TaskInfo:
    dataset: str
    spec: TaskSpec
    metric: str
    preprocessing: Preprocessing
    store: str  # the version of the preprocessed images
    data_hash: str  # of the images' contents, labels and splits
    split: SplitRule | None  # none if the source gave the splits
    traits: tuple[str, ...]
    caveats: tuple[str, ...]
    sample: bool


@dataclass(frozen=True)
class TaskData:
    info: TaskInfo
    images: pd.DataFrame  # the manifest's rows that answer the question

    def split(self, name: str) -> pd.DataFrame:
        return self.images[self.images.split == name].reset_index(drop=True)

    def targets(self, split: str) -> np.ndarray:
        return targets_of(self.split(split), self.info.spec)

    def calibrate(self, val_logits: np.ndarray, sensitivity: float | None = None) -> Calibration:
        return calibrate(self.info.spec, val_logits, self.targets("val"), sensitivity)

    def predictions(self, split: str, calibration: Calibration, logits: np.ndarray) -> Predictions:
        return Predictions.from_logits(self.info.spec, calibration, self.split(split), self.targets(split), logits)

    def validated(self, val_logits: np.ndarray) -> Predictions:
        """The validation split, under its own calibration."""
        return self.predictions("val", self.calibrate(val_logits), val_logits)

    def write(self, folder: Path) -> None:
        write_json(folder / "task.json", self.info)
        write_parquet(self.images, folder / "images.parquet")

    @classmethod
    def read(cls, folder: Path) -> Self:
        info = TypeAdapter(TaskInfo).validate_json((folder / "task.json").read_bytes())
        return cls(info, pd.read_parquet(folder / "images.parquet"))
