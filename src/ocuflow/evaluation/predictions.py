"""A model's answers beside the truth."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ocuflow.core.task_spec import TaskSpec
from ocuflow.inference.calibration import Calibration


@dataclass(frozen=True)
class Predictions:
    spec: TaskSpec
    patients: np.ndarray
    targets: np.ndarray
    probabilities: np.ndarray
    calls: np.ndarray

    @classmethod
    def of(
        cls, spec: TaskSpec, calibration: Calibration, patients: np.ndarray, targets: np.ndarray, logits: np.ndarray
    ) -> Self:
        probabilities = calibration.probabilities(spec, logits)
        return cls(spec, patients, targets, probabilities, calibration.predicted_labels(spec, probabilities))

    def __len__(self) -> int:
        return len(self.patients)

    def __getitem__(self, rows: np.ndarray) -> "Predictions":
        return Predictions(
            self.spec, self.patients[rows], self.targets[rows], self.probabilities[rows], self.calls[rows]
        )

    def patients_with(self, column: int, target: int = 1) -> int:
        return len(set(self.patients[self.targets[:, column] == target]))
